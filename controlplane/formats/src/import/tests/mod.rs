//! Every format and spelling, through a dry run.

mod servers;

use std::io::Write;

use carom_model::access::Role;
use carom_model::domains::Domains;
use carom_model::link::Link;
use carom_model::reserved_words::ReservedWords;

use super::*;
use crate::blocklist::Blocklist;
use crate::convert::Converter;
use crate::export::ExportFormat;
use crate::row::{Field, Row};
use crate::testing::{NOW, ann};

/// Returns a line for each link, with those of its `fields` that are set; then one for each reject, or the error.
fn read_with(bytes: impl AsRef<[u8]>, options: &str, fields: &str) -> Vec<String> {
    let (mut file, mut lines) = (tempfile::tempfile().unwrap(), Vec::new());
    file.write_all(bytes.as_ref()).unwrap();
    let options = serde_urlencoded::from_str(&format!("list=1000&{options}")).unwrap();
    let outcome = try_import(&file, &options, TargetRules::default(), NOW, &mut |event| {
        match event {
            ImportEvent::Link { link } => {
                let values =
                    fields.split(' ').map(|name| link[name].to_string().replace('"', "").replace("https://", ""));
                lines.push(
                    values
                        .filter(|value| !["null", "[]", "false", "0"].contains(&value.as_str()))
                        .collect::<Vec<_>>()
                        .join(" "),
                );
            }
            ImportEvent::Reject(reject) => lines.push(format!("{}! {}", reject.line, reject.cause)),
            _ => {}
        }
        Ok(())
    });
    lines.extend(outcome.err().map(|error| error.to_string()));
    lines
}

fn read(bytes: impl AsRef<[u8]>) -> Vec<String> {
    read_with(bytes, "", "code url")
}

#[track_caller]
fn assert_begin(lines: Vec<String>, starts: &[&str]) {
    assert!(
        lines.len() == starts.len() && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{lines:#?}"
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "code,url\ncafé,\"https://example.com/a,b\"\n007,example.com\n";
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [
        clean.into(),
        clean.trim_end().into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").replace("é,", "e\u{301}, ").into(),
        utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
        utf16(clean, u16::to_be_bytes),
        encoding_rs::WINDOWS_1252.encode(clean).0.into(),
        "sep=;\nLink;;\n\n Long URL ;Notes; Short Code \nhttps://example.com/a,b;x; /caf%C3%A9\n;;\n\nexample.com;;007\n".into(),
        "```\ncode\turl\ncafé\thttps://example.com/a,b\ncode\turl\n007\texample.com\n```".into(),
        r#"{"code": "café", "url": "https://example.com/a,b"}|{"url": "example.com", "code": "007"}"#.replace('|', "\n\n").into(),
        r#"[{"slug": "café", "target": "https://example.com/a,b"},|{"slug": "007", "target": "example.com"}]"#.replace('|', "\n").into(),
    ] {
        assert_eq!(read(&bytes), ["café example.com/a,b", "007 example.com"], "{}", bytes.escape_ascii());
    }
    assert_eq!(
        read_with(b"Kurz;Ziel\n\xec\xe8\xf0;example.com", "encoding=windows-1251&column=code=Kurz,url=Ziel", "code"),
        ["мир"]
    );
}

#[test]
fn a_workbook_keeps_its_dates_and_numbers() {
    let mut book = rust_xlsxwriter::Workbook::new();
    book.add_worksheet().write(0, 0, "Read me").unwrap();
    let (sheet, day) = (book.add_worksheet(), rust_xlsxwriter::Format::new().set_num_format("d/m/yy"));
    sheet.write(0, 0, "Links").unwrap().write_row(2, 1, ["Code", "URL", "Created", "Clicks"]).unwrap();
    sheet
        .write(3, 1, 42)
        .unwrap()
        .write(3, 2, "example.com")
        .unwrap()
        .write_with_format(3, 3, 46_085.5, &day)
        .unwrap()
        .write(3, 4, 1204)
        .unwrap();
    sheet.write(5, 1, "lost").unwrap();
    let bytes = book.save_to_buffer().unwrap();
    assert_eq!(
        read_with(&bytes, "tz=Asia/Tokyo", "code created_at clicks"),
        ["42 2026-03-04T03:00:00Z 1204", "6! url: is empty"]
    );
    assert_begin(read(&bytes[..200]), &["it is a zip file"]);
}

#[test]
fn the_exports_of_other_shorteners_keep_their_codes_dates_tags_and_clicks() {
    let all =
        |text: &str| read_with(text, "create_domains=true", "domain code status ignore_case created_at tags clicks");
    let bitly = "Link,Custom Link,Date Created,Destination URL,Engagements (all time),Status\n\
        bit.ly/9xQ,https://go.example/fair,1/2/2025,example.com,\"2,500\",Active\nbit.ly/8yR,,1/3/2025,example.com,4,Deleted";
    assert_eq!(
        all(bitly),
        [
            "bit.ly 9xQ active 2025-01-02T00:00:00Z",
            "go.example fair active 2025-01-02T00:00:00Z 2500",
            "bit.ly 8yR revoked 2025-01-03T00:00:00Z 4"
        ]
    );
    let dub = "Short link,Destination URL,Clicks,Tags,Archived\nhttps://d.example/Up,example.com,3,\"'@x, y\",Yes\nhttps://d.example,example.com,1,,No";
    assert_begin(all(dub), &["d.example Up active true [@x,y] 3", "d.example / active"]);
    assert_eq!(
        all("shortUrl,longUrl,tags,visits\nhttps://S.example:8443/s/%C3%BC,example.com,\"a,b|c\",2"),
        ["s.example s/ü active [a,b,c] 2"]
    );
    assert_eq!(all("keyword,url,timestamp,clicks\nNULL,example.com,0000-00-00 00:00:00,NULL"), ["NULL active"]);
    let rebrandly = r#"[{"slashtag": "t", "destination": "example.com", "domain": {"fullName": "r.example"}, "tags": [{"name": "n"}], "clicks": 5}]"#;
    assert_eq!(all(rebrandly), ["r.example t active [n] 5"]);
    let kutt = "{\"data\": [\n{\"address\": \"a\", \"target\": \"example.com\", \"banned\": 1, \"visit_count\": \"1,234\"},\n\
        {\"address\": \"b\", \"target\": \"example.com\", \"password\": true},\n{\"target\": \"example.com\"}], \"total\": 3}";
    assert_begin(all(kutt), &["a blocked 1234", "3! password:", "4! code: is empty"]);
}

#[test]
fn a_bad_row_is_named_by_its_line_and_the_others_are_read() {
    let table = "code,url,password,title\r\n\r\na,javascript:1\r\nb,example.com/a,b,c,d\r\nc,example.com,pw\r\nd,example.com,,\"two\r\nlines\"\r\n,example.com\r\n";
    assert_begin(
        read(table),
        &["d example.com", "3! url: has the scheme", "4! the row has more cells", "5! password:", "8! code: is empty"],
    );
    let damaged = [&b"code,url\n\xe9,example.com\n"[..], "éé,example.com".as_bytes()].concat();
    assert_begin(read_with(damaged, "encoding=utf-8", "code"), &["éé", "2! code: has bytes"]);
    assert_begin(
        read("{\"code\": \"a\",\n{\"code\": \"b\", \"url\": \"example.com\"}"),
        &["b example.com", "1! is no JSON object"],
    );
    let costly = r#"{"code": "a", "url": "example.com", "password_hash": "$argon2id$v=19$m=4000000,t=2,p=1$c2FsdHNhbHQ$aGFzaGhhc2hoYXNoaGFzaA"}"#;
    assert_begin(read(costly), &["1! password_hash:"]);
}

#[test]
fn two_rows_that_would_share_a_code_are_a_conflict() {
    let table = "domain,code,url,ignore_case\na.example,x,e.example/1\nb.example,x,e.example/2\na.example,X,e.example/3\na.example,X,e.example/4,true";
    assert_begin(
        read_with(table, "create_domains=true", "url"),
        &["e.example/1", "e.example/2", "e.example/3", "5! code: conflicts with the row on line 2"],
    );
    assert_begin(
        read_with(table, "domain=a.example&ignore_case=true", "url"),
        &["e.example/1", "3! code: conflicts", "4! code: conflicts", "5! code: conflicts"],
    );
}

#[test]
fn what_is_ambiguous_or_unreadable_stops_all_and_names_the_way_out() {
    let dates = "code,url,created\na,example.com,3/4/2026\n";
    assert_eq!(read_with(dates, "date_order=dmy", "created_at"), ["2026-04-03T00:00:00Z"]);
    assert_eq!(
        read_with(format!("{dates}b,example.com,4/13/2026"), "", "created_at"),
        ["2026-03-04T00:00:00Z", "2026-04-13T00:00:00Z"]
    );
    let endless = format!("code,url\na,\"example.com\n{}", "b,example.com\n".repeat(100_000));
    for (text, words) in [
        (dates, "line 2: '3/4/2026' can have the day or the month first; give --date-order"),
        (
            "short url,url\na.example/1,example.com\nb.example/2,example.com",
            "a.example (1), b.example (1); --create-domains",
        ),
        ("id,url\nx1,example.com", "--column 'code=id'"),
        ("https://example.com/menu,lunch\n", "--column url=1,code=2"),
        ("a,https://example.com,2030-01-01\n", "no header"),
        ("[[redirects]]\nfrom = \"/a\"\n", "netlify.toml"),
        ("<?xml version=\"1.0\"?>\n<rules/>", "it is XML"),
        ("INSERT INTO links VALUES (1);", "it is SQL"),
        ("a: [\n", "is not YAML"),
        ("location = /old { return 301 https://a.example/new; }", "nginx's redirects, but no `map`"),
        ("rewrite ^/x$ https://a.example/x permanent;", "nginx's redirects, but no `map`"),
        ("code,url,URL\n", "'url' twice"),
        (" \n", "empty"),
        ("[\n{\"url\": 1,}\n]", "line 3: is not JSON"),
        (&endless, "line 2: a quotation mark"),
        ("code,url,title\na,a.example,\nb,b.example,\"x\nc,c.example,y\n", "line 3: a quotation mark"),
    ] {
        assert!(matches!(&read(text)[..], [error] if error.contains(words)), "{:?}", read(text));
    }
}

#[test]
fn a_link_may_have_the_keys_that_an_envelope_has() {
    let text = r#"{"statusCode":200,"redirects":[{"source":"/a","destination":"a.example","statusCode":301},{"code":"b","url":"b.example","data":null}]}"#;
    assert_eq!(read_with(text, "", "code url redirect_status"), ["a a.example 301", "b b.example 302"]);
}

#[test]
fn a_row_that_is_too_long_is_named_by_its_own_line() {
    for extra_bytes in [0, 100, 100_000] {
        let text = format!("code,url\na,{}\nb,b.example\n", "x".repeat((1 << 20) + extra_bytes));
        assert_begin(read(text), &["line 2: "]);
    }
}

#[test]
fn a_title_in_brackets_is_no_json() {
    for title in ["[Draft] Links", "[2026]", "{old} links"] {
        assert_eq!(read(format!("{title}\ncode,url\na,a.example")), ["a a.example"], "{title}");
    }
}

#[test]
fn a_json_object_maps_codes_to_targets_whatever_the_codes_are_called() {
    let map = r#"{"source": "https://s.example", "links": "https://l.example", "url": "https://u.example", "/menu": "m.example"}"#;
    let expected = ["source s.example", "links l.example", "url u.example", "menu m.example"];
    for text in [map.into(), map.replace(", ", ",\n"), format!("{{\"redirects\": {map}}}")] {
        assert_eq!(read(&text), expected, "{text}");
    }
    let of_objects = r#"{"a": {"url": "a.example", "title": "A"}, "b": {"url": "b.example"}}"#;
    assert_eq!(read_with(of_objects, "", "code title"), ["a A", "b"]);
    assert_begin(read("{\"a\": \"https://a.example\",\n\"b\": null}"), &["a a.example", "2! url: is empty"]);

    let one_link = r#"{"code": "a", "url": "https://a.example", "image": "https://i.example"}"#;
    let page = format!(r#"{{"data": [{one_link}], "links": {{"next": "https://api.example/2"}}}}"#);
    assert_eq!([read(one_link), read(page)], [["a a.example"]; 2]);

    let members: Vec<_> = (0..600).map(|n| format!("\"c{n}\": \"https://a.example/{}\"", "x".repeat(2000))).collect();
    assert_eq!(read_with(format!("{{{}}}", members.join(",")), "", "code").len(), 600);
}

#[test]
fn yaml_that_looks_like_a_number_keeps_its_spelling() {
    let listed = "- &first {code: 1e3, url: a.example, status: 301, metadata: {phone: +4930123, v: 1.10}}\n\
        - {<<: *first, code: 0x1F}";
    let metadata = "301 {phone:+4930123,v:1.10}";
    let lines = read_with(listed, "", "code redirect_status metadata");
    assert_eq!(lines, [format!("1e3 {metadata}"), format!("0x1F {metadata}")]);
    assert_eq!(read("1.10: https://a.example\nTrue: https://b.example"), ["1.10 a.example", "True b.example"]);
    let plain = "- {code: True, url: a.example, tags: [2024, sale], forward_query: True}";
    assert_eq!(read_with(plain, "", "code tags forward_query"), ["True [2024,sale] true"]);
}

#[test]
fn a_link_of_dub_does_what_it_did_there_or_is_rejected() {
    let dub = |more: &str| {
        let link = format!(r#"[{{"domain": "d.example", "key": "a", "url": "a.example", "archived": false, {more}}}]"#);
        read_with(link, "", "status forward_query expires_at expired_url rules")
    };
    assert_eq!(dub(r#""disabledAt": null, "rewrite": false, "expiredUrl": "b.example""#), ["active true b.example"]);
    assert_eq!(dub(r#""disabledAt": "2026-01-05T10:00:00.000Z""#), ["revoked true"]);
    assert_eq!(
        dub(r#""expiresAt": "2020-01-01T00:00:00Z", "expiredUrl": "b.example""#),
        ["expired true 2020-01-01T00:00:00Z b.example"]
    );
    assert_begin(dub(r#""rewrite": true"#), &["1! 'rewrite' is a condition or a setting"]);
    let test =
        |year| format!(r#""testVariants": [{{"url": "b.example"}}], "testCompletedAt": "{year}-01-01T00:00:00Z""#);
    assert_begin([dub(&test(2020)), dub(&test(2999))].concat(), &["active", "1! test_variants"]);
}

#[test]
fn a_link_that_was_switched_off_stays_off_and_a_bad_count_costs_only_a_limited_link() {
    let table = "code,url,active,deleted_at,clicks,max_visits\na,a.example,no,,1\nb,a.example,1,2024-01-01\nc,a.example,,,1.2K\nd,a.example,,,lots,5";
    assert_begin(read_with(table, "", "code status clicks"), &["a revoked 1", "b revoked", "c active", "5! clicks:"]);
}

#[test]
fn a_status_under_another_heading_is_no_code_and_a_host_is_no_part_of_one() {
    let all = |text: &str| read_with(text, "", "code redirect_status");
    assert_begin(all("source,target,regex,code\n/a,a.example,0,301\n/b.c,a.example,1,301"), &["a 301", "3! 'regex'"]);
    assert_begin(
        all("from,to,type\n/a,a.example,308\n/b,a.example,page\n/c,a.example,410"),
        &["a 308", "b 302", "4! redirect_status"],
    );
    assert_begin(
        all("code,url\nold.example/a,a.example\n/v1.beta/a,a.example"),
        &["v1.beta/a", "2! code: may begin with a host"],
    );
}

#[test]
fn json_may_hold_pairs_and_stand_in_a_code_fence() {
    let text = "```json\n// pairs\n{\"links\": 2, \"data\": [\n[\"v1.x\", \"a.example\"],\n[\"b\", \"b.example\", 301]]}\n```\n";
    assert_begin(read(text), &["v1.x a.example", "5! is a list, but"]);
}

#[test]
fn a_short_file_in_windows_1252_is_read_as_that_and_a_longer_one_in_another_script_is_recognised() {
    let western = ["café", "è", "Grüße", "año", "São João", "Ålesund på øya", "it’s", "5 €", "Þórður", "œuvre"];
    let others = [
        (encoding_rs::WINDOWS_1251, "Весенняя распродажа в нашем магазине"),
        (encoding_rs::SHIFT_JIS, "春のセールのお知らせ"),
    ];
    for (encoding, title) in western.map(|title| (encoding_rs::WINDOWS_1252, title)).into_iter().chain(others) {
        let text = format!("code,url,title\na,example.com,{title}");
        assert_eq!(read_with(encoding.encode(&text).0, "", "title"), [title]);
    }
}

#[test]
fn the_encoding_is_found_when_the_first_letter_beyond_ascii_comes_late() {
    let text = format!("code,url\n{}café,example.com\n", "\n".repeat(500_000));
    assert_eq!(read(encoding_rs::WINDOWS_1252.encode(&text).0), ["café example.com"]);
}

#[test]
fn an_export_reads_back_the_same_in_both_formats_and_a_viewer_gets_no_hash() {
    let domains = Domains::new("https://s.example".parse().unwrap(), Vec::new(), ReservedWords::new(&[], &[]));
    let mut link = Link::new(carom_link::Code::parse("a").unwrap(), true, "ann", "https://a.example".into(), 1);
    (link.title, link.tags, link.imported_clicks) = (Some("=1+1".into()), vec!["x,y".into(), "z".into()], 3);
    let exported = |role| export::exported(&link, 4, role, &domains, NOW);
    for format in [ExportFormat::Csv, ExportFormat::Jsonl] {
        let file = [format.header(), format.lines([exported(Role::Member)].into_iter())].concat();
        assert_eq!(read_with(file, "", "code url owner title tags clicks"), ["a a.example ann =1+1 [x,y,z] 7"]);
    }
    assert_eq!([Role::Member, Role::Viewer].map(|role| exported(role).contains_key("password_hash")), [true, false]);
}

#[test]
fn a_snapshot_has_the_same_links_and_rejects_whether_it_takes_one_pass_or_two() {
    // The second and third case each force a second pass: by too many rejects, and by a date with the day first.
    for (bad_every, date) in [(1000, "1/25/2026"), (10, "1/25/2026"), (1000, "25/1/2026")] {
        let (mut file, folder) = (tempfile::tempfile().unwrap(), tempfile::tempdir().unwrap());
        let host = |line| if line % bad_every == 0 { "bad.example" } else { "good.example" };
        let rows: String = (2..=20_000).map(|line| format!("c{line},{},{date}\n", host(line))).collect();
        write!(file, "code,url,created\n{rows}c2,again.example\n").unwrap();
        let (blocklist, output) = (Blocklist::of_host("bad.example").unwrap(), folder.path().join("links"));
        let mut lines = Vec::new();
        let mut emit = |event| {
            if let ImportEvent::Reject(reject) = event {
                lines.push(reject.line);
            }
            Ok(())
        };
        let (_, tally) =
            build_snapshot(&file, &Default::default(), TargetRules::default(), &blocklist, &output, NOW, &mut emit)
                .unwrap();
        assert_eq!(lines, Vec::from_iter((bad_every..=20_000).step_by(bad_every as usize).chain([20_001])));
        assert_eq!((tally.rejected, tally.rows()), (lines.len() as u64, 20_000));
    }
}

#[test]
fn only_an_admin_adds_domains_or_imports_for_another_owner() {
    let allowed = |options: &str, members_may_import| {
        let options: ImportOptions = serde_urlencoded::from_str(options).unwrap();
        [Role::Admin, Role::Member, Role::Viewer]
            .map(|role| options.clone().authorize(&ann(role), members_may_import).is_ok())
    };
    assert_eq!([allowed("", true), allowed("owner=+ann", true)], [[true, true, false]; 2]);
    let for_admins = [allowed("", false), allowed("owner=bob", true), allowed("create_domains=true", true)];
    assert_eq!(for_admins, [[true, false, false]; 3]);
}

#[test]
fn the_owner_that_a_row_names_counts_only_for_an_admin_who_has_named_none() {
    let row = Row::new(2).with(Field::Code, "a").with(Field::Url, "a.example").with(Field::Owner, "bob");
    let owner = |named: Option<&str>, role| {
        let options = ImportOptions { owner: named.map(String::from), ..ImportOptions::default() };
        let converter = Converter::new(&options, TargetRules::default(), NOW).unwrap();
        converter.for_server(&ann(role), TargetRules::default()).link(&row, DomainId::DEFAULT).unwrap().owner
    };
    assert_eq!(
        [owner(None, Role::Admin), owner(None, Role::Member), owner(Some("cy"), Role::Admin)],
        ["bob", "ann", "cy"]
    );
}
