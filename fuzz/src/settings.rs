//! Fuzzes what an operator gives Carom. The first byte says whether the rest is an engine's address, a blocklist or a logo.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use carom_controlplane::{Blocklist, Form};
use carom_model::brand::Logo;

use crate::files::in_memory;

const FORMS: [Form; 7] =
    [Form::STORE, Form::ETCD, Form::KAFKA, Form::CLICKHOUSE, Form::OBJECTS, Form::LINKS, Form::CACHE];

pub fn check(data: &[u8]) -> bool {
    match data.split_first() {
        Some((b'a', text)) => address(&String::from_utf8_lossy(text)),
        Some((b'b', file)) => blocklist(file),
        Some((b'l', file)) => logo(file),
        _ => false,
    }
}

/// As it is shown, an address has no credentials before its hosts.
fn address(text: &str) -> bool {
    let addresses: Vec<_> = FORMS.iter().filter_map(|form| form.parse(text).ok()).collect();
    for address in &addresses {
        assert!(!address.hosts.is_empty() && address.hosts.iter().all(|host| !host.is_empty() && !host.contains('@')));
        assert!(address.to_string().starts_with(&format!("{}://{}", address.scheme, address.hosts[0])));
    }
    !addresses.is_empty()
}

/// A list without entries lists nothing, whatever else its file has.
fn blocklist(file: &[u8]) -> bool {
    let (_open, path) = in_memory(file);
    let Ok(list) = Blocklist::read(&[path]) else { return false };
    let is_listed = String::from_utf8_lossy(file).split_whitespace().take(50).any(|word| list.lists(word));
    assert!(!(is_listed && list.is_empty()));
    !list.is_empty()
}

fn logo(file: &[u8]) -> bool {
    let Ok(logo) = Logo::decode(&format!("data:image/png;base64,{}", STANDARD.encode(file))) else { return false };
    assert_eq!(logo.pixels.len(), (logo.width * logo.height) as usize);
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut picture = vec![b'l'];
    let mut encoder = png::Encoder::new(&mut picture, 2, 2);
    encoder.set_color(png::ColorType::GrayscaleAlpha);
    encoder.write_header().and_then(|mut writer| writer.write_image_data(&[7; 8])).expect("room");
    let texts = [
        "apostgres://ann:p%40s@a,[::1]:26257/links?sslmode=disable&password=x+y",
        "adynamodb://key:secret@table?region=a&endpoint=http://b:8000",
        "arediss://:secret@host/1",
        "b# hosts\n0.0.0.0 bad.example\n||ads.example^\nhttps://c.example/path?x=1\n*.d.example\n192.0.2.1\n",
    ];
    texts.map(Vec::from).into_iter().chain([picture]).collect()
}
