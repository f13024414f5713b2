-- Entries that are to leave `link_reuse`. `reuse.rs` says why they wait.
CREATE TABLE retired_hashes (hash INTEGER NOT NULL, link_id INTEGER NOT NULL) STRICT;
