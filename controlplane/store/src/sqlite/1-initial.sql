CREATE TABLE installation (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    origin INTEGER NOT NULL,
    code_key BLOB NOT NULL,
    epoch INTEGER NOT NULL,
    -- A counter row gives sequence numbers without gaps and in commit order.
    head INTEGER NOT NULL DEFAULT 0,
    trimmed INTEGER NOT NULL DEFAULT 0,
    -- The last change to `site`.
    site INTEGER NOT NULL DEFAULT 0,
    -- No domain gets the number of one that was deleted.
    last_domain INTEGER NOT NULL DEFAULT 0,
    -- The links up to this id are in `link_reuse`, and those of this many blocks in `link_words`.
    reuse_through INTEGER NOT NULL DEFAULT 0,
    word_blocks INTEGER NOT NULL DEFAULT 0
) STRICT;

-- Rows are never deleted, so that a code stays taken: a tombstone has an empty `url`, and if its owner was erased, an
-- empty `owner`. Times are Unix seconds.
CREATE TABLE links (
    id INTEGER PRIMARY KEY,
    domain INTEGER NOT NULL,
    code TEXT NOT NULL,
    -- A generated code has the id that it came from, which rises, and any other code its folded form.
    serial INTEGER,
    folded TEXT,
    source INTEGER NOT NULL,
    ignore_case INTEGER NOT NULL,
    owner TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    version INTEGER NOT NULL,
    url TEXT NOT NULL,
    title TEXT,
    tags TEXT,
    starts_at INTEGER,
    expires_at INTEGER,
    redirect_status INTEGER NOT NULL,
    cache_seconds INTEGER NOT NULL,
    forward_query INTEGER NOT NULL,
    forward_path INTEGER NOT NULL,
    strict INTEGER NOT NULL,
    pinned INTEGER NOT NULL,
    revoked INTEGER NOT NULL,
    -- Kept apart from `revoked`, so that lifting a block brings the earlier status back.
    block_reason TEXT,
    -- A hash of owner and target, set only while the link is live and plain.
    reuse_hash INTEGER,
    -- A `carom_link::Routing` as JSON.
    routing TEXT,
    password_hash TEXT,
    max_visits INTEGER,
    imported_clicks INTEGER NOT NULL,
    visits INTEGER NOT NULL
) STRICT;

CREATE UNIQUE INDEX links_by_serial ON links (serial, domain) WHERE serial IS NOT NULL;
CREATE UNIQUE INDEX links_by_code ON links (domain, folded, code) WHERE folded IS NOT NULL;
CREATE INDEX links_by_domain ON links (domain, id) WHERE domain <> 0;
CREATE INDEX links_by_owner ON links (owner, id);
CREATE INDEX links_blocked ON links (id) WHERE block_reason IS NOT NULL;
CREATE INDEX links_revoked ON links (id) WHERE revoked;
CREATE INDEX links_with_bounds ON links (id) WHERE coalesce(starts_at, expires_at, max_visits) IS NOT NULL;
CREATE INDEX links_by_expiry ON links (expires_at) WHERE expires_at IS NOT NULL AND url <> '';
CREATE INDEX links_pinned ON links (id) WHERE pinned;

CREATE TABLE link_tags (
    tag TEXT NOT NULL,
    link_id INTEGER NOT NULL,
    PRIMARY KEY (tag, link_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE link_reuse (
    hash INTEGER NOT NULL,
    link_id INTEGER NOT NULL,
    PRIMARY KEY (hash, link_id)
) STRICT, WITHOUT ROWID;

-- For each block of links, the words that have one start. `store/words.rs` gives the bytes.
CREATE TABLE link_words (
    block INTEGER NOT NULL,
    start TEXT NOT NULL,
    words BLOB NOT NULL,
    UNIQUE (block, start)
) STRICT;

-- Links whose words have changed since their block was indexed.
CREATE TABLE stale_words (
    link_id INTEGER PRIMARY KEY,
    version INTEGER NOT NULL
) STRICT;

-- The sums of `links.imported_clicks`. The empty tag stands for all links.
CREATE TABLE imported_clicks (
    tag TEXT NOT NULL,
    owner TEXT NOT NULL,
    domain INTEGER NOT NULL,
    clicks INTEGER NOT NULL,
    PRIMARY KEY (tag, owner, domain)
) STRICT, WITHOUT ROWID;

-- The shapes of aliases, and of imported codes that are not plain ASCII.
CREATE TABLE link_looks (
    domain INTEGER NOT NULL,
    look TEXT NOT NULL,
    link_id INTEGER NOT NULL,
    PRIMARY KEY (domain, look, link_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE changes (
    sequence INTEGER PRIMARY KEY,
    kind INTEGER NOT NULL,
    skippable INTEGER NOT NULL,
    key BLOB NOT NULL,
    value BLOB NOT NULL
) STRICT;

-- What edges need beside the links. Each value is a `carom_wire::Site` that holds just this item, so together they are one.
CREATE TABLE site (
    name TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;

CREATE TABLE acme_accounts (
    directory TEXT PRIMARY KEY,
    credentials TEXT NOT NULL
) STRICT;

CREATE TABLE idempotency_keys (
    id INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    fingerprint BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    reply TEXT NOT NULL,
    UNIQUE (owner, key)
) STRICT;

-- Owners whose erasure has begun and not ended.
CREATE TABLE erasures (owner TEXT PRIMARY KEY) STRICT;

CREATE TABLE id_ledgers (
    region INTEGER PRIMARY KEY,
    next INTEGER NOT NULL,
    allowance INTEGER NOT NULL,
    at_ms INTEGER NOT NULL
) STRICT;

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE edges (
    name TEXT PRIMARY KEY,
    report BLOB NOT NULL,
    epoch INTEGER NOT NULL,
    seen_at_ms INTEGER NOT NULL,
    current_at_ms INTEGER NOT NULL
) STRICT;

-- Each version of a link after its first, as the JSON of a `Revision`.
CREATE TABLE link_history (
    link_id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    revision TEXT NOT NULL,
    UNIQUE (link_id, version)
) STRICT;

CREATE TABLE complaints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    link_id INTEGER NOT NULL,
    is_flag INTEGER NOT NULL,
    count INTEGER NOT NULL,
    -- A JSON list.
    reasons TEXT NOT NULL,
    updated_at INTEGER NOT NULL,
    -- A flag that is dismissed stays for a day, so that its burst does not raise it again.
    dismissed INTEGER NOT NULL DEFAULT 0,
    UNIQUE (link_id, is_flag)
) STRICT;

CREATE TABLE webhooks (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    for_everyone INTEGER NOT NULL,
    url TEXT NOT NULL,
    secret TEXT NOT NULL,
    -- A JSON list.
    events TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    disabled INTEGER NOT NULL DEFAULT 0,
    -- The sum of its messages' weights.
    queued INTEGER NOT NULL DEFAULT 0,
    dropped INTEGER NOT NULL DEFAULT 0,
    last_error TEXT
) STRICT;
CREATE INDEX webhooks_by_audience ON webhooks (iif(for_everyone, '', owner));

CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    webhook TEXT NOT NULL,
    name TEXT NOT NULL,
    event TEXT NOT NULL,
    -- Of the link that it is about.
    owner TEXT NOT NULL,
    domain INTEGER NOT NULL,
    data TEXT NOT NULL,
    -- Its KiB, or the number of its clicks.
    weight INTEGER NOT NULL,
    at_ms INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX messages_by_time ON messages (webhook, due_ms);

CREATE TRIGGER messages_leave AFTER DELETE ON messages BEGIN
    UPDATE webhooks SET queued = queued - old.weight WHERE id = old.webhook;
END;

-- Each stands for a key's hash, or for an account at the OpenID provider.
CREATE TABLE sessions (
    hash BLOB PRIMARY KEY,
    key BLOB,
    email TEXT,
    is_link INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

-- How far the background jobs have got.
CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;
