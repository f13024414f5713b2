//! Tests that build snapshot files, read them back and damage them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use carom_link::{Behaviour, Code, DomainId, KeyBuf, Record, State};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Builder, Error, ImmutableFile, Lineage, ReadThrough, Reader, Snapshot, Summary, format};

fn key(code: &str) -> KeyBuf {
    KeyBuf::new(DomainId::DEFAULT, &Code::parse(code).unwrap(), false)
}

fn record(target: &str) -> Vec<u8> {
    Record::encode(1, State::Active, &Behaviour::default(), target)
}

fn target(snapshot: &Snapshot, code: &str) -> Option<String> {
    let mut target = Vec::new();
    snapshot.get(key(code).as_key())?.write_target(&mut target);
    Some(String::from_utf8(target).unwrap())
}

fn build(directory: &Path, links: usize, padding: usize) -> PathBuf {
    let path = directory.join("links.snapshot");
    let mut builder = Builder::new(&path).unwrap();
    (builder.segment_target_bytes, builder.threads) = (1 << 20, 3);
    for n in 0..links {
        let record = record(&format!("https://example.com/{n:0padding$}"));
        builder.add(key(&format!("c{n}")).as_key(), &record, 0).unwrap();
    }
    let bound = builder.size_with(key("x").as_key(), &[]);
    let lineage = Lineage { origin: 1, epoch: 2, sequence: 3 };
    let summary = builder.finish(lineage, true, |_| panic!("no key is there twice")).unwrap();
    assert_eq!((summary.links, summary.lineage), (links as u64, lineage));
    assert!(summary.size_bytes <= bound);
    path
}

#[test]
fn every_link_of_a_spilled_and_segmented_file_is_found_and_no_other() {
    let directory = tempfile::tempdir().unwrap();
    let snapshot = Snapshot::open(&build(directory.path(), 50_000, 400)).unwrap();
    snapshot.verify().unwrap();
    assert!(snapshot.summary().segments > 8);
    for n in 0..50_000 {
        assert_eq!(target(&snapshot, &format!("c{n}")), Some(format!("https://example.com/{n:0400}")));
        assert_eq!(target(&snapshot, &format!("C{n}")), None);
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1, "temporary files are gone");
}

#[test]
fn a_link_costs_less_than_24_bytes_beyond_its_code_and_target() {
    let directory = tempfile::tempdir().unwrap();
    let summary = Snapshot::verify_file(&build(directory.path(), 20_000, 1)).unwrap();
    let content: usize = (0..20_000).map(|n| format!("c{n}https://example.com/{n}").len()).sum();
    assert_eq!(summary.content_bytes, content as u64);
    assert!(summary.size_bytes < summary.content_bytes + 24 * 20_000);
}

#[test]
fn targets_are_packed_whatever_their_order_and_those_that_would_grow_are_not() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("s");
    let target_of = |n: u64| match n {
        0..2000 => format!("https://a.example/{n}"),
        2000 => "https://ZQXJ~!$*".repeat(2000),
        _ => format!("https://shop.example/products/item-{n}?utm_source=newsletter&utm_medium=email"),
    };
    let mut builder = Builder::new(&path).unwrap();
    (0..10_000).for_each(|n| builder.add(key(&format!("c{n}")).as_key(), &record(&target_of(n)), 0).unwrap());
    let summary = builder.finish(Lineage::default(), true, |_| ()).unwrap();
    assert!(summary.size_bytes < summary.content_bytes / 10 * 7 && summary.content_bytes < summary.unpacked_bytes);

    let lineage = Lineage { origin: 1, epoch: 2, sequence: 3 };
    assert_ne!(crate::give_lineage(&path, lineage).unwrap(), summary.id);
    assert_eq!(Snapshot::verify_file(&path).unwrap().lineage, lineage);
    let snapshot = Snapshot::open(&path).unwrap();
    for n in 0..10_000 {
        snapshot.prefetch(&[snapshot.hint(key(&format!("c{n}")).as_key()), snapshot.hint(key("absent").as_key())]);
        assert_eq!(target(&snapshot, &format!("c{n}")), Some(target_of(n)));
    }
}

#[test]
fn an_opened_snapshot_outlives_the_truncation_of_its_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = build(directory.path(), 2000, 1);
    let snapshot = Snapshot::open(&path).unwrap();
    File::create(&path).unwrap();
    snapshot.verify().unwrap();
    assert_eq!(target(&snapshot, "c1999").unwrap(), "https://example.com/1999");
}

#[test]
#[allow(unsafe_code)]
fn a_mapping_and_a_reader_find_the_same_links_in_every_segment() {
    let directory = tempfile::tempdir().unwrap();
    let path = build(directory.path(), 10_000, 400);
    // SAFETY: the file is in this test's own directory, and the test does not write to it again.
    let mapped = Snapshot::map(&unsafe { ImmutableFile::new(File::open(&path).unwrap()) }).unwrap();
    let mut reader = Reader::open(&path).unwrap();
    assert!(mapped.summary().segments > 2);
    for n in 0..40 {
        let (code, mut read) = (format!("c{n}"), Vec::new());
        reader.get(key(&code).as_key()).unwrap().unwrap().write_target(&mut read);
        assert_eq!(read, format!("https://example.com/{n:0400}").into_bytes());
        assert_eq!(target(&mapped, &code).unwrap().into_bytes(), read);
    }
    assert!(reader.get(key("absent").as_key()).unwrap().is_none());
}

#[test]
fn a_summary_is_read_without_reading_the_links() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("s");
    let mut builder = Builder::new(&path).unwrap();
    let read_through = Some(ReadThrough { sequence: 4, stamp: 5 });
    builder.read_through = read_through;
    builder.add(key("a").as_key(), &record("https://example.com/"), 0).unwrap();
    let built = builder.finish(Lineage::default(), true, |_| ()).unwrap();
    assert_eq!(built.read_through, read_through);

    let mut bytes = fs::read(&path).unwrap();
    bytes[format::HEADER_BYTES] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_eq!(Summary::read(&path).unwrap(), built);
    assert!(matches!(Snapshot::verify_file(&path), Err(Error::Checksum(_))));
}

#[test]
fn a_section_that_ends_beyond_the_file_is_refused_before_it_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let path = build(directory.path(), 1, 1);
    let good = fs::read(&path).unwrap();
    let manifest_offset = u64::from_le_bytes(good[24..32].try_into().unwrap());
    let mut manifest = format::Layout::read(&File::open(&path).unwrap()).unwrap().manifest;
    for (offset_bytes, size_bytes) in [(64, 1 << 20), (64, u64::MAX), (u64::MAX, 0)] {
        (manifest.sections[0].offset_bytes, manifest.sections[0].size_bytes) = (offset_bytes, size_bytes);
        let encoded = rkyv::to_bytes::<rkyv::rancor::Failure>(&manifest).unwrap();
        let header = format::header(manifest_offset, &encoded);
        fs::write(&path, [&header, &good[64..manifest_offset as usize], &encoded].concat()).unwrap();
        for error in [Snapshot::verify_file(&path).err(), Snapshot::open(&path).err()] {
            assert!(matches!(error, Some(Error::Malformed(_))), "{error:?}");
        }
    }
}

#[test]
fn an_empty_snapshot_opens_and_holds_nothing() {
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(target(&Snapshot::open(&build(directory.path(), 0, 0)).unwrap(), "c0"), None);
}

#[test]
fn the_first_of_two_links_with_one_key_stays_and_the_second_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("s");
    let mut builder = Builder::new(&path).unwrap();
    builder.add(key("a").as_key(), &record("https://first.example"), 2).unwrap();
    builder.add(key("a").as_key(), &record("https://second.example"), 3).unwrap();
    let mut labels = Vec::new();
    builder.finish(Lineage::default(), true, |duplicate| labels.push(duplicate.label)).unwrap();
    assert_eq!(labels, [3]);
    assert_eq!(target(&Snapshot::open(&path).unwrap(), "a").unwrap(), "https://first.example");
}

#[test]
fn a_flip_in_any_byte_is_refused_and_never_panics_an_unverified_reader() {
    let directory = tempfile::tempdir().unwrap();
    let good = fs::read(build(directory.path(), 30, 1)).unwrap();
    let path = directory.path().join("damaged");
    for at in 0..good.len() {
        let mut bytes = good.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(&path, bytes).unwrap();
        for error in [Snapshot::verify_file(&path).err(), Snapshot::load(&File::open(&path).unwrap()).err()] {
            assert!(matches!(error, Some(Error::Checksum(_) | Error::NotASnapshot)), "byte {at}: {error:?}");
        }
        if let Ok(unverified) = Snapshot::open(&path) {
            (0..30).for_each(|n| _ = unverified.get(key(&format!("c{n}")).as_key()));
            assert!(unverified.verify().is_err());
        }
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let directory = tempfile::tempdir().unwrap();
    let good = fs::read(build(directory.path(), 5, 1)).unwrap();
    let path = directory.path().join("cut");
    for length in 0..good.len() {
        fs::write(&path, &good[..length]).unwrap();
        assert!(matches!(Snapshot::open(&path), Err(Error::Truncated { .. })), "{length} bytes");
    }
    fs::write(&path, [&good[..], b"x"].concat()).unwrap();
    assert!(matches!(Snapshot::open(&path), Err(Error::TrailingBytes(1))));
}

#[test]
fn a_newer_format_is_refused_as_such() {
    let directory = tempfile::tempdir().unwrap();
    let path = build(directory.path(), 1, 1);
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = 2;
    let checksum = xxh3_64(&bytes[..56]);
    bytes[56..64].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, bytes).unwrap();
    assert!(matches!(Snapshot::open(&path), Err(Error::NewerFormat(2))));
}

#[test]
fn an_unknown_section_is_skipped_unless_it_is_required() {
    let directory = tempfile::tempdir().unwrap();
    let path = build(directory.path(), 1, 1);
    let mut bytes = fs::read(&path).unwrap();
    let offset = u64::from_le_bytes(bytes[24..32].try_into().unwrap());
    let mut manifest = format::Layout::read(&File::open(&path).unwrap()).unwrap().manifest;
    let section =
        format::Section { offset_bytes: 64, size_bytes: 0, checksum: xxh3_64(&[]), kind: 99, required: false };
    manifest.sections.push(section);
    for required in [false, true] {
        manifest.sections[1].required = required;
        let encoded = rkyv::to_bytes::<rkyv::rancor::Failure>(&manifest).unwrap();
        bytes.splice(offset as usize.., encoded.iter().copied());
        bytes[..64].copy_from_slice(&format::header(offset, &encoded));
        fs::write(&path, &bytes).unwrap();
        match Snapshot::verify_file(&path) {
            Ok(summary) => assert!(!required && summary.links == 1),
            Err(error) => assert!(required && matches!(error, Error::UnknownSection(99))),
        }
    }
}
