-- These three are used only while the links are in DynamoDB. `../intents/mod.rs` says how.
CREATE TABLE IF NOT EXISTS intents (slot INT8 PRIMARY KEY, id INT8 NOT NULL, beats INT8 NOT NULL, names BYTEA NOT NULL, plan BYTEA NOT NULL);
CREATE TABLE IF NOT EXISTS locks (name INT8 PRIMARY KEY, intent INT8 NOT NULL);
CREATE TABLE IF NOT EXISTS tag_sums (tag BYTEA NOT NULL, owner TEXT NOT NULL, links INT8 NOT NULL, PRIMARY KEY (owner, tag));
