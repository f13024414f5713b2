ALTER TABLE changes ADD COLUMN IF NOT EXISTS stamp INT8 NOT NULL DEFAULT 0;

CREATE TABLE IF NOT EXISTS granted_visits (id INT8 NOT NULL, link_id INT8 NOT NULL, granted_at INT8 NOT NULL, PRIMARY KEY (id, link_id));
CREATE INDEX IF NOT EXISTS granted_visits_by_time ON granted_visits (granted_at);

-- The id of the key that made the webhook. It is empty where that is not known.
ALTER TABLE webhooks ADD COLUMN IF NOT EXISTS made_with TEXT NOT NULL DEFAULT '';

-- An owner's keys are looked up before each message is sent.
CREATE INDEX IF NOT EXISTS api_keys_by_owner ON api_keys (owner);
