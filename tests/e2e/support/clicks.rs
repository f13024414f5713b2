//! Makes clicks of any time, and reads them back from the click log.

use jiff::Timestamp;

use super::{BROWSER, Carom, Value, json};

pub const PHONE: &str = "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 \
    (KHTML, like Gecko) Mobile/15E148 Instagram 358.0";

/// A person's click on an alias, as an edge's `--click-log` has it.
pub fn logged_click(number: u64, alias: &str, time: Timestamp) -> Value {
    json!({ "version": 1, "boot": "1", "number": number, "time": time, "domain": 0, "code": alias, "ignore_case": true,
        "visitor": "1", "user_agent": &BROWSER["User-Agent: ".len()..], "referrer": "", "prefetch": false })
}

impl Carom {
    pub fn ingest(&self, clicks: impl IntoIterator<Item = Value>) {
        let lines: String = clicks.into_iter().map(|click| format!("{click}\n")).collect();
        std::fs::write(self.path("log.jsonl"), lines).unwrap();
        self.cli(&["clicks", "ingest", "log.jsonl"]).expect(0);
    }

    /// Reads on from `cursor`, which may be empty, until it has caught up.
    pub fn clicks_after(&self, cursor: &mut String, query: &str) -> Vec<Value> {
        let mut clicks = Vec::new();
        loop {
            let mut page = self.read(&format!("/v1/clicks?cursor={cursor}&{query}"));
            clicks.append(page["clicks"].as_array_mut().unwrap());
            *cursor = page["next_cursor"].as_str().unwrap().into();
            if page["has_more"] == false {
                return clicks;
            }
        }
    }

    pub fn all_clicks(&self) -> Vec<Value> {
        self.clicks_after(&mut String::new(), "limit=10000")
    }
}
