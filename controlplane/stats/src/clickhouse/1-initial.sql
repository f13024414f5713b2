-- One row for each click, and one for each turn. `docs/formats.md` gives the columns.
-- A turn must stay in one partition. The time is named there only so that each part notes its range, and can be skipped.
CREATE TABLE IF NOT EXISTS clicks (
    turn UInt64, kind UInt8, day UInt32, time_ms UInt64, owner UInt64, link String, domain UInt32, tags Array(String),
    visitor UInt64, country String, referrer String, device UInt8, browser UInt8, os UInt8, destination UInt16,
    weight UInt64, marks String
) ENGINE = MergeTree PARTITION BY (intDiv(turn, 100000), bitAnd(time_ms, 0)) ORDER BY (day, owner, link);

CREATE TABLE IF NOT EXISTS marks (name String, kind UInt8, age UInt64, value String, turn UInt64)
ENGINE = ReplacingMergeTree(turn) ORDER BY name;

CREATE TABLE IF NOT EXISTS days (scope String, owner UInt64, dimension UInt8, day UInt32, value String, total UInt64)
ENGINE = SummingMergeTree(total) ORDER BY (scope, owner, dimension, day, value);

CREATE TABLE IF NOT EXISTS visitors (scope String, owner UInt64, day UInt32, sketch AggregateFunction(uniqCombined, UInt64))
ENGINE = AggregatingMergeTree ORDER BY (scope, owner, day);

-- The cells that `carom migrate` has brought from the embedded stats.
CREATE TABLE IF NOT EXISTS carried (scope String, owner UInt64, resolution UInt8, minute UInt32, total UInt64, cell String)
ENGINE = MergeTree ORDER BY (scope, owner, resolution, minute);
