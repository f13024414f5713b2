//! Times parsing, looking up, deciding and counting, each by itself.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Instant;

use carom_dataplane::bench::{self, Rig};

use crate::{Contender, Fixture, compare, key_of, request_for, target_of};

pub const ROUNDS: usize = 21;

/// The operations in one round. They are few enough for their clicks to fit a ring buffer.
const OPERATIONS: usize = 16_000;

/// Few enough to stay in the processor's caches.
pub const HOT_LINKS: usize = 1000;

/// Times `operation`, whose argument is a counter that continues from round to round.
pub fn timed<'a>(name: &'static str, mut operation: impl FnMut(usize) + 'a) -> Contender<'a> {
    let mut counts = 0..;
    let round = move || {
        let began = Instant::now();
        counts.by_ref().take(OPERATIONS).for_each(&mut operation);
        began.elapsed().as_nanos() as f64 / OPERATIONS as f64
    };
    (name, Box::new(round))
}

pub fn run(fixture: &Fixture) {
    let Fixture { snapshot, codes, .. } = fixture;
    let request = request_for(&codes[0]);
    let with_httparse = |_| {
        let mut fields = [std::mem::MaybeUninit::uninit(); 32];
        let parsed = httparse::Request::new(&mut []).parse_with_uninit_headers(black_box(&request), &mut fields);
        assert_eq!(parsed, Ok(httparse::Status::Complete(request.len())));
    };
    let with_carom = |_| assert_eq!(bench::parse(black_box(&request)), Some(request.len()));
    compare(
        "Parse a browser's request",
        ROUNDS,
        vec![
            timed("Carom, which also picks out and checks its fields", with_carom),
            timed("httparse, which only splits them", with_httparse),
        ],
    );

    let keys: Vec<_> = codes.iter().map(|code| key_of(code)).collect();
    let map: HashMap<&[u8], String> =
        keys.iter().zip(codes).map(|(key, code)| (key.as_key().as_bytes(), target_of(code))).collect();
    let keys = &keys;
    let from_snapshot = |links: usize| {
        let mut target = Vec::with_capacity(256);
        move |count: usize| {
            target.clear();
            snapshot.get(keys[count % links].as_key()).expect("a link").write_target(black_box(&mut target));
        }
    };
    let mut target = Vec::with_capacity(256);
    let from_map = |count: usize| {
        target.clear();
        // The keys are shuffled, because in the order of insertion the map's strings lie side by side in memory.
        black_box(&mut target).extend_from_slice(map[keys[count * 7919 % keys.len()].as_key().as_bytes()].as_bytes());
    };
    let scattered = {
        let mut look_up = from_snapshot(keys.len());
        move |count: usize| look_up(count * 7919 + 1)
    };
    let contenders = vec![
        timed("snapshot, any of 1M", scattered),
        timed("`std` `HashMap`, any of 1M", from_map),
        timed("snapshot, 1,000 hot links", from_snapshot(HOT_LINKS)),
    ];
    compare("Look up and copy a target", ROUNDS, contenders);

    let decide = |name, paths: Vec<String>, status| {
        let mut rig = Rig::new(snapshot.clone());
        timed(name, move |count| assert_eq!(rig.decide(paths[count % HOT_LINKS].as_bytes()), Some(status)))
    };
    let paths = |suffix: &str| codes[..HOT_LINKS].iter().map(|code| format!("{code}{suffix}")).collect();
    let contenders = vec![
        decide("a hit", paths(""), 302),
        decide("a hit after a full stop", paths("."), 302),
        decide("a miss", paths("x"), 404),
    ];
    compare("Decide, on hot links", ROUNDS, contenders);

    let requests: Vec<_> = codes[..HOT_LINKS].iter().map(|code| request_for(code)).collect();
    let (rig, mut output) = (std::cell::RefCell::new(Rig::new(snapshot.clone())), Vec::new());
    let answer = |count: usize| {
        output.clear();
        rig.borrow_mut().advance(&requests[count % HOT_LINKS], &mut output);
        assert!(output.starts_with(b"HTTP/1.1 302"));
    };
    let ship = || {
        let began = Instant::now();
        assert_eq!(rig.borrow_mut().ship(), OPERATIONS);
        began.elapsed().as_nanos() as f64 / OPERATIONS as f64
    };
    let contenders = vec![
        timed("on the core: parse, decide, ring, encode", answer),
        ("in the shipper: hash, batch, encode", Box::new(ship)),
    ];
    compare("A whole hit, on hot links", ROUNDS, contenders);
}
