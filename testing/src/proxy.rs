//! A proxy in front of MinIO, for what AWS does and MinIO does not: it fails requests, and hides missing objects.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub enum Fault {
    /// Drops the connection.
    Close,
    /// Answers with this status and error code, in the form that S3's reference gives.
    S3Error(u16, &'static str),
}

pub struct FaultyProxy {
    port: u16,
    faults: Arc<AtomicUsize>,
}

impl FaultyProxy {
    /// `choose` sees the bytes of each read, in both directions. They are passed on unless it gives a fault.
    pub fn start(upstream: u16, choose: impl Fn(&[u8]) -> Option<Fault> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), faults: Arc::default() };
        let faults = proxy.faults.clone();
        let choose = Arc::new(move |bytes: &[u8]| choose(bytes).inspect(|_| _ = faults.fetch_add(1, SeqCst)));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", upstream)) else { continue };
                let choose = choose.clone();
                std::thread::spawn(move || {
                    std::thread::scope(|scope| {
                        scope.spawn(|| pass_on(&client, &server, &client, &*choose));
                        pass_on(&server, &client, &client, &*choose);
                    });
                });
            }
        });
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many it has caused.
    pub fn faults(&self) -> usize {
        self.faults.load(SeqCst)
    }
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream, mut client: &TcpStream, choose: &dyn Fn(&[u8]) -> Option<Fault>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        match choose(&buffer[..size]) {
            None if to.write_all(&buffer[..size]).is_ok() => {}
            None | Some(Fault::Close) => break,
            Some(Fault::S3Error(status, code)) => {
                let body = format!("<Error><Code>{code}</Code></Error>");
                let head = format!("HTTP/1.1 {status} Error\r\nConnection: close\r\nContent-Length: {}", body.len());
                let _ = client.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
                // A client reads the answer only once it has sent its whole request.
                let _ = std::io::copy(&mut from, &mut std::io::sink());
                break;
            }
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
