-- A random number on the last change of each commit, and zero on the others. `carom_wire::Commit` says what it is for.
ALTER TABLE changes ADD COLUMN stamp INTEGER NOT NULL DEFAULT 0;

-- The visits that were granted a moment ago, so that a request that is repeated does not spend another.
CREATE TABLE granted_visits (
    id INTEGER NOT NULL,
    link_id INTEGER NOT NULL,
    granted_at INTEGER NOT NULL,
    UNIQUE (id, link_id)
) STRICT;
CREATE INDEX granted_visits_by_time ON granted_visits (granted_at);

-- The id of the key that made the webhook. It is empty where that is not known.
ALTER TABLE webhooks ADD COLUMN made_with TEXT NOT NULL DEFAULT '';

-- An owner's keys are looked up before each message is sent.
CREATE INDEX api_keys_by_owner ON api_keys (owner);
