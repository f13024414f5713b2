//! The first packets of new QUIC clients, from their arrival until they have a connection or a Retry.

use quiche::{ConnectionId, Header, Type};

use super::admission::Action;
use super::connection::Connection;
use super::ids::ID_BYTES;
use super::{Endpoint, Path, Send, transmit};
use crate::clock::Uptime;
use crate::limits::QUIC_WAITING_PACKETS;
use crate::metrics::CoreMetrics;

/// No client sends a larger packet before it has probed the path.
const FIRST_PACKET_BYTES: usize = 1500;

/// How many places of the queue are searched for further packets of the same client.
const SEARCHED_PACKETS: usize = 32;

pub struct QueuedPacket {
    packet: Box<[u8]>,
    path: Path,
    /// If the packet has a good token from a Retry: the id that the client first chose.
    original_id: Option<Vec<u8>>,
}

impl Endpoint {
    /// Queues a packet that may begin a connection. A packet that is smaller than a client's first must be gets no
    /// answer, so the edge cannot be used to amplify traffic.
    pub(super) fn enqueue(
        &mut self,
        packet: &mut [u8],
        path: Path,
        metrics: &CoreMetrics,
        send: Send<'_>,
    ) -> Option<()> {
        let (is_large_enough, header) =
            (packet.len() >= quiche::MIN_CLIENT_INITIAL_LEN, Header::from_slice(packet, ID_BYTES).ok()?);
        if header.ty != Type::VersionNegotiation && !quiche::version_is_supported(header.version) && is_large_enough {
            let size_bytes = quiche::negotiate_version(&header.scid, &header.dcid, &mut self.packets).ok()?;
            send(&transmit(&self.packets[..size_bytes], path, None));
            return None;
        }
        // Early data may belong to a first packet that is still in the queue.
        let may_wait = header.ty == Type::Initial && is_large_enough
            || header.ty == Type::ZeroRTT && !self.accept_queue.is_empty();
        let token = header.token.as_deref().filter(|token| !token.is_empty());
        let original_id = token.and_then(|token| self.ids.redeem(token, &header.dcid, path.peer.ip(), Uptime::read()));
        // A draining process takes no new clients, except those that it has sent a Retry: no other process accepts
        // their tokens.
        if !may_wait || self.draining && original_id.is_none() {
            return None;
        }
        if let Some(original_id) = original_id.map(<[u8]>::to_vec) {
            self.accept_queue.truncate(QUIC_WAITING_PACKETS - 1);
            self.enqueue_at_front(packet, path, Some(original_id));
        } else if self.has_room_for(packet) {
            self.accept_queue.push_back(QueuedPacket { packet: (*packet).into(), path, original_id: None });
        } else if header.ty == Type::Initial {
            self.send_retry(&header, path, metrics, send);
        }
        Some(())
    }

    /// Queues a packet ahead of the others, because its client is already admitted or validated. Returns false if the
    /// queue is full.
    pub(super) fn enqueue_at_front(&mut self, packet: &[u8], path: Path, original_id: Option<Vec<u8>>) -> bool {
        let has_room = self.has_room_for(packet);
        if has_room {
            self.accept_queue.push_front(QueuedPacket { packet: packet.into(), path, original_id });
        }
        has_room
    }

    fn has_room_for(&self, packet: &[u8]) -> bool {
        self.accept_queue.is_empty()
            || self.accept_queue.len() < QUIC_WAITING_PACKETS && packet.len() <= FIRST_PACKET_BYTES
    }

    /// Whether [`admit_next`](Self::admit_next) has something to do.
    pub fn can_admit(&mut self) -> bool {
        let Some(first) = self.accept_queue.front() else { return false };
        first.original_id.is_some()
            || self.slot_for(&first.packet).is_some()
            || self.admission.decide(Uptime::read()) != Action::Wait
    }

    /// Handles the first packet in the queue, and those of the same client that are close behind it.
    pub fn admit_next(&mut self, metrics: &CoreMetrics, send: Send<'_>) -> Option<()> {
        let mut next = self.accept_queue.pop_front()?;
        let slot = self.slot_for(&next.packet).or_else(|| self.accept(&mut next, metrics, send))?;
        loop {
            self.deliver(slot, &mut next.packet, next.path);
            let path = next.path;
            let is_same = |other: &QueuedPacket| other.path == path && self.slot_for(&other.packet) == Some(slot);
            let place = self.accept_queue.iter().take(SEARCHED_PACKETS).position(is_same)?;
            next = self.accept_queue.remove(place)?;
        }
    }

    fn accept(&mut self, waiting: &mut QueuedPacket, metrics: &CoreMetrics, send: Send<'_>) -> Option<usize> {
        let (QueuedPacket { packet, path, original_id }, now) = (waiting, Uptime::read());
        let header = Header::from_slice(packet, ID_BYTES).ok().filter(|header| header.ty == Type::Initial)?;
        if self.connections.len() >= self.limits.connections {
            self.has_refused = true;
            return None;
        } else if original_id.is_none() && self.admission.decide(now) != Action::Accept {
            self.send_retry(&header, *path, metrics, send);
            return None;
        }
        let id = if original_id.is_some() { header.dcid.to_vec() } else { self.ids.generate().to_vec() };
        self.config.set_stateless_reset_token(Some(self.ids.reset_token(&id)));
        let original_id = original_id.as_deref().map(ConnectionId::from_ref);
        let quic =
            quiche::accept(&ConnectionId::from_ref(&id), original_id.as_ref(), path.local, path.peer, &mut self.config)
                .ok()?;
        let ids = vec![id, header.dcid.to_vec()];
        self.by_id.extend(ids.iter().map(|id| (id.clone(), self.connections.vacant_key())));
        if original_id.is_none() {
            self.admission.note_begun();
        }
        metrics.quic_accepted.increment();
        metrics.quic_open.increment();
        Some(self.connections.insert(Box::new(Connection::new(quic, ids, path.peer.ip(), original_id.is_some(), now))))
    }

    fn send_retry(&mut self, header: &Header<'_>, path: Path, metrics: &CoreMetrics, send: Send<'_>) {
        let id = self.ids.generate();
        let token = self.ids.token(&header.dcid, &id, path.peer.ip(), Uptime::read().after(self.limits.request));
        let id = ConnectionId::from_ref(&id);
        if let Ok(size_bytes) =
            quiche::retry(&header.scid, &header.dcid, &id, &token, header.version, &mut self.packets)
        {
            send(&transmit(&self.packets[..size_bytes], path, None));
            metrics.quic_retries.increment();
        }
    }
}
