//! The same engine behind real sockets, on monoio and on glommio. The measure is the server thread's CPU time.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::mpsc;

use carom_dataplane::bench::Rig;
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::{Contender, Fixture, compare, request_for, target_of};

const ROUNDS: usize = 9;
const CONNECTIONS: usize = 128;
const REQUESTS_PER_CONNECTION: usize = 400;
const BUFFER_BYTES: usize = 16 * 1024;
const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

/// Listens, sends its address, and serves [`CONNECTIONS`] connections until they close.
type Serve = fn(Rc<RefCell<Shipping>>, mpsc::Sender<SocketAddr>);

/// The engine, and the shipper's work done now and then on the same thread.
struct Shipping {
    rig: Rig,
    reads: usize,
}

impl Shipping {
    /// The client writes whole requests, which loopback delivers whole.
    fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) {
        output.clear();
        assert_eq!(self.rig.advance(input, output), input.len());
        self.reads += 1;
        if self.reads.is_multiple_of(512) {
            assert!(self.rig.ship() >= 512);
        }
    }
}

pub fn run(fixture: &Fixture) {
    for (title, depth) in [("Server CPU per request, keep-alive", 1), ("Server CPU per request, pipelined 16 deep", 16)]
    {
        let contender =
            |name, serve: Serve| -> Contender<'_> { (name, Box::new(move || round(fixture, serve, depth))) };
        compare(title, ROUNDS, vec![contender("monoio", on_monoio), contender("glommio", on_glommio)]);
    }
}

fn round(fixture: &Fixture, serve: Serve, depth: usize) -> f64 {
    let ((listening, address), snapshot) = (mpsc::channel(), fixture.snapshot.clone());
    let server = std::thread::spawn(move || {
        pin(0);
        let shipping = Rc::new(RefCell::new(Shipping { rig: Rig::new(snapshot), reads: 0 }));
        let before = thread_cpu_ns();
        serve(shipping, listening);
        thread_cpu_ns() - before
    });
    pin(1);
    let address = address.recv().expect("a server");
    let mut streams: Vec<_> = (0..CONNECTIONS).map(|_| TcpStream::connect(address).expect("a connection")).collect();
    let codes = &fixture.codes[..CONNECTIONS];
    let requests: Vec<_> = codes.iter().map(|code| request_for(code).repeat(depth)).collect();
    let mut reply = vec![0; BUFFER_BYTES];
    for _ in 0..REQUESTS_PER_CONNECTION {
        streams.iter_mut().zip(&requests).for_each(|(stream, request)| stream.write_all(request).expect("a write"));
        for (stream, code) in streams.iter_mut().zip(codes) {
            let read_bytes = stream.read(&mut reply).expect("a read");
            assert_eq!(
                str::from_utf8(&reply[..read_bytes]).map(|text| text.matches(&target_of(code)).count()),
                Ok(depth)
            );
        }
    }
    drop(streams);
    server.join().expect("a clean end") / (CONNECTIONS * REQUESTS_PER_CONNECTION * depth) as f64
}

fn on_monoio(shipping: Rc<RefCell<Shipping>>, listening: mpsc::Sender<SocketAddr>) {
    use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
    let mut ring = io_uring::IoUring::builder();
    ring.setup_single_issuer().setup_defer_taskrun();
    let mut runtime =
        monoio::RuntimeBuilder::<monoio::IoUringDriver>::new().uring_builder(ring).build().expect("io_uring");
    runtime.block_on(async {
        let listener = monoio::net::TcpListener::bind(ANY_PORT).expect("a port");
        listening.send(listener.local_addr().expect("an address")).expect("a client");
        let mut tasks = Vec::new();
        for _ in 0..CONNECTIONS {
            let ((mut stream, _), shipping) = (listener.accept().await.expect("a connection"), shipping.clone());
            tasks.push(monoio::spawn(async move {
                let (mut input, mut output) = (Vec::with_capacity(BUFFER_BYTES), Vec::new());
                while let (Ok(1..), filled) = stream.read(input).await {
                    shipping.borrow_mut().answer(&filled, &mut output);
                    (input, output) = (filled, stream.write_all(output).await.1);
                }
            }));
        }
        for task in tasks {
            task.await;
        }
    });
}

fn on_glommio(shipping: Rc<RefCell<Shipping>>, listening: mpsc::Sender<SocketAddr>) {
    use futures_lite::{AsyncReadExt, AsyncWriteExt};
    glommio::LocalExecutorBuilder::default().make().expect("io_uring").run(async {
        let listener = glommio::net::TcpListener::bind(ANY_PORT).expect("a port");
        listening.send(listener.local_addr().expect("an address")).expect("a client");
        let mut tasks = Vec::new();
        for _ in 0..CONNECTIONS {
            let (mut stream, shipping) = (listener.accept().await.expect("a connection"), shipping.clone());
            tasks.push(glommio::spawn_local(async move {
                let (mut input, mut output) = (vec![0; BUFFER_BYTES], Vec::new());
                while let Ok(read_bytes @ 1..) = stream.read(&mut input).await {
                    shipping.borrow_mut().answer(&input[..read_bytes], &mut output);
                    stream.write_all(&output).await.expect("a write");
                }
            }));
        }
        for task in tasks {
            task.await;
        }
    });
}

fn pin(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).expect("two cores");
}

fn thread_cpu_ns() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}
