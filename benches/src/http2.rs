//! Times one HTTP/2 connection in memory, on Carom's engine and on the `h2` crate sending a constant reply.

use std::time::Instant;

use carom_dataplane::bench::Rig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Fixture, compare, target_of};

const REQUESTS: usize = 8000;

/// How many requests a client sends before it waits for the replies.
const STREAMS: usize = 16;

/// Returns the start of the connection, and then each group of requests. Only the first request spells its fields out.
fn conversation(codes: &[String]) -> Vec<Vec<u8>> {
    let lines = include_str!("../../perf/src/browser-fields.txt").lines().filter_map(|line| line.split_once(": "));
    let fields: Vec<_> =
        lines.filter(|(name, value)| !["Host", "Connection"].contains(name) && value.len() < 127).collect();
    let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let request = |(number, code): (usize, &String)| {
        let mut block = [&[0x82, 0x87, 1][..], &literal("s.example"), &[4], &literal(&format!("/{code}"))].concat();
        for (at, (name, value)) in fields.iter().enumerate() {
            let indexing = || [vec![0x40], literal(&name.to_ascii_lowercase()), literal(value)].concat();
            block.extend(if number == 0 { indexing() } else { vec![0x80 | (61 + fields.len() - at) as u8] });
        }
        [&(block.len() as u32).to_be_bytes()[1..], &[1, 5], &(2 * number as u32 + 1).to_be_bytes(), &block].concat()
    };
    let requests: Vec<_> = codes[..1000].iter().cycle().take(REQUESTS).enumerate().map(request).collect();
    let start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
    [start].into_iter().chain(requests.chunks(STREAMS).map(<[Vec<u8>]>::concat)).collect()
}

async fn serve_with_h2(parts: &[Vec<u8>]) {
    let (mut client, server) = tokio::io::duplex(1 << 16);
    let (location, mut replies) =
        (http::HeaderValue::try_from(target_of("1234567")).expect("a target"), vec![0; 1 << 16]);
    client.write_all(&parts[0]).await.expect("room");
    let mut connection = h2::server::handshake(server).await.expect("a preface");
    for part in &parts[1..] {
        client.write_all(part).await.expect("room");
        for _ in 0..STREAMS {
            let (_, mut respond) = connection.accept().await.expect("a request").expect("a good one");
            let reply = http::Response::builder()
                .status(302)
                .header("location", &location)
                .header("cache-control", "private, max-age=60");
            respond.send_response(reply.body(()).expect("a reply"), true).expect("an open stream");
        }
        tokio::select! {
            biased;
            _ = connection.accept() => unreachable!("no further request has been sent"),
            read = client.read(&mut replies) => assert!(read.is_ok_and(|size_bytes| size_bytes > STREAMS)),
        }
    }
}

pub fn run(fixture: &Fixture) {
    let parts = conversation(&fixture.codes);
    let (whole, mut rig, mut output) = (parts.concat(), Rig::new(fixture.snapshot.clone()), Vec::new());
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let per_request = |began: Instant| began.elapsed().as_nanos() as f64 / REQUESTS as f64;
    let ours = move || {
        let began = Instant::now();
        assert_eq!(rig.converse_in_http2(&whole, &mut output) as usize, REQUESTS);
        let nanoseconds = per_request(began);
        assert_eq!(rig.ship(), REQUESTS);
        nanoseconds
    };
    let theirs = || {
        let began = Instant::now();
        runtime.block_on(serve_with_h2(&parts));
        per_request(began)
    };
    compare(
        "An HTTP/2 request, without sockets",
        21,
        vec![
            ("Carom, with the look-up and the click", Box::new(ours)),
            ("the `h2` crate, sending a constant", Box::new(theirs)),
        ],
    );
}
