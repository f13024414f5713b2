-- JSON of `KeyTerms`. People, invitations and shares are in `records`.
ALTER TABLE api_keys ADD COLUMN IF NOT EXISTS terms TEXT NOT NULL DEFAULT '{}';
ALTER TABLE api_keys ADD COLUMN IF NOT EXISTS used_at INT8 NOT NULL DEFAULT 0;
