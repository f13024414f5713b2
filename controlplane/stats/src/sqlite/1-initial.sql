-- Clicks that are counted, but not yet in `cells` and `totals`. A row holds one commit's entries for one shard.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY,
    shard INTEGER NOT NULL,
    -- For each entry: its scope, minute and clicks, and the size of its cell in `cells`.
    heads BLOB NOT NULL,
    cells BLOB NOT NULL
) STRICT;
CREATE INDEX inbox_by_shard ON inbox (shard);

CREATE TABLE inbox_shards (
    shard INTEGER PRIMARY KEY,
    size_bytes INTEGER NOT NULL,
    since_ms INTEGER NOT NULL
) STRICT;

CREATE TABLE cells (
    -- Resolution (1 byte), first minute (4), scope. Time comes first, so that writes fall together.
    key BLOB PRIMARY KEY,
    clicks INTEGER NOT NULL,
    -- The cell, or its id in `large_cells`: SQLite reads all of a long row whenever it compares its key.
    cell ANY NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE large_cells (
    id INTEGER PRIMARY KEY,
    cell BLOB NOT NULL
) STRICT;

CREATE TRIGGER large_cells_follow AFTER DELETE ON cells WHEN typeof(old.cell) = 'integer' BEGIN
    DELETE FROM large_cells WHERE id = old.cell;
END;

-- Which cells of each resolution hold all of their clicks: those from `kept_from` and before the rolled minute and scope.
CREATE TABLE marks (
    resolution INTEGER PRIMARY KEY,
    kept_from INTEGER NOT NULL DEFAULT 0,
    rolled_minute INTEGER NOT NULL DEFAULT 0,
    rolled_scope BLOB NOT NULL DEFAULT x''
) STRICT;
INSERT INTO marks (resolution, rolled_minute) VALUES (0, 4294967295), (1, 0), (2, 0);

-- One row for each link.
CREATE TABLE totals (
    scope BLOB PRIMARY KEY,
    clicks INTEGER NOT NULL,
    -- Clicks and bots times 1024, halved for each day since `heat_day`, which counts from 1970. It chooses the hot set.
    heat INTEGER NOT NULL,
    heat_day INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- One row for each start of an edge.
CREATE TABLE boots (
    edge TEXT NOT NULL,
    boot INTEGER NOT NULL,
    -- The last batch that was counted. Batches arrive in order, so all before it are counted or lost.
    watermark INTEGER NOT NULL,
    counted INTEGER NOT NULL,
    dropped INTEGER NOT NULL,
    ended_cleanly INTEGER NOT NULL,
    delivered_at_ms INTEGER NOT NULL,
    PRIMARY KEY (edge, boot)
) STRICT, WITHOUT ROWID;

-- The numbers of the clicks that have been loaded from click logs. Ranges that touch are merged.
CREATE TABLE logged_ranges (
    boot INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    PRIMARY KEY (boot, first)
) STRICT, WITHOUT ROWID;
