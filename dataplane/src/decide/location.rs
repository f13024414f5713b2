//! Appends the visitor's query or path to a link's target. Bytes are kept as they are, except that raw non-ASCII ones
//! are percent-encoded.

use std::borrow::Cow;
use std::collections::BTreeSet;

use carom_wire::PATH_PLACEHOLDER;
use memchr::{memchr, memchr2, memmem};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

/// Appends `query` to the target's own, before any fragment. With `replaces`, the target loses its parameters of those names.
pub fn forward_query(location: &mut Vec<u8>, query: &[u8], replaces: bool) {
    if replaces {
        remove_parameters(location, query);
    }
    let end = memchr(b'#', location).unwrap_or(location.len());
    let separator: &[u8] = match memchr(b'?', &location[..end]) {
        None => b"?",
        Some(mark) if mark == end - 1 || location[end - 1] == b'&' => b"",
        Some(_) => b"&",
    };
    insert(location, end, separator, query);
}

#[cold]
fn remove_parameters(location: &mut Vec<u8>, query: &[u8]) {
    fn name(pair: &[u8]) -> Cow<'_, [u8]> {
        percent_decode(&pair[..memchr(b'=', pair).unwrap_or(pair.len())]).into()
    }
    let end = memchr(b'#', location).unwrap_or(location.len());
    let Some(start) = memchr(b'?', &location[..end]).map(|mark| mark + 1) else { return };
    let given: BTreeSet<_> = query.split(|&byte| byte == b'&').map(name).collect();
    let own = location[start..end].split(|&byte| byte == b'&');
    let kept = own.filter(|pair| !given.contains(&name(pair)[..])).collect::<Vec<_>>().join(&b'&');
    location.splice(start..end, kept);
}

/// Appends `rest`, which begins with a slash, to the target's path.
pub fn append_path(location: &mut Vec<u8>, rest: &[u8]) {
    let end = memchr2(b'?', b'#', location).unwrap_or(location.len());
    let rest = if location[..end].ends_with(b"/") { &rest[1..] } else { rest };
    insert(location, end, b"", rest);
}

/// Puts the visitor's path in the place of [`PATH_PLACEHOLDER`]. In a query it stays one value.
pub fn fill_in_path(location: &mut Vec<u8>, path: &[u8]) {
    const IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'?').add(b'\\');
    const IN_QUERY: &AsciiSet = &IN_PATH.add(b'&').add(b'+').add(b'=').add(b';');
    let Some(at) = memmem::find(location, PATH_PLACEHOLDER.as_bytes()) else { return };
    let escaped = if memchr2(b'?', b'#', &location[..at]).is_some() { IN_QUERY } else { IN_PATH };
    location.splice(at..at + PATH_PLACEHOLDER.len(), percent_encode(path, escaped).flat_map(str::bytes));
}

/// Whether appending `rest` leaves the visitor on the target's host and beneath its path.
///
/// Browsers take `%2e` for a dot and a backslash for a slash; some servers also decode `%2f`, or drop what follows
/// a `;` in a segment, before they resolve dots.
pub fn stays_beneath(rest: &[u8], target: &[u8]) -> bool {
    let (mut dots, mut other, mut in_parameters) = (0, false, false);
    for byte in percent_decode(rest).chain([b'/']) {
        match byte {
            b'/' | b'\\' if dots == 2 && !other => return false,
            b'/' | b'\\' => (dots, other, in_parameters) = (0, false, false),
            b';' => in_parameters = true,
            _ if in_parameters => {}
            b'.' => dots += 1,
            _ => other = true,
        }
    }
    // In an app's address with no host yet, such as `app://`, the visitor's first segment would become the host.
    let base = &target[..memchr2(b'?', b'#', target).unwrap_or(target.len())];
    memmem::find(base, b"://").is_some_and(|at| at + 3 < base.len())
}

fn insert(location: &mut Vec<u8>, at: usize, separator: &[u8], text: &[u8]) {
    let tail_bytes = location.len() - at;
    location.extend_from_slice(separator);
    percent_encode(text, CONTROLS).for_each(|piece| location.extend_from_slice(piece.as_bytes()));
    location[at..].rotate_left(tail_bytes);
}
