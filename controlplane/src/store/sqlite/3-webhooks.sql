-- The id of the key that made the webhook. It is empty where that is not known.
ALTER TABLE webhooks ADD COLUMN made_with TEXT NOT NULL DEFAULT '';

-- An owner's keys are looked up before each message is sent.
CREATE INDEX api_keys_by_owner ON api_keys (owner);
