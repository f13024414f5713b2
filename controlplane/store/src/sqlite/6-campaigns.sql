-- JSON of `Extras`, and of the link's metadata.
ALTER TABLE links ADD COLUMN extras TEXT;
ALTER TABLE links ADD COLUMN metadata TEXT;

-- `hash` is the `metadata_hash` of one name and its value.
CREATE TABLE link_metadata (
    hash INTEGER NOT NULL,
    link_id INTEGER NOT NULL,
    PRIMARY KEY (hash, link_id)
) STRICT, WITHOUT ROWID;
