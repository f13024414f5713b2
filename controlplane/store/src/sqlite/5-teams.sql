-- JSON of `KeyTerms` and of `Provenance`. People, invitations and shares are in `records`.
ALTER TABLE api_keys ADD COLUMN terms TEXT NOT NULL DEFAULT '{}';
ALTER TABLE api_keys ADD COLUMN used_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE links ADD COLUMN provenance TEXT;
