//! The load generator's HTTP/2 client. Like a browser, it sends its fields once and from then on refers to them by
//! index.

use anyhow::{Context, Result, bail, ensure};
use carom_dataplane::bench::FieldDecoder;

use crate::load::{Script, Visits, WRONG, browser_field_list};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;

pub struct Streams {
    visits: Visits,
    /// The blocks of the first request and of later ones, each before and after `:path`.
    blocks: [[Vec<u8>; 2]; 2],
}

#[derive(Default)]
pub struct Session {
    decoder: FieldDecoder,
    streams: u32,
    owes_ack: bool,
}

impl Streams {
    pub fn new(visits: Visits) -> Self {
        let fields = browser_field_list();
        let indexing = |at: usize| [&[0x40][..], &literal(&fields[at].0), &literal(&fields[at].1)].concat();
        let indexed = |at: usize| vec![0x80 | (61 + fields.len() - at) as u8];
        let around =
            |field: &dyn Fn(usize) -> Vec<u8>| [0..3, 3..fields.len()].map(|part| part.flat_map(field).collect());
        Self { blocks: [around(&indexing), around(&indexed)], visits }
    }
}

fn literal(text: &str) -> Vec<u8> {
    let mut bytes = vec![text.len().min(127) as u8];
    text.len().checked_sub(127).into_iter().for_each(|rest| carom_link::varint::write(&mut bytes, rest as u64));
    [bytes, text.into()].concat()
}

fn write_frame(output: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, parts: &[&[u8]]) {
    let size_bytes: usize = parts.iter().map(|part| part.len()).sum();
    output.extend_from_slice(&(size_bytes as u32).to_be_bytes()[1..]);
    output.extend([kind, flags].into_iter().chain(stream.to_be_bytes()));
    parts.iter().for_each(|part| output.extend_from_slice(part));
}

impl Script for Streams {
    type Session = Session;

    fn request(&mut self, session: &mut Session, output: &mut Vec<u8>) -> usize {
        if session.streams == 0 {
            output.extend_from_slice(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
            write_frame(output, SETTINGS, 0, 0, &[]);
            write_frame(output, WINDOW_UPDATE, 0, 0, &[&(1_u32 << 30).to_be_bytes()]);
        } else if std::mem::take(&mut session.owes_ack) {
            write_frame(output, SETTINGS, 1, 0, &[]);
        }
        let ((link, code), [before, after]) = (self.visits.draw(), &self.blocks[usize::from(session.streams > 0)]);
        write_frame(
            output,
            HEADERS,
            5,
            2 * session.streams + 1,
            &[before, &[4, code.len() as u8 + 1, b'/'], code.as_bytes(), after],
        );
        session.streams += 1;
        link
    }

    fn take_reply(&self, session: &mut Session, asked: &[usize], _: usize, input: &mut &[u8]) -> Result<Option<bool>> {
        while let Some((&[high, middle, low, kind, flags, ref stream @ ..], rest)) = input.split_first_chunk::<9>()
            && let Some((payload, rest)) = rest.split_at_checked(u32::from_be_bytes([0, high, middle, low]) as usize)
        {
            *input = rest;
            match kind {
                HEADERS => {
                    let (mut status, mut location) = (Vec::new(), Vec::new());
                    let keep = |name: &[u8], value: &[u8]| match name {
                        b":status" => status = value.into(),
                        b"location" => location = value.into(),
                        _ => {}
                    };
                    session.decoder.decode(payload, true, keep).context("a block cannot be decoded")?;
                    let link = asked[(u32::from_be_bytes(*stream) / 2) as usize % asked.len()];
                    ensure!(self.visits.is_right(link, &status, &location), "{WRONG}: {}", location.escape_ascii());
                }
                SETTINGS => session.owes_ack |= flags == 0,
                RST_STREAM | GOAWAY => bail!("the server gave up: {}", payload.escape_ascii()),
                _ => {}
            }
            if matches!(kind, HEADERS | DATA) && flags & END_STREAM != 0 {
                return Ok(Some(false));
            }
        }
        Ok(None)
    }
}
