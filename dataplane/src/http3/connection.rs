//! One QUIC connection: its ids, its packets, and when it has to end.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use quiche::{ConnectionId, PathEvent, RecvInfo};

use super::frames::Code;
use super::ids::Ids;
use super::requests::{Requests, Scratch};
use super::{Limits, PACKET_BYTES, Path, Send, transmit};
use crate::clicks::HeldClicks;
use crate::clock::{Now, Uptime};
use crate::request::Peer;
use crate::responder::Responder;

/// After GOAWAY, a close waits this long for requests that are on their way, and longer for a reply to be acknowledged.
const CLOSING_GRACE: Duration = Duration::from_secs(1);
const ACKNOWLEDGEMENT_GRACE: Duration = Duration::from_secs(4);

pub struct Connection {
    pub quic: quiche::Connection,
    /// All ids under which the endpoint knows this connection.
    pub ids: Vec<Vec<u8>>,
    pub timer: Option<Instant>,
    pub is_dirty: bool,
    /// The client has had a Retry.
    pub is_validated: bool,
    /// `None` until the client may send requests, which with early data is before the handshake is complete.
    requests: Option<Requests>,
    /// The clicks of requests in early data. `None` once the handshake is complete.
    early_clicks: Option<HeldClicks>,
    /// The handshake has taken too long. quiche cannot close such a connection itself once it has sent all that it may
    /// to an unvalidated address.
    is_given_up: bool,
    address: IpAddr,
    opened: Uptime,
}

impl Connection {
    pub fn new(quic: quiche::Connection, ids: Vec<Vec<u8>>, address: IpAddr, is_validated: bool, now: Uptime) -> Self {
        let early_clicks = Some(HeldClicks::default());
        Self {
            quic,
            ids,
            timer: None,
            is_dirty: false,
            is_validated,
            requests: None,
            early_clicks,
            is_given_up: false,
            address,
            opened: now,
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.early_clicks.is_some()
    }

    /// Whether the rest of the client's hello is yet to come, and with it the costly part of the handshake.
    pub fn awaits_hello(&self) -> bool {
        self.quic.peer_transport_params().is_none()
    }

    /// Returns how long the handshake has lasted, if it is unfinished and the client has had no Retry.
    pub fn unvalidated_for(&self, now: Uptime) -> Option<Duration> {
        (self.is_handshaking() && !self.is_validated).then(|| now.since(self.opened))
    }

    pub fn idle_for(&self, now: Uptime) -> Option<Duration> {
        Some(now.since(self.requests.as_ref().filter(|_| !self.is_handshaking())?.idle_since()?))
    }

    pub fn waits_for_control_plane(&self) -> bool {
        self.requests.as_ref().is_some_and(|requests| requests.waits_for_control_plane(self.is_handshaking()))
    }

    /// Whether the connection can be removed. A closed one is not kept to absorb late packets, which get a stateless
    /// reset.
    pub fn is_over(&self) -> bool {
        self.is_given_up || self.quic.is_closed() || self.quic.is_draining()
    }

    /// quiche drops a packet that is damaged, and closes the connection for one that breaks the rules.
    #[inline]
    pub fn receive(&mut self, packet: &mut [u8], path: Path) {
        let _ = self.quic.recv(packet, RecvInfo { from: path.peer, to: path.local });
    }

    /// Returns true the first time that it finds the handshake complete. The clicks of early requests are counted at
    /// that moment.
    #[inline]
    pub fn finish_handshake(&mut self, responder: &mut Responder) -> bool {
        self.early_clicks.take_if(|_| self.quic.is_established()).map(|held| responder.release(held)).is_some()
    }

    /// Keeps the client supplied with ids, since it needs a fresh one to move to another address.
    #[inline]
    pub fn renew_ids(&mut self, ids: &Ids, slot: usize, by_id: &mut HashMap<Vec<u8>, usize>) {
        while let Some(retired) = self.quic.retired_scid_next() {
            // The first id is kept. Otherwise a late packet would get a stateless reset, which some clients obey even
            // for a retired id.
            if retired.as_ref() != self.ids[0] {
                by_id.remove(retired.as_ref());
                self.ids.retain(|id| id != retired.as_ref());
            }
        }
        while !self.is_handshaking() && self.quic.scids_left() > 0 {
            let id = ids.generate();
            if self.quic.new_scid(&ConnectionId::from_ref(&id), ids.reset_token(&id), false).is_err() {
                break;
            }
            by_id.insert(id.into(), slot);
            self.ids.push(id.into());
        }
    }

    /// Answers the requests that have arrived, and returns the number of replies.
    #[inline]
    pub fn serve(&mut self, responder: &mut Responder, scratch: &mut Scratch, now: Now) -> u32 {
        while let Some(event) = self.quic.path_event_next() {
            if let PathEvent::PeerMigrated(_, peer) = event {
                self.address = peer.ip();
            }
        }
        let peer = Peer::new(self.address, true, &responder.policy);
        if self.requests.is_none() && !self.quic.is_established() && !self.quic.is_in_early_data() {
            return 0;
        }
        let requests = self.requests.get_or_insert_with(|| Requests::new(now.uptime));
        let mut serve = |responder: &mut Responder| requests.serve(&mut self.quic, peer, responder, scratch, now);
        match &mut self.early_clicks {
            Some(held) => {
                let replies = responder.serve_early_data(held, serve);
                responder.metrics.quic_early_requests.add(replies.into());
                replies
            }
            None => serve(responder),
        }
    }

    /// Sends the connection's pending packets. Full-sized ones on the same path go to the kernel in one call (GSO), and
    /// one shorter packet may end such a run.
    #[inline]
    pub fn flush(&mut self, buffer: &mut [u8], send: Send<'_>) {
        let segment_bytes = self.quic.max_send_udp_payload_size().min(PACKET_BYTES);
        let mut emit = |packets: &[u8], path| {
            send(&transmit(packets, path, (packets.len() > segment_bytes).then_some(segment_bytes)))
        };
        let (mut filled_bytes, mut last_path) = (0, None);
        while let Ok((size_bytes, info)) = self.quic.send(&mut buffer[filled_bytes..filled_bytes + segment_bytes]) {
            let path = Path { peer: info.to, local: info.from };
            if let Some(other) = last_path.replace(path).filter(|&other| other != path && filled_bytes > 0) {
                emit(&buffer[..filled_bytes], other);
                buffer.copy_within(filled_bytes..filled_bytes + size_bytes, 0);
                filled_bytes = 0;
            }
            filled_bytes += size_bytes;
            if size_bytes < segment_bytes || filled_bytes + segment_bytes > buffer.len() {
                emit(&buffer[..std::mem::take(&mut filled_bytes)], path);
            }
        }
        last_path.filter(|_| filled_bytes > 0).into_iter().for_each(|path| emit(&buffer[..filled_bytes], path));
    }

    /// Applies the timeouts and a drain, and returns true if there is then something to send. The client may keep the
    /// connection waiting for `client_timeout`.
    pub fn sweep(&mut self, now: Uptime, limits: Limits, client_timeout: Duration, draining: bool) -> bool {
        let Some(requests) = self.requests.as_mut().filter(|_| self.early_clicks.is_none()) else {
            self.is_given_up = now.since(self.opened) >= client_timeout;
            if self.is_given_up {
                self.close(Code::NoError);
            }
            return self.is_given_up;
        };
        let is_late = |since: Option<Uptime>, limit| since.is_some_and(|since| now.since(since) >= limit);
        // Any packet restarts QUIC's own idle timer, but only a request restarts this one.
        let idle_limit = match requests.goaway_sent_at() {
            None => limits.idle,
            Some(_) if requests.has_replies_in_flight(&mut self.quic) => ACKNOWLEDGEMENT_GRACE,
            Some(_) => CLOSING_GRACE,
        };
        if is_late(requests.waiting_for_client_since(), client_timeout)
            || is_late(requests.goaway_sent_at(), limits.request)
        {
            self.close(Code::ExcessiveLoad);
        } else if is_late(requests.idle_since(), idle_limit) {
            self.close(Code::NoError);
        } else if draining && requests.goaway_sent_at().is_none() {
            requests.send_goaway(now);
        } else {
            return false;
        }
        true
    }

    fn close(&mut self, code: Code) {
        let _ = self.quic.close(true, code as u64, b"");
    }
}
