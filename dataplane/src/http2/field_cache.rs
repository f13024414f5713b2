//! Decodes requests' fields, and caches the checked form of each that a client sends as an index into HPACK's tables.
//!
//! After its first request, a browser sends most fields as one such byte. Those need not be decoded or checked again.

use std::ops::Range;

use super::hpack::{FieldDecoder, Step};
use crate::exchange::{CheckedField, Fields, Role};
use crate::policy::Policy;

/// The first bytes of the representations (RFC 7541, section 6). An index from 127 on takes further bytes.
const INDEXED: Range<u8> = 0x80..0xff;
const RESIZES_TABLE: Range<u8> = 0x20..0x40;
const CHANGES_TABLE: Range<u8> = 0x20..0x80;

#[derive(Default)]
pub struct RequestDecoder {
    decoder: FieldDecoder,
    /// The checked fields by their HPACK index, each with the range of its value in `values`. The size of HPACK's
    /// tables bounds them.
    known: Vec<Option<(CheckedField, Range<u16>)>>,
    values: Vec<u8>,
    /// The first byte of the field that is being decoded.
    begun: Option<u8>,
    has_fields: bool,
}

impl RequestDecoder {
    /// Decodes the next part of a header block into `fields`, as [`FieldDecoder::decode`] does.
    #[inline]
    pub fn decode(&mut self, mut part: &[u8], is_last: bool, fields: &mut Fields, policy: &Policy) -> Option<()> {
        loop {
            while let (None, [first, rest @ ..]) = (self.begun, part) {
                if let Some(Some((checked, value))) = self.known.get(usize::from(first ^ INDEXED.start)) {
                    fields.add_checked(*checked, &self.values[value.start.into()..value.end.into()]);
                    (part, self.has_fields) = (rest, true);
                    continue;
                } else if self.has_fields && RESIZES_TABLE.contains(first) {
                    // A resize is allowed only at the start of a block. nghttp2 has not seen the cached fields, and so
                    // would accept it here.
                    return None;
                } else if CHANGES_TABLE.contains(first) {
                    self.known.clear();
                    self.values.clear();
                }
                self.begun = Some(*first);
            }
            let (name, value) = match self.decoder.step(&mut part, is_last)? {
                Step::Field(name, value) => (name, value),
                Step::Partial => return Some(()),
                Step::End => {
                    (self.begun, self.has_fields) = (None, false);
                    return Some(());
                }
            };
            self.has_fields = true;
            let role = Role::of(name, policy);
            let Some(first) = self.begun.take().filter(|first| INDEXED.contains(first)) else {
                fields.add(role, name, value);
                continue;
            };
            let (index, checked, start) =
                (usize::from(first ^ INDEXED.start), CheckedField::new(role, name, value), self.values.len());
            fields.add_checked(checked, value);
            self.values.extend_from_slice(value);
            self.known.resize(self.known.len().max(index + 1), None);
            self.known[index] = Some((checked, start as u16..self.values.len() as u16));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_decoder_that_remembers_nothing_however_blocks_are_cut() {
        let (policy, mut compared) = (Policy::default(), 0);
        for seed in 0..300 {
            let (mut rng, mut ours, mut plain) =
                (fastrand::Rng::with_seed(seed), RequestDecoder::default(), FieldDecoder::default());
            let mut entries = 0;
            for _ in 0..30 {
                let mut block = Vec::new();
                for _ in 0..rng.usize(..8) {
                    // The names are user-agent, referer and :path, of which the first two enter the table.
                    match rng.u8(..100) {
                        0 => block.extend([0x3f, 0xe1, 0x1f]),
                        1..12 => {
                            block.extend([[0x7a, 0x73][rng.usize(..2)], 2, rng.u8(b' '..=b'z'), rng.u8(b'a'..=b'z')]);
                            entries += 1;
                        }
                        12..20 => block.extend([4, 2, b'/', rng.u8(b'a'..=b'z')]),
                        20..50 => block.push(0x80 | rng.u8(1..8)),
                        _ => block.push(0x80 | rng.u8(61..=61 + entries)),
                    }
                }
                let (mut got, mut expected) = (Fields::default(), Fields::default());
                let (start, end) = block.split_at(rng.usize(..=block.len()));
                let outcome = ours
                    .decode(start, false, &mut got, &policy)
                    .and_then(|()| ours.decode(end, true, &mut got, &policy));
                assert_eq!(
                    outcome,
                    plain.decode(&block, true, |name, value| expected.add(Role::of(name, &policy), name, value)),
                    "seed {seed}"
                );
                if outcome.is_none() {
                    break;
                }
                assert!(got == expected, "seed {seed}");
                compared += 1;
            }
        }
        assert!((3000..9000).contains(&compared), "some blocks are broken, and most are not: {compared}");
    }
}
