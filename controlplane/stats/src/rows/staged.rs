//! The form in which rows wait for their file. It is quick to write, and consists of varints.
//!
//! It has the number of texts, each text behind its length, and then the rows. A row's id, time and owner are given as
//! their differences in bits from those of the row before.

use carom_engines::Result;
use carom_link::varint;
use carom_model::click::ClickId;

use super::{Gone, Row, Rows, Segment, Text};
use crate::question::OwnerId;
use crate::rollup::damaged;

/// What an engine needs to know to give new clicks their rows.
#[derive(Clone, Copy)]
pub struct Staging {
    keeps_rows: bool,
    /// It rises with the time of this process's start, so that no id is given twice after a restore.
    least_id: ClickId,
}

/// What a commit writes for its rows.
pub struct Staged {
    pub segment: Option<(Segment, Vec<u8>)>,
    pub head: ClickId,
    pub gone: Gone,
}

impl Staging {
    pub fn new(keeps_rows: bool, started_ms: i64) -> Self {
        Self { keeps_rows, least_id: ClickId(started_ms.cast_unsigned() << 20) }
    }

    pub fn first_id(self, head: ClickId) -> ClickId {
        self.least_id.max(ClickId(head.0 + 1))
    }

    pub fn stage(self, all: &Rows, now_ms: i64) -> Staged {
        let head = all.rows.last().map(|last| last.id).unwrap_or_default();
        let dropped = if self.keeps_rows { None } else { Segment::describing(all, false, now_ms) };
        let segment = if self.keeps_rows { encode(all, now_ms) } else { None };
        Staged { segment, head, gone: dropped.iter().fold(Gone::default(), Gone::with) }
    }
}

/// `None` if there are no rows.
fn encode(all: &Rows, now_ms: i64) -> Option<(Segment, Vec<u8>)> {
    let segment = Segment::describing(all, false, now_ms)?;
    let (mut out, mut last) = (Vec::with_capacity(all.bytes.len() + 32 * all.rows.len()), &Row::default());
    varint::write(&mut out, all.text_count() as u64 - 1);
    (1..all.text_count() as u32).for_each(|position| varint::write_bytes(&mut out, all.text_at(position)));
    for row in &all.rows {
        let differences = [row.id.0 ^ last.id.0, (row.time_ms ^ last.time_ms) as u64, row.owner.0 ^ last.owner.0];
        differences.into_iter().for_each(|number| varint::write(&mut out, number));
        [row.domain, row.destination.into()]
            .iter()
            .chain(&row.texts)
            .for_each(|&number| varint::write(&mut out, number.into()));
        let flags = u8::from(row.ignore_case) | u8::from(row.is_bot) << 1 | u8::from(row.is_qr) << 2;
        out.extend_from_slice(&[flags, row.device, row.browser, row.system]);
        out.extend_from_slice(&row.visitor.to_le_bytes());
        last = row;
    }
    Some((Segment { size_bytes: out.len() as u64, ..segment }, out))
}

pub fn read(bytes: &[u8]) -> Result<Rows> {
    decode(bytes).ok_or_else(damaged)
}

fn decode(mut bytes: &[u8]) -> Option<Rows> {
    let (mut all, mut row) = (Rows::default(), Row::default());
    for _ in 0..varint::read(&mut bytes)? {
        all.add_text(varint::read_bytes(&mut bytes)?);
    }
    while !bytes.is_empty() {
        let mut next = || varint::read(&mut bytes);
        (row.id, row.time_ms) = (ClickId(row.id.0 ^ next()?), row.time_ms ^ next()? as i64);
        (row.owner, row.domain, row.destination) = (OwnerId(row.owner.0 ^ next()?), next()? as u32, next()? as u16);
        for text in 0..Text::COUNT {
            row.texts[text] = next().filter(|&position| position < all.text_count() as u64)? as u32;
        }
        let (&[flags, device, browser, system, visitor @ ..], rest) = bytes.split_first_chunk::<8>()?;
        (row.ignore_case, row.is_bot, row.is_qr) = (flags & 1 != 0, flags & 2 != 0, flags & 4 != 0);
        (row.device, row.browser, row.system, row.visitor) = (device, browser, system, u32::from_le_bytes(visitor));
        all.rows.push(row);
        bytes = rest;
    }
    Some(all)
}
