-- The tables mean what those of the embedded stats do, but a click goes into its minute, quarter and day at once.
CREATE TABLE IF NOT EXISTS stats_inbox (shard INT8 NOT NULL, id INT8 NOT NULL, heads BYTEA NOT NULL, cells BYTEA NOT NULL, PRIMARY KEY (shard, id));
CREATE TABLE IF NOT EXISTS stats_shards (shard INT8 PRIMARY KEY, size_bytes INT8 NOT NULL, since_ms INT8 NOT NULL);

CREATE TABLE IF NOT EXISTS stats_cells (
    -- The scope, a byte of 255, and the bucket.
    key BYTEA PRIMARY KEY,
    -- The resolution, shifted by 32 bits, and the first minute.
    bucket INT8 NOT NULL,
    clicks INT8 NOT NULL,
    cell BYTEA NOT NULL
);
CREATE INDEX IF NOT EXISTS stats_cells_by_time ON stats_cells (bucket, key);

CREATE TABLE IF NOT EXISTS stats_totals (scope BYTEA PRIMARY KEY, clicks INT8 NOT NULL, heat INT8 NOT NULL, heat_day INT8 NOT NULL);

-- The checkpoints, which `dedup.rs` describes.
CREATE TABLE IF NOT EXISTS stats_marks (name TEXT PRIMARY KEY, kind INT8 NOT NULL, age INT8 NOT NULL, value TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS stats_marks_by_age ON stats_marks (kind, age);
