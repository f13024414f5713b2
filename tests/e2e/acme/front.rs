//! Stands in front of Pebble, and adds what its packaged version lacks: renewal information as RFC 9773 describes it, and
//! refusals with `Retry-After`. All else is passed on.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Pebble;
use crate::support::*;

#[derive(Default)]
pub struct Script {
    /// The status and the `Retry-After` with which every order is refused.
    pub refusal: Option<(u16, String)>,
    /// The first certificate's window is past, as before a revocation. Any other's is two months away.
    pub wants_the_first_replaced: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    /// The `replaces` of each new order.
    pub orders: Vec<Option<String>>,
    /// The certificate of each request for renewal information.
    pub asked_about: Vec<String>,
}

pub struct Front {
    pub options: String,
    seen: Arc<Mutex<Seen>>,
}

impl Front {
    pub fn start(pebble: &Pebble, script: Script) -> Self {
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), pebble.folder.path());
        let chain = CertificateDer::pem_file_iter(folder.join("pebble.pem")).unwrap().map(Result::unwrap).collect();
        let key = PrivateKeyDer::from_pem_file(folder.join("pebble.key")).unwrap();
        let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(chain, key).unwrap());
        let options =
            pebble.options.replace(&format!("127.0.0.1:{}", pebble.port), &listener.local_addr().unwrap().to_string());
        let front = Self { options, seen: Arc::default() };
        let (seen, port) = (front.seen.clone(), pebble.port);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
                if let Some(call) = Receiver::read_call(&mut stream) {
                    let reply = answer(&call, port, &script, &mut seen.lock().unwrap());
                    close_with(stream, &reply);
                }
            }
        });
        front
    }

    pub fn seen(&self) -> Seen {
        self.seen.lock().unwrap().clone()
    }
}

fn close_with(mut stream: StreamOwned<ServerConnection, TcpStream>, reply: &str) {
    let _ = stream.write_all(reply.as_bytes());
    stream.conn.send_close_notify();
    let _ = stream.flush();
}

fn answer(call: &Call, pebble_port: u16, script: &Script, seen: &mut Seen) -> String {
    let path = call.head.split(' ').nth(1).unwrap();
    if let Some(certificate) = path.strip_prefix("/renewal-info/") {
        seen.asked_about.push(certificate.into());
        let is_urgent = script.wants_the_first_replaced && seen.asked_about[0] == certificate;
        let start = Timestamp::now() + SignedDuration::from_hours(if is_urgent { -2 } else { 60 * 24 });
        let window = json!({ "start": start, "end": start + SignedDuration::from_hours(1) });
        return reply(200, "Retry-After: 21600\r\n", &json!({ "suggestedWindow": window }).to_string());
    } else if path == "/order-plz" {
        seen.orders.push(payload_of(call)["replaces"].as_str().map(String::from));
        if let Some((status, retry_after)) = &script.refusal {
            let limited = json!({ "type": "urn:ietf:params:acme:error:rateLimited", "status": 429 }).to_string();
            let body = if *status == 429 { &limited[..] } else { "<h1>Down for maintenance</h1>" };
            return reply(*status, &format!("Retry-After: {retry_after}\r\n"), body);
        }
    }
    // Pebble makes its addresses from the Host field, so they lead back here. Over HTTP/1.0 its reply ends with the connection.
    let mut pebble = Tls::new(&[]).connect(([127, 0, 0, 1], pebble_port).into(), "127.0.0.1").unwrap().0;
    let mut passed_on = String::new();
    let _ = pebble.send(call.head.replacen("HTTP/1.1", "HTTP/1.0", 1) + &call.body).0.read_to_string(&mut passed_on);
    if path != "/dir" {
        return passed_on.replacen("\r\n", "\r\nConnection: close\r\n", 1);
    }
    let mut directory: Value = serde_json::from_str(passed_on.split_once("\r\n\r\n").unwrap().1).unwrap();
    directory["renewalInfo"] = format!("https://{}/renewal-info", call.header("host").unwrap()).into();
    reply(200, "", &directory.to_string())
}

fn reply(status: u16, fields: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} Answer\r\nConnection: close\r\n{fields}Content-Length: {}\r\n\r\n{body}", body.len())
}

fn payload_of(call: &Call) -> Value {
    let script =
        "import base64, json, sys; print(base64.urlsafe_b64decode(json.loads(sys.argv[1])['payload'] + '==').decode())";
    serde_json::from_str(&run_tool(&mut tool("python3", &["-c", script, &call.body]))).unwrap()
}

/// A certificate's identifier as section 4.1 of the RFC builds it, by other code than ours.
pub fn identifier_of(der: &Path) -> String {
    let read = |what: &[&str]| {
        let text =
            run_tool(tool("openssl", &["x509", "-inform", "der", "-noout", "-in", der.to_str().unwrap()]).args(what));
        text.trim().rsplit(['=', ' ']).next().unwrap().replace("keyid", "").replace(':', "")
    };
    let script = "import base64, sys
key, serial = bytes.fromhex(sys.argv[1]), int(sys.argv[2], 16)
parts = key, serial.to_bytes(serial.bit_length() // 8 + 1, 'big')
print('.'.join(base64.urlsafe_b64encode(part).decode().rstrip('=') for part in parts), end='')";
    run_tool(&mut tool("python3", &["-c", script, &read(&["-ext", "authorityKeyIdentifier"]), &read(&["-serial"])]))
}
