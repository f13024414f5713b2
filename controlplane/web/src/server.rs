//! Serves a router on one listener, with time limits, a connection limit, optional TLS and a graceful stop.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::HeaderValue;
use carom_model::limits::{CONNECTIONS, REQUEST_TIMEOUT};
use futures_util::stream::{self, Stream, StreamExt};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::ops::{self, Monitored};

/// When the server stops, a connection gets this long to send a request that is already on its way.
const CLOSING_GRACE: Duration = Duration::from_millis(300);

/// The server sets this on each request to the address that its connection is from, whatever the client has sent.
pub const PEER_HEADER: &str = "carom-peer";

/// The server sets this on each request that has come over TLS.
pub const SECURE_HEADER: &str = "carom-secure";

pub type Tls = Arc<rustls::ServerConfig>;

/// A connection that another part of the process has accepted, and the bytes that it has read from it.
pub type HandedOver = (std::net::TcpStream, Vec<u8>);

/// A listener that is being served.
pub struct HttpServer {
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl HttpServer {
    /// Serves only health, readiness and metrics.
    pub fn operations(listener: std::net::TcpListener, monitored: Vec<Arc<dyn Monitored>>) -> io::Result<Self> {
        serve_listener(listener, None, ops::router(monitored).into())
    }

    fn serve_all(
        connections: impl Stream<Item = (TcpStream, Vec<u8>)> + Send + 'static,
        tls: Option<Tls>,
        router: Router,
    ) -> Self {
        let server = Self { stop: CancellationToken::new(), tasks: TaskTracker::new() };
        let (stop, tasks) = (server.stop.clone(), server.tasks.clone());
        let accept = async move {
            let (places, mut connections) = (Arc::new(Semaphore::new(CONNECTIONS)), std::pin::pin!(connections));
            while let Ok(place) = places.clone().acquire_owned().await
                && let Some((stream, read)) = connections.next().await
            {
                let serving = serve(stream, read, tls.clone(), router.clone(), stop.clone());
                tasks.spawn(async move { (serving.await, drop(place)) });
            }
        };
        server.tasks.spawn(server.stop.clone().run_until_cancelled_owned(accept));
        server
    }

    /// Closes this process's copy of the listener, and tells each client to close after its next reply.
    pub fn stop_accepting(&self) {
        self.stop.cancel();
    }

    /// Gives the requests under way `patience` to finish.
    pub async fn finish(&self, patience: Duration) {
        self.tasks.close();
        let _ = timeout(patience, self.tasks.wait()).await;
    }
}

pub fn serve_listener(listener: std::net::TcpListener, tls: Option<Tls>, router: Router) -> io::Result<HttpServer> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let connections = stream::unfold(listener, async |listener| {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => return Some(((stream, Vec::new()), listener)),
                // The process is out of file descriptors, as a rule. Without a pause this would spin.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    });
    Ok(HttpServer::serve_all(connections, tls, router))
}

/// Serves connections that another part of the process has accepted.
pub fn serve_handed_over(mut handed: mpsc::Receiver<HandedOver>, tls: Tls, router: Router) -> HttpServer {
    let adopt = async |(stream, read): HandedOver| {
        Some((stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)).ok()?, read))
    };
    let connections = stream::poll_fn(move |context| handed.poll_recv(context)).filter_map(adopt);
    HttpServer::serve_all(connections, Some(tls), router)
}

async fn serve(stream: TcpStream, read: Vec<u8>, tls: Option<Tls>, router: Router, stop: CancellationToken) {
    let Some(peer) = stream.peer_addr().ok().and_then(|peer| HeaderValue::try_from(peer.ip().to_string()).ok()) else {
        return;
    };
    let _ = stream.set_nodelay(true);
    // The kernel ends a connection whose peer has stopped reading.
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(REQUEST_TIMEOUT));
    match tls {
        None => serve_http(stream, peer, false, router, stop).await,
        Some(tls) => {
            let (input, output) = stream.into_split();
            let stream = tokio::io::join(io::Cursor::new(read).chain(input), output);
            if let Ok(Ok(stream)) = timeout(REQUEST_TIMEOUT, TlsAcceptor::from(tls).accept(stream)).await {
                serve_http(stream, peer, true, router, stop).await;
            }
        }
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: HeaderValue,
    is_secure: bool,
    router: Router,
    stop: CancellationToken,
) {
    let (router, stopping) = (TowerToHyperService::new(router), stop.clone());
    // A client that is told to close never meets a connection that was closed under its next request.
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.headers_mut().insert(PEER_HEADER, peer.clone());
        if is_secure {
            request.headers_mut().insert(SECURE_HEADER, HeaderValue::from_static("1"));
        }
        let (answering, stopping) = (router.call(request), stopping.clone());
        async move {
            let Ok(mut response) = answering.await;
            if stopping.is_cancelled() {
                response.headers_mut().insert("connection", HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(64 * 1024)
        .title_case_headers(true);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = async { stop.cancelled().await; sleep(CLOSING_GRACE).await } => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
