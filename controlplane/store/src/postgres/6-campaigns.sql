-- No table changes. The version keeps out the control planes that would drop a link's metadata and extras from `details`.
SELECT 1;
