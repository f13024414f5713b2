-- The tables mean what those of the embedded store do. A switch is 0 or 1, and nothing is ever NULL.
CREATE TABLE IF NOT EXISTS installation (
    id INT8 PRIMARY KEY CHECK (id = 1),
    origin INT8 NOT NULL,
    code_key BYTEA NOT NULL,
    epoch INT8 NOT NULL,
    head INT8 NOT NULL DEFAULT 0,
    trimmed INT8 NOT NULL DEFAULT 0,
    site INT8 NOT NULL DEFAULT 0
);

-- The last id of `links`, `domains`, `messages` and `complaints`, the last `position` and the number of `word_blocks`.
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INT8 NOT NULL);

CREATE TABLE IF NOT EXISTS links (
    id INT8 PRIMARY KEY,
    -- The key that the link would have if it ignored case.
    folded BYTEA NOT NULL,
    code TEXT NOT NULL,
    owner TEXT NOT NULL,
    url TEXT NOT NULL,
    visits INT8 NOT NULL,
    -- All else, as JSON without the defaults.
    details TEXT NOT NULL,
    UNIQUE (folded, code)
);
CREATE INDEX IF NOT EXISTS links_by_owner ON links (owner, id);

-- Every other way to find a link. `labels.rs` lists them.
CREATE TABLE IF NOT EXISTS labels (label BYTEA NOT NULL, link_id INT8 NOT NULL, PRIMARY KEY (label, link_id));

CREATE TABLE IF NOT EXISTS link_words (block INT8 NOT NULL, start BYTEA NOT NULL, words BYTEA NOT NULL, PRIMARY KEY (block, start));
CREATE TABLE IF NOT EXISTS stale_words (link_id INT8 PRIMARY KEY, version INT8 NOT NULL);

CREATE TABLE IF NOT EXISTS imported_clicks (
    tag TEXT NOT NULL,
    owner TEXT NOT NULL,
    domain INT8 NOT NULL,
    clicks INT8 NOT NULL,
    PRIMARY KEY (tag, owner, domain)
);

CREATE TABLE IF NOT EXISTS changes (
    sequence INT8 PRIMARY KEY,
    kind INT8 NOT NULL,
    skippable INT8 NOT NULL DEFAULT 0,
    key BYTEA NOT NULL,
    value BYTEA NOT NULL
);

CREATE TABLE IF NOT EXISTS site (name TEXT PRIMARY KEY, value BYTEA NOT NULL, position INT8 NOT NULL);
CREATE TABLE IF NOT EXISTS acme_accounts (directory TEXT PRIMARY KEY, credentials TEXT NOT NULL);

CREATE TABLE IF NOT EXISTS idempotency_keys (
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    fingerprint BYTEA NOT NULL,
    created_at INT8 NOT NULL,
    reply TEXT NOT NULL,
    PRIMARY KEY (owner, key)
);
CREATE INDEX IF NOT EXISTS idempotency_keys_by_time ON idempotency_keys (created_at);

CREATE TABLE IF NOT EXISTS erasures (owner TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS id_ledgers (region INT8 PRIMARY KEY, next INT8 NOT NULL, allowance INT8 NOT NULL, at_ms INT8 NOT NULL);

CREATE TABLE IF NOT EXISTS api_keys (
    id TEXT PRIMARY KEY,
    hash BYTEA NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at INT8 NOT NULL,
    position INT8 NOT NULL
);

CREATE TABLE IF NOT EXISTS edges (
    name TEXT PRIMARY KEY,
    instance INT8 NOT NULL,
    report BYTEA NOT NULL,
    epoch INT8 NOT NULL,
    seen_at_ms INT8 NOT NULL,
    current_at_ms INT8 NOT NULL
);

CREATE TABLE IF NOT EXISTS link_history (link_id INT8 NOT NULL, version INT8 NOT NULL, revision TEXT NOT NULL, PRIMARY KEY (link_id, version));

CREATE TABLE IF NOT EXISTS complaints (
    id INT8 PRIMARY KEY,
    link_id INT8 NOT NULL,
    is_flag INT8 NOT NULL,
    count INT8 NOT NULL,
    reasons TEXT NOT NULL,
    updated_at INT8 NOT NULL,
    dismissed INT8 NOT NULL DEFAULT 0,
    UNIQUE (link_id, is_flag)
);

CREATE TABLE IF NOT EXISTS webhooks (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    for_everyone INT8 NOT NULL,
    url TEXT NOT NULL,
    secret TEXT NOT NULL,
    events TEXT NOT NULL,
    created_at INT8 NOT NULL,
    position INT8 NOT NULL,
    disabled INT8 NOT NULL DEFAULT 0,
    queued INT8 NOT NULL DEFAULT 0,
    dropped INT8 NOT NULL DEFAULT 0,
    last_error TEXT NOT NULL DEFAULT ''
);

CREATE TABLE IF NOT EXISTS messages (
    id INT8 PRIMARY KEY,
    webhook TEXT NOT NULL,
    name TEXT NOT NULL,
    event TEXT NOT NULL,
    owner TEXT NOT NULL,
    domain INT8 NOT NULL,
    data TEXT NOT NULL,
    weight INT8 NOT NULL,
    at_ms INT8 NOT NULL,
    due_ms INT8 NOT NULL,
    attempts INT8 NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS messages_by_time ON messages (webhook, due_ms, id);

CREATE TABLE IF NOT EXISTS sessions (
    hash BYTEA PRIMARY KEY,
    key BYTEA NOT NULL,
    email TEXT NOT NULL,
    is_link INT8 NOT NULL,
    expires_at INT8 NOT NULL
);

CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- Which process does each job that only one is to do.
CREATE TABLE IF NOT EXISTS jobs (name TEXT PRIMARY KEY, holder INT8 NOT NULL, until_ms INT8 NOT NULL);
