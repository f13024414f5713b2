//! How the edge treats connections, well-behaved or not, on each kind of I/O.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use crate::support::*;

const LINKS: &str = "code,url\na,https://example.com/a\n";

macro_rules! on_each_io {
    ($($check:ident),* $(,)?) => {
        mod on_the_best_io {$(#[test] fn $check() { super::$check("--io auto") })*}
        mod on_epoll {$(#[test] fn $check() { super::$check("--io epoll") })*}
    };
}

on_each_io!(
    requests_may_come_byte_by_byte_or_thousands_at_once,
    a_refusal_reaches_a_client_that_is_still_sending,
    idle_and_slow_clients_are_cut_off,
    a_client_that_does_not_read_is_held_back_and_then_cut_off,
    one_busy_connection_starves_nothing,
    more_connections_than_buffers_each_get_their_own_replies_in_order,
    replies_that_find_no_room_arrive_whole_and_in_order,
    at_the_connection_limit_newcomers_wait_and_idle_ones_make_room,
    running_out_of_descriptors_causes_no_spinning,
);

#[test]
fn io_uring_is_used_where_the_kernel_allows_it() {
    let log = Carom::standalone(LINKS, "").log();
    if is_possible(!log.contains("io_uring is refused"), "this kernel refuses io_uring, so only epoll is tested") {
        assert!(log.contains("on io_uring") || log.contains("on plain io_uring"), "{log}");
    }
}

#[test]
fn without_io_uring_the_edge_falls_back_to_epoll_or_says_why_it_cannot() {
    let refused = |io: &str| {
        let mut edge = Carom::new_edge(&format!("--snapshot links.snapshot --io {io}"));
        build_snapshot(&edge.path("links.snapshot"), LINKS);
        let refuse = "strace -f -qq -o /dev/null -e trace=io_uring_setup -e inject=io_uring_setup:error=EPERM";
        edge.words.splice(..0, refuse.split(' ').map(String::from));
        edge
    };
    let edge = refused("auto").started();
    assert!(edge.log().contains("on epoll, as io_uring is refused") && edge.status_of("a") == 302);
    Output::of(&mut refused("uring").command()).expect(1).says("--io epoll");
}

fn requests_may_come_byte_by_byte_or_thousands_at_once(io: &str) {
    let edge = Carom::standalone(LINKS, io);
    let mut client = Client::connect(edge.address());
    for byte in get("/a").bytes() {
        client.send([byte]);
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(client.reply().location(), "https://example.com/a");

    let mut writer = client.stream().try_clone().unwrap();
    let largest = format!(
        "POST /a HTTP/1.1\r\nHost: h\r\nA: {}\r\nContent-Length: 8192\r\n\r\n{}",
        "x".repeat(16_300),
        "x".repeat(8192)
    );
    let pipeline = (get("/a") + &get("/b")).repeat(3000) + &largest + "GET /a HTTP/1.0\r\n\r\n";
    std::thread::spawn(move || writer.write_all(pipeline.as_bytes()).unwrap());
    assert!((0..3000).all(|_| (client.reply().status, client.reply().status) == (302, 404)));
    assert_eq!((client.reply().status, client.reply().status, client.is_closed()), (405, 302, true));
}

fn a_refusal_reaches_a_client_that_is_still_sending(io: &str) {
    let edge = Carom::standalone(LINKS, io);
    for (start, status) in [
        ("GET /a HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        ("GET /a HTTP/1.1\r\nA: ", 431),
    ] {
        let mut client = Client::connect(edge.address());
        let reply = client.send(start.to_owned() + &"x".repeat(500_000)).reply();
        assert_eq!((reply.status, reply.header("connection"), client.is_closed()), (status, Some("close"), true));
    }
}

fn idle_and_slow_clients_are_cut_off(io: &str) {
    let edge = Carom::standalone(LINKS, &format!("{io} --idle-timeout 1s --request-timeout 1s"));
    let [mut silent, mut idle, mut slow] = [(); 3].map(|()| Client::connect(edge.address()));
    assert_eq!(idle.get("/a").status, 302);
    let mut dribble = slow.send("GET /a HTTP/1.1\r\nA: ").stream().try_clone().unwrap();
    std::thread::spawn(move || {
        (0..4000).try_for_each(|_| dribble.write_all(b"x").map(|()| std::thread::sleep(Duration::from_millis(50))))
    });
    assert_eq!(slow.reply().status, 408);
    assert!(silent.is_closed() && idle.is_closed());
    eventually("all are counted", || {
        edge.metric("connections_timed_out_total") == 3.0 && edge.metric("connections_open") == 0.0
    });
}

fn a_client_that_does_not_read_is_held_back_and_then_cut_off(io: &str) {
    let edge = Carom::standalone(
        &format!("{LINKS}big,https://example.com/{}\n", "x".repeat(30_000)),
        &format!("{io} --request-timeout 3s"),
    );
    let before_kib = edge.memory_kib("RssAnon");
    let client = Client::connect(edge.address());
    client.stream().set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    // The replies to one of these would take 30 MB.
    let requests = get("/big").repeat(1000);
    let stalled = (0..2000).find_map(|_| client.stream().write_all(requests.as_bytes()).err());
    assert!(stalled.is_some(), "the edge stopped reading");
    assert!(edge.memory_kib("RssAnon") < before_kib + 4096);
    assert_eq!(edge.status_of("a"), 302);
    eventually("it is cut off", || {
        edge.metric("connections_timed_out_total") == 1.0 && edge.metric("connections_open") == 0.0
    });
}

fn one_busy_connection_starves_nothing(io: &str) {
    let edge = Carom::standalone(LINKS, &format!("{io} --idle-timeout 2s"));
    let busy = Client::connect(edge.address());
    let (reader, mut writer) = (busy.stream().try_clone().unwrap(), busy.stream().try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut reader.take(1 << 32), &mut std::io::sink()));
    let flood = std::thread::spawn(move || {
        let requests = get("/a").repeat(20_000);
        (0..1000).try_for_each(|_| writer.write_all(requests.as_bytes()))
    });
    eventually("the flood has begun", || edge.metric("requests_total{status=\"302\"}") > 5000.0);
    let mut other = Client::connect(edge.address());
    assert!((0..5).all(|_| other.get("/a").status == 302), "accepts and other connections get their turn");
    assert!(other.is_closed(), "and so do timeouts");
    assert!(!flood.is_finished());
}

fn more_connections_than_buffers_each_get_their_own_replies_in_order(io: &str) {
    let links: String = (0..1200).map(|n| format!("{n},https://example.com/{n}\n")).collect();
    let edge = Carom::standalone(&format!("code,url\n{links}"), io);
    let mut clients: Vec<_> = (0..400).map(|_| Client::connect(edge.address())).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.get("/0").status, 302));
    for round in 0..3 {
        edge.freeze();
        for (n, client) in clients.iter_mut().enumerate() {
            let requests = [0, 1, 2].map(|place| get(&format!("/{}", 3 * n + place))).concat();
            client.send(&requests[..requests.len() - n % 2]);
            if round == 2 && n % 2 == 0 {
                client.stream().shutdown(std::net::Shutdown::Write).unwrap();
            }
        }
        edge.thaw();
        for (n, client) in clients.iter_mut().enumerate() {
            for place in 0..3 {
                if place == 2 && n % 2 == 1 {
                    client.send("\n");
                }
                assert_eq!(client.reply().location(), format!("https://example.com/{}", 3 * n + place));
            }
        }
    }
    eventually("those that have closed are gone", || edge.metric("connections_open") == 200.0);
}

fn replies_that_find_no_room_arrive_whole_and_in_order(io: &str) {
    let target = |n: usize| format!("https://example.com/{}", n.to_string().repeat(30_000));
    let edge = Carom::standalone(&format!("code,url\n0,{}\n1,{}\n", target(0), target(1)), io);
    let mut client = Client::connect(edge.address());
    client.stream().set_nodelay(true).unwrap();
    for n in 0..300 {
        client.send(get(&format!("/{}", n % 2)));
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!((0..300).all(|n| client.reply().location() == target(n % 2)));
    assert_eq!(client.get("/1").location(), target(1));
}

#[test]
fn an_idle_connection_takes_less_than_a_kibibyte() {
    let edge = Carom::standalone(LINKS, "");
    let idle = |count: usize| {
        let mut clients: Vec<_> = (0..count).map(|_| Client::connect(edge.address())).collect();
        for client in &mut clients {
            // In two parts, so that it moves from the multishot loop to a task and back.
            client.send("GET /a HTTP/1.1\r\n").stream().set_nodelay(true).unwrap();
            assert_eq!(client.send("Host: h\r\n\r\n").reply().status, 302);
        }
        (clients, edge.memory_kib("RssAnon"))
    };
    if is_possible(edge.log().contains("deferred task work\n"), "this kernel has no multishot receives") {
        let ((_first, before_kib), (_more, after_kib)) = (idle(300), idle(500));
        assert!(after_kib < before_kib + 500, "{before_kib} KiB, and then {after_kib}");
    }
}

fn at_the_connection_limit_newcomers_wait_and_idle_ones_make_room(io: &str) {
    let edge = Carom::standalone(LINKS, &format!("{io} --max-connections 2 --request-timeout 60s"));
    let [mut first, _second, mut third] = [(); 3].map(|()| Client::connect(edge.address()));
    third.send(get("/a"));
    eventually("the edge is full", || edge.metric("accept_pauses_total") >= 2.0);
    third.stream().set_nonblocking(true).unwrap();
    assert_eq!((third.try_reply().unwrap_err().kind(), edge.metric("connections_open")), (ErrorKind::WouldBlock, 2.0));
    third.stream().set_nonblocking(false).unwrap();
    assert_eq!((first.get("/a").status, third.reply().status, first.is_closed()), (302, 302, true));
}

fn running_out_of_descriptors_causes_no_spinning(io: &str) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let edge = Carom::standalone(LINKS, &format!("{io} --request-timeout 60s"));
    let open = std::fs::read_dir(format!("/proc/{}/fd", edge.pid())).unwrap().count() as u64;
    let limit = Rlimit { current: Some(open + 5), maximum: Some(open + 5) };
    prlimit(Pid::from_raw(edge.pid() as i32), Resource::Nofile, limit).unwrap();
    let mut clients: Vec<_> = (0..30).map(|_| Client::connect(edge.address())).collect();
    std::thread::sleep(Duration::from_secs(1));
    let mut last = clients.pop().unwrap();
    drop(clients);
    assert_eq!(last.get("/a").status, 302);
    assert!(
        (1.0..200.0).contains(&edge.metric("accept_pauses_total")),
        "a spinning loop would fail thousands of times"
    );
}
