// The entries that Carom's control plane writes to KV.

const VERSION = 1;
/** KV refuses to look for a longer key. */
const KEY_BYTES = 512;

export interface Link {
  path: string;
  domain: number;
  code: string;
  ignore_case: boolean;
  url: string;
  status: number;
  cache_seconds: number;
  /** In Unix seconds. */
  expires_at: number | null;
  query: "drop" | "forward" | "pass";
  cors: boolean;
}

export interface Entry {
  version: number;
  /** KV may go on returning an entry that was deleted or has expired, so this is what ends it. */
  until_ms: number;
  /** Lets the Worker report clicks. */
  token: string;
  /** The key of the hash that stands for a visitor. */
  salt: string;
  link: Link;
}

/** Returns the entry that answers this address now, if there is one. KV that fails, or is over its quota, has none. */
export async function findEntry(links: KVNamespace, url: URL): Promise<Entry | null> {
  const key = (url.host + url.pathname).toLowerCase();
  const entry = key.length <= KEY_BYTES ? await links.get<Entry>(key, "json").catch(() => null) : null;
  if (entry?.version !== VERSION) return null;
  const { ignore_case, path, expires_at } = entry.link;
  const endsAt = Math.min(entry.until_ms, (expires_at ?? Infinity) * 1000);
  return Date.now() < endsAt && (ignore_case || path === url.pathname) ? entry : null;
}
