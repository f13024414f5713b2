-- Each link's clicks, bots and distinct visitors by the minute in which they were served, from `--click-export`.
-- Run it with Flink's `bin/sql-client.sh -f minutes.sql`. docs/clicks.md says how to make the files.

SET 'pipeline.name' = 'carom-minutes';
SET 'table.local-time-zone' = 'UTC';
-- A minute is corrected for as long as this after its last click. An edge that was cut off delivers its clicks late.
SET 'table.exec.state.ttl' = '7 d';

CREATE TEMPORARY TABLE clicks (
    id STRING,
    `time` TIMESTAMP_LTZ(3),
    domain STRING,
    code STRING,
    bot BOOLEAN,
    visitor STRING,
    WATERMARK FOR `time` AS `time` - INTERVAL '1' MINUTE
) WITH (
    -- For a topic, take 'connector' = 'kafka' with its 'topic' and 'properties.bootstrap.servers' in place of these three.
    'connector' = 'filesystem',
    'path' = 'file:///var/lib/carom-clicks',
    'source.monitor-interval' = '10 s',
    'format' = 'json',
    'json.timestamp-format.standard' = 'ISO-8601'
);

-- A row is updated as its clicks come. Any connector that takes updates will do, such as 'upsert-kafka' or 'jdbc'.
CREATE TEMPORARY TABLE minutes (
    `minute` TIMESTAMP(3),
    domain STRING,
    code STRING,
    clicks BIGINT,
    bots BIGINT,
    visitors BIGINT,
    -- Those of the clicks and bots that came after the watermark had passed their minute.
    late BIGINT,
    PRIMARY KEY (`minute`, domain, code) NOT ENFORCED
) WITH ('connector' = 'print');

-- Grouping by `window_end` as well would close each window at the watermark, and drop its late clicks.
INSERT INTO minutes
SELECT
    window_start,
    domain,
    code,
    COUNT(*) FILTER (WHERE NOT bot),
    COUNT(*) FILTER (WHERE bot),
    COUNT(DISTINCT visitor) FILTER (WHERE NOT bot),
    COUNT(*) FILTER (WHERE is_late)
FROM (
    SELECT *, COALESCE(CURRENT_WATERMARK(`time`) >= CAST(window_end AS TIMESTAMP_LTZ(3)), FALSE) AS is_late
    FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(`time`), INTERVAL '1' MINUTE))
)
GROUP BY window_start, domain, code;
