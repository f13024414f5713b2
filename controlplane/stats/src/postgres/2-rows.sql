-- These mean what the tables `segments` and `click_log` of the embedded stats do, but files have their bytes here too.
CREATE TABLE IF NOT EXISTS stats_segments (
    name INT8 PRIMARY KEY,
    is_file INT8 NOT NULL,
    first_id INT8 NOT NULL,
    last_id INT8 NOT NULL,
    row_count INT8 NOT NULL,
    first_ms INT8 NOT NULL,
    last_ms INT8 NOT NULL,
    size_bytes INT8 NOT NULL,
    made_at_ms INT8 NOT NULL
);
-- Apart, since CockroachDB would read them whenever it lists the segments.
CREATE TABLE IF NOT EXISTS stats_segment_bytes (name INT8 PRIMARY KEY, bytes BYTEA NOT NULL);

CREATE TABLE IF NOT EXISTS stats_click_log (
    id INT8 PRIMARY KEY CHECK (id = 1),
    head INT8 NOT NULL,
    gone_through INT8 NOT NULL,
    gone_before_ms INT8 NOT NULL
);
INSERT INTO stats_click_log
    SELECT 1, 0, 0, CASE WHEN EXISTS (SELECT 1 FROM stats_marks WHERE kind < 3)
        THEN floor(extract(epoch FROM now())::DECIMAL)::INT8 * 1000 ELSE 0 END
    ON CONFLICT DO NOTHING;
