//! Runs a real core on a real socket, and counts its allocations.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use carom_link::Behaviour;
use carom_wire::Sequence;

use super::*;
use crate::links::{CacheWriter, Generation};
use crate::settings::Io;
use crate::testing::*;

/// Counts the allocations of one thread.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static WATCHED: AtomicI32 = AtomicI32::new(0);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call is passed on to the system's allocator. Growing a block comes through `alloc`, too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let watched = WATCHED.load(SeqCst);
        if watched != 0 && watched == rustix::thread::gettid().as_raw_pid() {
            ALLOCATIONS.fetch_add(1, SeqCst);
        }
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn thread_named(name: &str) -> i32 {
    let mut threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let thread = threads
        .find(|thread| std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name));
    thread.unwrap().file_name().to_str().unwrap().parse().unwrap()
}

#[test]
fn a_hit_allocates_nothing_from_socket_to_socket() {
    let forwarding = Behaviour { forward_query: true, expires_at: Some(i64::from(u32::MAX)), ..Behaviour::default() };
    let links = serving(
        &[live("Ab3xK9q", "https://example.com/"), with("~café", "https://example.com/#top", forwarding)],
        false,
    );
    let mut cache_writer = CacheWriter::new(1 << 20);
    cache_writer.insert(key("cached").as_key(), &live("cached", "https://example.com/").1);
    let generation =
        Generation::new(links.current.load_full().unwrap().snapshot.clone(), Some(cache_writer.cache.clone()));
    generation.overlay.insert(key("changed").as_key(), Sequence(11), &live("changed", "https://example.com/").1);
    links.publish(Some(Arc::new(generation)));
    let fields = "HTTP/1.1\r\nHost: h\r\nUser-Agent: a browser\r\nReferer: https://news.example/\r\n\r\n";
    let pipeline =
        ["Ab3xK9q", "CAF%C3%89?a=1", "cached", "changed"].map(|path| format!("GET /{path} {fields}")).concat();

    for (index, io) in [(70, Io::Auto), (71, Io::Epoll)] {
        let (metrics, (clicks, mut ring)) = (Arc::<CoreMetrics>::default(), crate::clicks::ring());
        let (notifier, notifications) = Notifier::new().unwrap();
        let (notifier, drain) = (Arc::new(notifier), Arc::<OnceLock<Drain>>::default());
        let listeners = bind(([127, 0, 0, 1], 0).into(), 1, Vec::new()).unwrap();
        let address = listeners[0].local_addr().unwrap();
        let minute = Duration::from_secs(60);
        let setup = CoreSetup {
            responder: Responder::new(links.clone(), Arc::default(), metrics.clone(), Some(clicks)),
            listeners: listeners.into_iter().map(|socket| Listener { socket, secure: None }).collect(),
            #[cfg(feature = "http3")]
            quic: None,
            notifier: notifier.clone(),
            notifications,
            drain: drain.clone(),
            max_connections: 10,
            idle_timeout: minute,
            request_timeout: minute,
        };
        let (thread, _) = spawn(index, io, setup).unwrap();
        let visit = |stream: &mut TcpStream, times: usize| {
            for _ in 0..times {
                notifier.notify();
                stream.write_all(pipeline.as_bytes()).unwrap();
                let mut reply = [0; 4096];
                let size_bytes = stream.read(&mut reply).unwrap();
                assert_eq!(memchr::memmem::find_iter(&reply[..size_bytes], b"HTTP/1.1 302").count(), 4);
            }
        };
        let mut stream = TcpStream::connect(address).unwrap();
        visit(&mut stream, 100);

        ALLOCATIONS.store(0, SeqCst);
        WATCHED.store(thread_named(&format!("carom-core-{index}")), SeqCst);
        visit(&mut stream, 2000);
        assert_eq!(ALLOCATIONS.load(SeqCst), 0, "{io:?}");
        visit(&mut TcpStream::connect(address).unwrap(), 1);
        assert!(ALLOCATIONS.load(SeqCst) > 0, "a new connection allocates, so the counter sees this thread");
        WATCHED.store(0, SeqCst);

        let mut clicks = 0;
        while ring.take(|_| clicks += 1) > 0 {}
        assert_eq!((clicks, metrics.clicks_dropped.get()), (4 * 2101, 0));
        drain.set(Drain { listeners_live_on: false, idle_grace: minute, timeout: Duration::ZERO }).unwrap();
        notifier.notify();
        thread.join().unwrap();
    }
}
