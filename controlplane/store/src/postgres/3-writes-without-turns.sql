-- Every write of version 2 first adds one to this. It now overflows, so a control plane of that version can write no more.
UPDATE turns SET taken = 9223372036854775807 WHERE part = 'store';

-- Takes the place of `installation`. Only the numbering and other rare jobs write it.
CREATE TABLE IF NOT EXISTS store_state (
    id INT8 PRIMARY KEY CHECK (id = 1),
    origin INT8 NOT NULL,
    code_key BYTEA NOT NULL,
    epoch INT8 NOT NULL,
    head INT8 NOT NULL DEFAULT 0,
    stamp INT8 NOT NULL DEFAULT 0,
    trimmed INT8 NOT NULL DEFAULT 0,
    site INT8 NOT NULL DEFAULT 0,
    -- The links below these ids have an index of words, and have been given to a block.
    indexed_below INT8 NOT NULL DEFAULT 0,
    sealed_below INT8 NOT NULL DEFAULT 0,
    -- How many links are in no block yet.
    unsealed INT8 NOT NULL DEFAULT 0
);
INSERT INTO store_state
    SELECT 1, origin, code_key, epoch, head, coalesce((SELECT stamp FROM changes WHERE sequence = head), 0), trimmed, site,
        indexed, indexed, coalesce((SELECT value FROM counters WHERE name = 'links'), 0) - indexed
    FROM installation, (SELECT coalesce(max(value), 0) * 16384 AS indexed FROM counters WHERE name = 'word_blocks') AS words
    ON CONFLICT DO NOTHING;
-- Without this row, a control plane of version 2 feeds no edge. It would not know of unnumbered changes.
DELETE FROM installation WHERE EXISTS (SELECT 1 FROM store_state);

-- The same as in `details`, for the guard of an update. It is NULL until the link is first changed in this version.
ALTER TABLE links ADD COLUMN IF NOT EXISTS version INT8;

-- Each link that is made takes the next turn at the names of its claims.
CREATE TABLE IF NOT EXISTS claims (name INT8 NOT NULL, turn INT8 NOT NULL, link_id INT8 NOT NULL, PRIMARY KEY (name, turn));

-- Commits that are not in `changes` yet. `shared/unnumbered.rs` gives the contents.
CREATE TABLE IF NOT EXISTS unnumbered (slot INT8 PRIMARY KEY, id INT8 NOT NULL, contents BYTEA NOT NULL);

-- The blocks of the index of words whose ids have gaps. `end_id` is also their `block` in `link_words`.
CREATE TABLE IF NOT EXISTS word_blocks (end_id INT8 PRIMARY KEY, first_id INT8 NOT NULL);

-- Snapshots, in parts, on their way to the other control planes.
CREATE TABLE IF NOT EXISTS files (
    name TEXT NOT NULL,
    part INT8 NOT NULL,
    bytes BYTEA NOT NULL,
    uploaded_micros INT8,
    PRIMARY KEY (name, part)
);
