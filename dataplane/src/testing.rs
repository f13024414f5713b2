//! Links and snapshots for the tests of this crate, and for fuzzing.

use std::path::Path;
use std::sync::Arc;

use carom_link::{Behaviour, Code, DomainId, KeyBuf, Record, State};
use carom_snapshot::{Builder, Lineage, Snapshot};

use crate::clock::{Now, Uptime};
use crate::links::{Generation, Links};

pub const NOW_SECONDS: i64 = 1_800_000_000;
pub const NOW: Now = Now { uptime: Uptime(100_000_000_000), unix_ms: NOW_SECONDS * 1000 + 500 };

pub type TestLink = (KeyBuf, Vec<u8>);

/// A code that begins with `~` ignores case.
pub fn key(code: &str) -> KeyBuf {
    KeyBuf::new(DomainId::DEFAULT, &Code::parse(code.trim_start_matches('~')).unwrap(), code.starts_with('~'))
}

pub fn live(code: &str, target: &str) -> TestLink {
    with(code, target, Behaviour::default())
}

pub fn with(code: &str, target: &str, behaviour: Behaviour) -> TestLink {
    (key(code), Record::encode(1, State::Active, &behaviour, target))
}

pub fn dead(code: &str, state: State) -> TestLink {
    (key(code), Record::encode(2, state, &Behaviour::default(), "https://example.com/dead"))
}

pub fn write_snapshot(path: &Path, links: &[TestLink], lineage: Lineage, complete: bool) {
    fill_snapshot(Builder::new(path).unwrap(), links, lineage, complete);
}

pub fn fill_snapshot(mut builder: Builder, links: &[TestLink], lineage: Lineage, complete: bool) {
    links.iter().for_each(|(key, record)| builder.add(key.as_key(), record, 0).unwrap());
    builder.finish(lineage, complete, |_| panic!("a key is there twice")).unwrap();
}

pub fn serving(links: &[TestLink], complete: bool) -> Arc<Links> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("snapshot");
    write_snapshot(&path, links, Lineage { origin: 1, epoch: 1, sequence: 10 }, complete);
    let served = Arc::new(Links::default());
    served.publish(Some(Arc::new(Generation::new(Arc::new(Snapshot::open(&path).unwrap()), None))));
    served
}
