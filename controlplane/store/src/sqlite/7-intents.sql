-- These three are used only while the links are in DynamoDB. `../intents/mod.rs` says how.
CREATE TABLE intents (slot INTEGER PRIMARY KEY, id INTEGER NOT NULL, beats INTEGER NOT NULL, names BLOB NOT NULL, plan BLOB NOT NULL) STRICT;
CREATE TABLE locks (name INTEGER PRIMARY KEY, intent INTEGER NOT NULL) STRICT;
CREATE TABLE tag_sums (tag BLOB NOT NULL, owner TEXT NOT NULL, links INTEGER NOT NULL, PRIMARY KEY (owner, tag)) STRICT, WITHOUT ROWID;
