-- The id of the key that made the webhook. It is empty where that is not known.
ALTER TABLE webhooks ADD COLUMN IF NOT EXISTS made_with TEXT NOT NULL DEFAULT '';

-- An owner's keys are looked up before each message is sent.
CREATE INDEX IF NOT EXISTS api_keys_by_owner ON api_keys (owner);
