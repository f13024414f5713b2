//! Every fixed limit of the control plane, with its reason. `docs/limits.md` lists them for operators.

use std::time::Duration;

/// Open connections on one listener. Further ones wait in the kernel's queue.
pub const CONNECTIONS: usize = 4096;

/// How long a client may take over a TLS handshake, a request's head or its body, and may idle between requests.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A request body: room for the longest target, escaped.
pub const BODY_BYTES: usize = 256 << 10;

/// A batch is one transaction, during which no other write to the embedded store commits.
pub const BATCH_LINKS: usize = 10_000;
pub const BATCH_BODY_BYTES: usize = 32 << 20;

/// The members of all of a batch's lists and objects. Each takes memory, however short it is.
pub const BATCH_VALUES: usize = 1_000_000;

/// Batches being read or stored at once, which bounds their memory. Further ones wait for [`QUEUE_TIMEOUT`].
pub const BATCHES: usize = 4;

/// The part of a click log that one request may carry, and how many bad lines its reply lists.
pub const CLICK_LOG_BYTES: usize = 4 << 20;
pub const LISTED_REFUSALS: usize = 100;

/// How far back, from the newest click of a CDN's log, a click that is sent again is recognised. Each takes about 20 bytes.
pub const CDN_MARK_DAYS: i64 = 90;

pub const OWNER_CHARS: usize = 128;
pub const TITLE_CHARS: usize = 1024;
pub const REASON_CHARS: usize = 1024;
pub const TAGS: usize = 32;
pub const TAG_CHARS: usize = 64;
pub const IDEMPOTENCY_KEY_BYTES: usize = 255;

/// How long an `Idempotency-Key` is remembered. A day is promised, and the extra hour covers a clock that is stepped.
pub const IDEMPOTENCY_TTL: Duration = Duration::from_secs(25 * 3600);

pub const PAGE_LINKS: u32 = 1000;
pub const DEFAULT_PAGE_LINKS: u32 = 50;

/// Writes that may wait for a database's one writer, and how many of them share a commit.
pub const WRITE_QUEUE: usize = 4096;
pub const WRITES_PER_COMMIT: usize = 512;

/// How long a request waits for a place in a queue, a database connection or a block of ids, before it gets 503.
pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a session lasts, a sign-in link waits, and a visit to the OpenID provider may take.
pub const SESSION_TTL: Duration = Duration::from_secs(7 * 86_400);
pub const SIGN_IN_LINK_TTL: Duration = Duration::from_secs(3600);
pub const OIDC_TTL: Duration = Duration::from_secs(600);

/// The sessions that one key or account may have. Beyond that, the oldest end.
pub const SESSIONS_PER_IDENTITY: i64 = 100;

/// How long a key is trusted without asking the store. Deleting it through this process ends that at once.
pub const KEY_CACHE_TTL: Duration = Duration::from_secs(1);
pub const KEY_CACHE_KEYS: usize = 10_000;

/// How long a change waits for the edges before it answers with a partial receipt.
pub const RECEIPT_TIMEOUT: Duration = Duration::from_secs(2);

/// Names in `Carom-Edges-Pending`, which must stay a header that proxies accept. `/v1/fleet` has them all.
pub const PENDING_NAMES: usize = 50;

/// Edges that can be known at once.
pub const EDGES: usize = 4096;

/// An edge asks four times a second, so one that is silent for this long counts as disconnected.
pub const EDGE_SILENCE: Duration = Duration::from_secs(2);

/// One reply of the feed stops at whichever of these comes first. An edge on a slow connection asks for fewer bytes.
pub const FEED_ENTRIES: usize = 10_000;
pub const FEED_BYTES: usize = 4 << 20;

/// The size of a reply to an edge of version 0.1, which cannot ask for a size and waits only two seconds. At 1 Mbit/s
/// this much arrives in one.
pub const DEFAULT_FEED_BYTES: usize = 96 << 10;

/// In a burst of creates, a reply for each commit would cost every edge a sync for each. New links need no hurry, since
/// an edge asks before it answers 404. So from this many changes on, more are gathered for this long, unless a receipt waits.
pub const BURST_ENTRIES: usize = 8;
pub const BURST_WAIT: Duration = Duration::from_millis(50);

/// The end of the change log that a control plane keeps in memory: ten seconds of it at 5,000 creates a second. The bytes
/// are those of keys and records, and each entry takes some 200 more.
pub const WINDOW_ENTRIES: usize = 50_000;
pub const WINDOW_BYTES: usize = 8 << 20;

/// How long an edge's request waits for a read that it shares with the others, before it reads the store by itself. One
/// connection that has gone silent must not hold up every edge.
pub const SHARED_READ_TIMEOUT: Duration = Duration::from_millis(500);

/// The change log is kept for an edge that is slowly catching up, unless it is further behind or silent for longer than this.
pub const SLOW_EDGE_CHANGES: u64 = 2_000_000;
pub const SLOW_EDGE_SILENCE: Duration = Duration::from_secs(120);

/// A new snapshot is due when the changes since the last pass this fraction of its links.
pub const OVERLAY_FRACTION: u64 = 8;

/// Links that the publisher reads at a time. No read outlasts a page, so none holds up SQLite's checkpoints.
pub const SCAN_LINKS: usize = 2000;

/// One row of an imported file. A longer one means a quotation mark that is never closed.
pub const ROW_BYTES: u64 = 1 << 20;

/// How far down its header may stand, below a title or empty rows.
pub const HEADER_LINES: usize = 20;

/// An admin's file, which is kept on disk while it is read; and all that a workbook unpacks to.
pub const IMPORT_BYTES: u64 = 64 << 30;
pub const WORKBOOK_BYTES: u64 = 1 << 30;
pub const MEMBER_WORKBOOK_BYTES: u64 = 64 << 20;

/// Imports at once, and the rows that share a commit, during which no other write to the embedded store commits.
pub const IMPORTS: usize = 2;
pub const IMPORT_STEP: usize = 4000;

/// What an import sorts in memory at a time. It has three such sorts.
pub const SORT_BYTES: usize = 8 << 20;

/// While an import, a bulk block or an erasure runs, a snapshot is due only after this many changes, or as many as it has links.
pub const CHANGES_WHILE_HELD: u64 = 2_000_000;

/// A search reads this many links, in which it finds any part of a word. Beyond them it asks the index of words.
pub const SEARCHED_LINKS: usize = 20_000;

/// The words of one link that the index has, and the bytes of one word.
pub const INDEXED_WORDS: usize = 100;
pub const WORD_BYTES: usize = 16;
pub const SEARCH_CHARS: usize = 2048;

/// New entries of SQLite's index for reuse that wait in memory, at about 25 bytes each, to be written a page at a time.
pub const WAITING_HASHES: i64 = 100_000;

/// Deliveries of clicks that may wait for the sink.
pub const DELIVERY_QUEUE: usize = 256;

/// Deliveries of the largest size that share a commit. More of them do if they are smaller.
pub const DELIVERIES_PER_COMMIT: usize = 16;

/// Links whose owner and tags the sink remembers, in 66 MiB. When it has this many, it starts afresh.
pub const ATTRIBUTED_LINKS: usize = 1_500_000;

/// User agents whose meaning the sink remembers, in at most 17 MiB.
pub const KNOWN_AGENTS: usize = 30_000;

/// A click that is dated further ahead than this counts at that time.
pub const FUTURE_CLICKS: Duration = Duration::from_secs(3600);

/// The inbox of the stats: all of it, which sets how often a link's rows are rewritten; one shard, which a report
/// reads whole; and how long anything stays.
pub const INBOX_BYTES: i64 = 48 << 20;
pub const INBOX_SHARD_BYTES: i64 = 2 << 20;
pub const INBOX_AGE: Duration = Duration::from_secs(60);

/// What one roll-up keeps, and a reply may list, of each dimension. A report over a year merges 365 times as many.
pub const KEPT_VALUES: usize = 250;

/// What a click keeps of each of its `utm_*` values.
pub const UTM_CHARS: usize = 100;

/// The rows of clicks that one Parquet file holds at most, in the data directory and in a shared database. Writing one
/// takes about 100 bytes of memory for each.
pub const FILE_ROWS: u64 = 1_000_000;
pub const SHARED_FILE_ROWS: u64 = 100_000;

/// About what one row takes on disk, where that cannot be asked.
pub const CLICK_ROW_BYTES: u64 = 20;

/// How long new rows wait before they go into a file, unless they fill one sooner.
pub const STAGED_ROWS_AGE: Duration = Duration::from_secs(10);

/// The distinct links and referrers that a filtered question counts before it forgets the rare ones.
pub const COUNTED_VALUES: usize = 400_000;

/// The threads on which one filtered question reads rows, if the machine has that many cores.
pub const QUESTION_THREADS: usize = 4;

/// The clicks on one page of the click log, and the time after which a page ends although it is not full.
pub const DEFAULT_PAGE_CLICKS: usize = 100;
pub const PAGE_CLICKS: usize = 10_000;
pub const CLICK_SEARCH_TIME: Duration = Duration::from_secs(5);

/// The clicks that one step of an export takes, the size of their destinations, and the pause after a step that took all.
pub const EXPORTED_CLICKS: usize = 100_000;
pub const EXPORTED_BYTES: usize = 32 << 20;
pub const EXPORT_PAUSE: Duration = Duration::from_secs(10);

/// The runs of missing batches that are remembered for one start of an edge, so that they count if they still arrive.
pub const BATCH_GAPS: usize = 256;
pub const DEFAULT_LISTED_VALUES: usize = 100;

/// What one batch may say about unknown codes.
pub const UNKNOWN_PATHS: usize = 1000;
pub const UNKNOWN_PATH_BYTES: usize = 128;

/// The `nice` value of the threads that count clicks. Clicks can wait in the edges' spools, and a create cannot.
pub const SINK_NICENESS: i32 = 10;

/// The points of a series: a week of minutes, 14 months of hours, or 27 years of days.
pub const SERIES_POINTS: usize = 10_100;

/// Runs of edges in the account of delivery.
pub const LISTED_BOOTS: i64 = 1000;

/// Live streams at once, and the events that each gets in one period.
pub const LIVE_STREAMS: usize = 256;
pub const LIVE_EVENTS: usize = 25;
pub const LIVE_PERIOD: Duration = Duration::from_millis(250);

/// Links that one transaction blocks, or turns into tombstones.
pub const TOMBSTONE_STEP: usize = 1000;

/// How long a request waits for an erasure, which then goes on by itself.
pub const ERASURE_TIMEOUT: Duration = Duration::from_secs(20);

/// A snapshot is replaced at this age if it or the change log may hold a target that has been erased.
pub const SNAPSHOT_AGE: Duration = Duration::from_secs(24 * 3600);

/// The first and the longest pause after an authority has refused an order. Let's Encrypt allows a host five failed
/// validations an hour, and doubling from here stays within that.
pub const ACME_BACKOFF: (Duration, Duration) = (Duration::from_secs(120), Duration::from_secs(6 * 3600));

/// The same pauses when the authority could not be reached, which uses up none of its limits.
pub const ACME_OUTAGE_BACKOFF: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(600));

/// How long an authority may take to validate, and again to issue.
pub const ACME_ORDER_TIMEOUT: Duration = Duration::from_secs(120);

/// A link's rules, the arms of its split, the items of one condition and their length, and all its addresses together.
pub const RULES: usize = 32;
pub const ARMS: usize = 16;
pub const CONDITION_ITEMS: usize = 256;
pub const CONDITION_CHARS: usize = 256;
pub const ROUTING_BYTES: usize = 64 << 10;

pub const PASSWORD_CHARS: usize = 256;

/// Hashing a password takes 19 MiB and tens of milliseconds: how many are hashed at once, and how many a batch may set.
pub const HASHERS: usize = 2;
pub const BATCH_PASSWORDS: usize = 100;

/// Wrong passwords in a minute: from one address for one link, and for one link in all.
pub const WRONG_PASSWORDS: u32 = 10;
pub const WRONG_PASSWORDS_PER_LINK: u32 = 300;

/// Reports from one address in a minute; the length of one; how many reasons a link keeps; and the entries of the queue.
pub const REPORTS_PER_MINUTE: u32 = 5;
pub const REPORT_CHARS: usize = 500;
pub const REPORT_REASONS: usize = 10;
pub const QUEUED_REPORTS: i64 = 10_000;

/// Keys or addresses that one rate limit tracks. Beyond that, those with the most allowance left are forgotten.
pub const RATE_SUBJECTS: usize = 100_000;

/// The versions of a link that its history keeps.
pub const HISTORY_VERSIONS: u64 = 1000;

/// Domains, and one of a domain's files. Every edge holds all of them in memory.
pub const DOMAINS: usize = 1000;
pub const DOMAIN_FILE_BYTES: usize = 16 << 10;

/// The addresses and files of all domains together. Every snapshot holds them.
pub const ALL_DOMAINS_BYTES: usize = 8 << 20;

/// A `--blocklist` file. Each entry takes about 18 bytes of memory.
pub const BLOCKLIST_BYTES: u64 = 1 << 30;
pub const BLOCKLIST_LINE_BYTES: u64 = 1 << 20;

/// Links that are read at a time when all are screened.
pub const SCREENED_LINKS: u32 = 5000;

/// The memory that a page of links may take. Long targets end a page before it has all its links.
pub const PAGE_BYTES: usize = 4 << 20;

/// One request to Safe Browsing, and all that a create waits for.
pub const SCREEN_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
pub const SCREEN_TIMEOUT: Duration = Duration::from_secs(30);

pub const WEBHOOKS_PER_OWNER: usize = 20;

/// Events and clicks that may wait for one webhook, where a long event counts once for each KiB. Further ones are dropped and counted.
pub const WEBHOOK_QUEUE: u64 = 200_000;

/// Clicks are gathered into one message for this long, or until it has this many.
pub const CLICK_MESSAGE_AGE: Duration = Duration::from_secs(2);
pub const CLICK_MESSAGE_CLICKS: usize = 500;

/// Webhooks that are being called at once, and how long one call may take.
pub const WEBHOOK_CALLS: usize = 64;
pub const WEBHOOK_CALLS_PER_OWNER: usize = 4;
pub const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(15);

/// The seconds before each further attempt at a message, which Standard Webhooks suggests. Then it is dropped.
pub const WEBHOOK_RETRY_SECONDS: [i64; 9] = [5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400];

/// Changes that one transaction trims, so that creates never wait long behind it.
pub const TRIM_STEP: u64 = 5000;

/// Entries that leave the embedded index for reuse together. Each alone would rewrite a page of its own.
pub const RETIRED_HASHES: i64 = 25_000;

/// The readers that a control plane has in a shared database, for the store and again for the stats. Writers and probes have their own.
pub const SHARED_CONNECTIONS: usize = 8;

/// The transactions that a control plane has in a shared store at once. Creates take at most half of them.
pub const SHARED_WRITERS: usize = 8;

/// Creates that wait gather into one commit until the one before it has ended, or has taken this long. So a near database
/// gets large commits, and a far one several at once.
pub const GATHERING_TIME: Duration = Duration::from_millis(10);

/// The commits of one control plane that may wait for their numbers, and their size. Beyond either, its next write first
/// numbers them.
pub const UNNUMBERED_COMMITS: usize = 128;
pub const UNNUMBERED_BYTES: usize = 4 << 20;

/// How long one host of an engine gets to accept a connection, and how long a write or a scan may take there.
pub const ENGINE_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// How often a control plane looks for the changes that others have made, and a receipt for the confirmations that went to
/// them. Right after a change they look sooner, and then less and less often.
pub const HEAD_POLL: Duration = Duration::from_millis(25);
pub const QUICK_POLL: Duration = Duration::from_millis(2);

/// The pause before the next such look, when the last change was this long ago.
pub fn poll_pause(since_change: Duration) -> Duration {
    (since_change / 10).clamp(QUICK_POLL, HEAD_POLL)
}

/// How long a job stays with a control plane that has gone silent. Its lease is renewed after a quarter of that.
pub const JOB_LEASE: Duration = Duration::from_secs(8);

/// How often a control plane looks whether another has asked it to catch up, and how long the others go on waiting for
/// it after it has gone silent. The second is longer than it trusts a key or its copy of the domains.
pub const PEER_POLL: Duration = Duration::from_millis(100);
pub const PEER_LEASE: Duration = Duration::from_secs(3);

/// The most clicked links that shared stats name for the hot set. The newest links fill the rest of it.
pub const RANKED_LINKS: i64 = 5_000_000;

/// How long the archive gets to give a link back to a visitor. An edge waits two seconds in all.
pub const RECALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Reads of the archive at once for one request, and the bytes of one read.
pub const ARCHIVE_READS: usize = 16;
pub const ARCHIVE_READ_BYTES: u64 = 4 << 20;

/// A larger file is uploaded in parts of this size. S3 takes 10,000 of them.
pub const UPLOAD_PART_BYTES: usize = 32 << 20;

/// A snapshot goes through a shared store in rows of this size.
pub const FILE_PART_BYTES: u64 = 1 << 20;

/// The partitions of a topic that Carom makes itself, and the bytes that it reads from one at a time.
pub const KAFKA_PARTITIONS: i32 = 8;
pub const KAFKA_FETCH_BYTES: i32 = 2 << 20;

/// Batches share a request up to this size. Kafka takes 1 MiB unless it is told otherwise, and one batch has half that.
pub const KAFKA_REQUEST_BYTES: usize = 900 << 10;

/// Statements that one control plane has in ClickHouse at once, and the bytes of one answer.
pub const CLICKHOUSE_QUERIES: usize = 16;
pub const CLICKHOUSE_REPLY_BYTES: u64 = 1 << 30;

/// How long ClickHouse gets for links' totals, which the reply to a revocation waits for.
pub const TOTALS_TIMEOUT: Duration = Duration::from_secs(5);

/// Clicks in ClickHouse are rolled up at this age or this number, which bounds what a report reads row by row.
pub const ROLL_AGE: Duration = Duration::from_secs(60);
pub const ROLL_CLICKS: u64 = 5_000_000;
pub const ROLL_TIMEOUT: Duration = Duration::from_secs(600);

/// How long an insert of clicks into a cluster waits for a second replica.
pub const COPY_WAIT: Duration = Duration::from_secs(3);

/// An insert that has not ended after this long no longer counts. Until then, the click log stops before it.
pub const ABANDONED_INSERT: Duration = Duration::from_secs(30);

/// The runs of failed inserts whose rows stay hidden, in case they arrive late.
pub const ABORTED_RUNS: usize = 1000;

/// How long the click log and the roll-ups wait for clicks that ClickHouse had acknowledged, and now lacks.
pub const MISSING_COMMITS_WAIT: Duration = Duration::from_secs(3600);

/// Connections that read one SQLite file: for look-ups, and for scans and reports, which must not hold those up.
pub const QUICK_READERS: usize = 4;
pub const SLOW_READERS: usize = 3;

/// Messages that wait for a slow reader: of a live stream, which then skips, and of an import, which then pauses.
pub const LIVE_BACKLOG: usize = 64;
pub const IMPORT_BACKLOG: usize = 256;

/// The password of a person's account.
pub const ACCOUNT_PASSWORD_CHARS: std::ops::RangeInclusive<usize> = 8..=256;
/// Wrong passwords in a minute for one email address, from wherever they come.
pub const WRONG_ACCOUNT_PASSWORDS: u32 = 10;

pub const INVITATION_TTL: Duration = Duration::from_secs(7 * 86_400);
pub const RESET_TTL: Duration = Duration::from_secs(86_400);

/// In all, and in one team. The same limits hold for open invitations, and for shares.
pub const PEOPLE: usize = 10_000;
pub const PEOPLE_PER_TEAM: usize = 1000;

/// The keys that a team may have before its managers can make no more.
pub const KEYS_PER_TEAM: usize = 1000;
pub const LABEL_CHARS: usize = 128;
/// How far a key's `last_used_at` may be behind.
pub const KEY_USE_PRECISION: Duration = Duration::from_secs(60);

/// The latest entries of the audit log, and the latest calls of a webhook, that are kept.
pub const AUDIT_ENTRIES: u64 = 10_000;
pub const LISTED_DELIVERIES: usize = 20;

/// The links that a list counts for its total, and the newest links from which tags and owners are suggested.
pub const COUNTED_LINKS: u32 = 10_000;
pub const SUGGESTING_LINKS: u32 = 2000;

/// The owners that a link may have had before its present one.
pub const FORMER_OWNERS: usize = 16;

/// The test messages that one owner's webhooks get in a minute.
pub const WEBHOOK_TESTS: u32 = 10;

/// A link's metadata: its names, and the bytes of its names and values together.
pub const METADATA_NAMES: usize = 16;
pub const METADATA_BYTES: usize = 1024;

/// A card's title and description, and the address of its image. Chats show far less.
pub const CARD_TITLE_CHARS: usize = 256;
pub const CARD_DESCRIPTION_CHARS: usize = 1024;
pub const IMAGE_URL_BYTES: usize = 2048;

/// The lengths that a domain can ask for its generated codes.
pub const CODE_LENGTHS: std::ops::RangeInclusive<u32> = 4..=16;

/// A domain's logo. Every page that it is on carries it whole. Decoded for a QR code, it takes up to 4 MiB.
pub const LOGO_BYTES: usize = 32 << 10;
pub const LOGO_PIXELS: u32 = 1024;

/// The languages of a domain's pages, and each text in them.
pub const PAGE_LANGUAGES: usize = 64;
pub const PAGE_TEXT_CHARS: usize = 500;

/// How long a request waits for its bulk change, before it gets an address to ask at.
pub const BULK_WAIT: Duration = Duration::from_secs(20);

/// A bulk change that has failed for this long without getting further is given up.
pub const BULK_PATIENCE: Duration = Duration::from_secs(900);

/// A team's bulk changes that may be under way at once.
pub const BULK_CHANGES_PER_TEAM: usize = 4;

/// How long the outcome of a bulk change that was not waited for can be asked for.
pub const BULK_OUTCOME_AGE: Duration = Duration::from_secs(86_400);

/// The changes, and the links that were refused, that the outcome of a bulk change names.
pub const BULK_EXAMPLES: usize = 10;

/// The links that a list counts at most.
pub const MOST_COUNTED_LINKS: u32 = 1_000_000;

/// The newest links whose clicks a list compares when it is sorted by them.
pub const SORTED_LINKS: u32 = 10_000;

/// A list shows recent clicks for this many days, for pages of this many links, unless the stats take longer than this.
pub const RECENT_DAYS: usize = 7;
pub const RECENT_CLICKS_LINKS: u32 = 100;
pub const RECENT_CLICKS_WAIT: Duration = Duration::from_secs(2);

/// The tags that are listed with their numbers of links.
pub const LISTED_TAGS: usize = 10_000;

/// The tags of a team that have been renamed, or have had their names changed to, and the tags that one has come from.
pub const RENAMED_TAGS: usize = 1000;
pub const MERGED_TAGS: usize = 32;

/// A team's templates of UTM parameters.
pub const UTM_TEMPLATES: usize = 100;

/// The short links that a visitor may pass through after the first, and those that one link may reach by all its rules.
pub const CHAIN_LINKS: usize = 5;
pub const CHAINED_LINKS: usize = 100;

/// The newest links of a domain that are checked for loops when it is to answer with `www.` too.
pub const LINKS_CHECKED_FOR_LOOPS: usize = 100_000;

/// The bytes of an import's rows that lead to short links. They are held back until all others are stored.
pub const CHAINED_ROW_BYTES: usize = 64 << 20;

/// The virtual hosts and folders in one file of Apache's settings, and the bytes of each one's name, root and base. Together
/// they take at most 40 MB.
pub const APACHE_SECTIONS: usize = 10_000;
pub const APACHE_VALUE_BYTES: usize = 1000;

/// A YAML file is read as a whole.
pub const YAML_BYTES: u64 = 16 << 20;

/// YOURLS's and Shlink's APIs page by number, and sort in ways that no index has. A request of theirs may go through this
/// many links, with this many bytes of targets, or through this many clicks.
pub const COMPATIBLE_LINKS: usize = 10_000;
pub const COMPATIBLE_BYTES: usize = 32 << 20;
pub const COMPATIBLE_CLICKS: usize = 50_000;

/// The links that one search reads in DynamoDB, which has no index of words. Each costs a read unit.
pub const TABLE_SEARCHED_LINKS: usize = 50_000;

/// The requests to DynamoDB that one read or write of many items has under way at once.
pub const TABLE_REQUESTS: usize = 32;

/// The groups of new links that one control plane writes to DynamoDB at once.
pub const TABLE_WRITERS: usize = 16;

/// How long one try of a request to DynamoDB may take.
pub const TABLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A write to DynamoDB whose control plane gives no sign of life for this long is finished or cancelled by another.
pub const INTENT_SILENCE: Duration = Duration::from_millis(1500);

/// The entries that a control plane adds to one partition of an index in an hour. Any more are spread over 16 others.
pub const UNSPREAD_ENTRIES: u32 = 256;

/// The indexes, and the partitions of them, that a control plane keeps count of, at some 100 bytes each.
pub const COUNTED_LABELS: usize = 100_000;

/// The longest wait for Redis. After one that long, nothing waits for it until it has answered again.
pub const CACHE_TIMEOUT: Duration = Duration::from_millis(250);

/// How long Redis keeps the answer to a look-up, and so an erased link's target.
pub const CACHED_FILL_AGE: Duration = Duration::from_secs(3600);

/// The changed links that a control plane remembers, at some 20 bytes each. Cached answers from before those are not used.
pub const REMEMBERED_EDITS: usize = 1 << 20;

/// The links that were looked up for an edge, and wait in memory for their click to be counted.
pub const PRIMED_LINKS: usize = 4096;

/// The messages of other control planes that wait to be read. Older ones are dropped.
pub const RELAYED_MESSAGES: usize = 1024;

/// The live streams of other control planes that one sends its clicks to.
pub const RELAYED_STREAMS: usize = 4 * LIVE_STREAMS;

/// A link goes to the Worker once it has more clicks than this in a minute.
pub const WORKER_CLICKS: u64 = 10;

/// The links that the Worker has at one time, whatever its budget.
pub const WORKER_LINKS: usize = 1000;

/// How long one call of Cloudflare's API may take.
pub const WORKER_KV_TIMEOUT: Duration = Duration::from_secs(15);

/// The Worker's reports that wait to be counted, and that share one commit.
pub const WORKER_REPORTS: usize = 512;

/// One of those reports. The Worker's own limits keep it below this.
pub const WORKER_REPORT_BYTES: usize = 1 << 20;
