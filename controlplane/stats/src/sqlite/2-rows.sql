-- The segments of rows, which `rows/mod.rs` describes. A file is in the folder `clicks`, and has no `bytes`.
CREATE TABLE segments (
    name INTEGER NOT NULL UNIQUE,
    is_file INTEGER NOT NULL,
    first_id INTEGER PRIMARY KEY,
    last_id INTEGER NOT NULL,
    row_count INTEGER NOT NULL,
    first_ms INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    made_at_ms INTEGER NOT NULL,
    bytes BLOB
) STRICT;

-- One row: the last id that a click has got, and which clicks have no row.
CREATE TABLE click_log (head INTEGER NOT NULL, gone_through INTEGER NOT NULL, gone_before_ms INTEGER NOT NULL) STRICT;
INSERT INTO click_log
    SELECT 0, 0, iif(EXISTS (SELECT 1 FROM totals) OR EXISTS (SELECT 1 FROM inbox), unixepoch() * 1000, 0);

-- The batches below the watermark that have not arrived, as JSON.
ALTER TABLE boots ADD COLUMN gaps TEXT NOT NULL DEFAULT '[]';
