//! Header compression (RFC 7541). nghttp2 decodes requests. Replies are encoded as literals only, so encoding needs no
//! state.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use libnghttp2_sys as ffi;

/// The decoding side of one connection, with a dynamic table of at most 4 KiB.
pub struct FieldDecoder(NonNull<ffi::nghttp2_hd_inflater>);

// SAFETY: an inflater is plain memory that nothing else refers to.
unsafe impl Send for FieldDecoder {}

impl Default for FieldDecoder {
    fn default() -> Self {
        let mut inflater = ptr::null_mut();
        // SAFETY: the pointer is valid for one write. On failure it is left null.
        unsafe { ffi::nghttp2_hd_inflate_new(&raw mut inflater) };
        Self(NonNull::new(inflater).expect("there is memory for a decoder"))
    }
}

pub enum Step<'a> {
    Field(&'a [u8], &'a [u8]),
    /// The part is used up, and the block goes on in the next.
    Partial,
    End,
}

impl FieldDecoder {
    /// Decodes the next part of a header block. Returns `None` if the block is broken, and the connection must then
    /// end.
    pub fn decode(&mut self, mut part: &[u8], is_last: bool, mut field: impl FnMut(&[u8], &[u8])) -> Option<()> {
        while let Step::Field(name, value) = self.step(&mut part, is_last)? {
            field(name, value);
        }
        Some(())
    }

    /// Takes one field off `part`.
    #[inline]
    pub(super) fn step(&mut self, part: &mut &[u8], is_last: bool) -> Option<Step<'_>> {
        let mut pair =
            ffi::nghttp2_nv { name: ptr::null_mut(), value: ptr::null_mut(), namelen: 0, valuelen: 0, flags: 0 };
        let mut flags = 0;
        // SAFETY: the inflater is alive and ours alone, `part` is valid for its length, and the outputs for a write.
        let read = unsafe {
            ffi::nghttp2_hd_inflate_hd3(
                self.0.as_ptr(),
                &raw mut pair,
                &raw mut flags,
                part.as_ptr(),
                part.len(),
                is_last.into(),
            )
        };
        *part = part.get(usize::try_from(read).ok()?..)?;
        let has = |flag| flags.cast_unsigned() & flag != 0;
        // nghttp2 returns as soon as it has a field, so it never sets both flags.
        Some(if has(ffi::NGHTTP2_HD_INFLATE_EMIT) {
            // SAFETY: with that flag, both point to bytes of these lengths, which stay until the inflater's next call.
            unsafe { Step::Field(bytes(pair.name, pair.namelen), bytes(pair.value, pair.valuelen)) }
        } else if has(ffi::NGHTTP2_HD_INFLATE_FINAL) {
            // SAFETY: as above, and no field is still borrowed.
            unsafe { ffi::nghttp2_hd_inflate_end_headers(self.0.as_ptr()) };
            Step::End
        } else {
            Step::Partial
        })
    }
}

impl Drop for FieldDecoder {
    fn drop(&mut self) {
        // SAFETY: it came from `nghttp2_hd_inflate_new`, and is not used again.
        unsafe { ffi::nghttp2_hd_inflate_del(self.0.as_ptr()) }
    }
}

/// # Safety
///
/// Unless `size_bytes` is zero, `start` must be valid for that many bytes for as long as the result is used.
#[inline]
unsafe fn bytes<'a>(start: *const u8, size_bytes: usize) -> &'a [u8] {
    // SAFETY: the caller promises it.
    if size_bytes == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, size_bytes) } }
}

/// Tells the peer that our dynamic table has no room, which satisfies any limit that it may set.
pub const EMPTY_TABLE: u8 = 0x20;

/// Appends a literal that is not indexed, with its name from the static table if it is there.
#[inline]
pub fn encode(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    let index = match name {
        ":status" => 8,
        "cache-control" => 24,
        "content-length" => 28,
        "content-type" => 31,
        "date" => 33,
        "location" => 46,
        "strict-transport-security" => 56,
        _ => 0,
    };
    integer(out, 4, index);
    if index == 0 {
        integer(out, 7, name.len());
        out.extend_from_slice(name.as_bytes());
    }
    integer(out, 7, value.len());
    out.extend_from_slice(value);
}

#[inline]
fn integer(out: &mut Vec<u8>, prefix_bits: u32, value: usize) {
    let limit = (1 << prefix_bits) - 1;
    out.push(value.min(limit) as u8);
    if value >= limit {
        carom_link::varint::write(out, (value - limit) as u64);
    }
}
