//! Each syntax, by what it blocks and what it lets pass.

use super::*;

fn read_all(files: &[&[u8]]) -> Result<Blocklist, String> {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..files.len()).map(|index| folder.path().join(index.to_string())).collect();
    paths.iter().zip(files).for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    Blocklist::read(&paths)
}

fn read(text: &str) -> Result<Blocklist, String> {
    read_all(&[text.as_bytes()])
}

#[track_caller]
fn assert_lists(list: &Blocklist, listed: &str, allowed: &str) {
    for (urls, expected) in [(listed, true), (allowed, false)] {
        for url in urls.split_whitespace() {
            assert_eq!(list.lists(&format!("http://{url}")), expected, "{url}");
        }
    }
}

/// Every line must be understood.
#[track_caller]
fn check(text: &str, listed: &str, allowed: &str) {
    let list = read(text).unwrap();
    assert_eq!(list.warnings(), [""; 0]);
    assert_lists(&list, listed, allowed);
}

#[test]
fn hosts_take_their_subdomains_and_addresses_what_lies_beneath_them_in_any_disguise() {
    let text = "\u{feff}# A list\r\nEvil.example.  # why\r\n127.0.0.1 localhost\n0.0.0.0 one.example two.example\n||ads.example^\n*.wild.example\n\
        bücher.example\n192.0.2.7\n2001:db8::1\n\nhttps://docs.example/forms/bad?id=1\nshare.example/u/mallory/\nnot a host\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for list in [read(text), read(&text.replace('\n', "\r")), read_all(&[&utf16])] {
        let listed = "evil.example a.b.evil.example:8443/x %65vil.example evil.example./ two.example ads.example a.wild.example xn--bcher-kva.example \
            0xc0000207 [::ffff:c000:207] [2001:DB8:0::1]:80 share.example//u/mallory  docs.example/forms/bad?id=1 docs.example/forms/b%61d?id=1&x#y share.example/u/mallory share.example/x/../u/mallory/a";
        let allowed = "notevil.example evil.example.org good.example/evil.example localhost docs.example/forms/bad?id=10 docs.example share.example/u/mallory2";
        assert_lists(&list.unwrap(), listed, allowed);
    }
}

#[test]
fn networks_and_ranges_take_every_address_in_them() {
    check(
        "198.51.100.0/24 ; SBL1\n198.51.100.64/26\n2001:db8:1::/48\n203.0.113.8-203.0.113.9\n203.000.113.020\t203.000.113.029\t10\n\
         192.0.2.128/255.255.255.128\n192.0.2.1\t7\n192.0.2.2:8080\nhttp://192.0.2.3/24",
        "198.51.100.0 198.51.100.255:81/a 0xc6336407 [::ffff:198.51.100.9] [2001:db8:1:ffff::1] 203.0.113.9 203.0.113.25 \
         192.0.2.200 192.0.2.1 192.0.2.2 192.0.2.3/24",
        "198.51.101.0 198.51.99.255 [2001:db8:2::] 203.0.113.10 203.0.113.16 192.0.2.127 192.0.2.3 198.51.100.1.example",
    );
}

#[test]
fn the_lists_of_resolvers_block_their_names_and_keep_their_exceptions() {
    check(
        "address=/a.example/0.0.0.0\naddress=/b.example/.c.example/#\nlocal=/d.example/\nserver=/e.example/\n\
         server=/ok.a.example/#\naddress=/no.ok.a.example/::",
        "a.example x.b.example c.example d.example e.example no.ok.a.example",
        "ok.a.example x.ok.a.example f.example",
    );
    check(
        "server:\n  local-zone: \"a.example.\" always_nxdomain\nlocal-data: \"b.example. IN A 0.0.0.0\"\n\
         local-zone: \"ok.a.example\" always_transparent\nzone \"c.example\" { type master; file \"null\"; };",
        "x.a.example b.example c.example",
        "ok.a.example",
    );
    check(
        "$TTL 1h\n$ORIGIN rpz.example.\n@ IN SOA ns. admin. (\n 1 ; serial\n 3600\n 60 )\n  IN NS localhost.\n\
         a.example CNAME .\n*.b.example 300 IN CNAME *.\nc.example.rpz.example. A 0.0.0.0\nok.a.example CNAME rpz-passthru.\n\
         24.0.2.0.192.rpz-ip CNAME rpz-drop.\n48.zz.1.db8.2001.rpz-ip CNAME .\n$ORIGIN test.rpz.example.\nd CNAME .",
        "a.example x.b.example c.example x.ok.a.example 192.0.2.9 [2001:db8:1::5] d.test",
        "ok.a.example localhost rpz.example 0.0.14.16",
    );
}

#[test]
fn filters_block_what_would_stop_a_visit() {
    check(
        "[Adblock Plus 2.0]\n! Title\n||a.example/path^$all\n||b.example^$document,important\n@@||b.example^\n||c.example^\n\
         @@||c.example/fine^\n||d.example/*/Login.php|\n|https://e.example/start\n||ads*.f.example^\ng.example/x?id=1$doc\n\
         ||h.example:8080/a%20b^$~script\n||192.0.2.1^$dnsrewrite=REFUSED",
        "a.example/path x.a.example/PATH/more a.example/path?q b.example c.example/finer d.example/1/2/login.php \
         e.example/started x.ads7.f.example g.example/x?id=1 h.example/a%20b 192.0.2.1",
        "a.example a.example/paths a.example/x/path c.example/fine/1 d.example/1/login.php5 e.example f.example ads.f.example.org",
    );
}

#[test]
fn wildcards_tables_and_disarmed_addresses_are_read() {
    check(
        "*://*.a.example/*\nb.example/u/*/bad\nlogin-*.example\n198.51.100.*\nhxxps://c[.]example/x\n\"d.example\",\ne.example/a$b",
        "x.a.example b.example/u/1/bad login-bank.example 198.51.100.7 c.example/x d.example e.example/a$b",
        "b.example/u/1 login.example c.example e.example/a",
    );
    check(
        "# id,dateadded,url,threat\n\"1\",\"2026-01-01 10:00\",\"http://a.example/x,y\",\"malware\"\n2,,b.example,",
        "a.example/x,y b.example",
        "a.example/x",
    );
    check("url,kind\nhttp://a.example/x,phishing", "a.example/x", "a.example");
    check("domain\na.example", "a.example", "domain");
}

#[test]
fn exceptions_reach_other_files_only_from_a_file_of_nothing_else() {
    let lists: [&[u8]; 3] = [b"a.example\nb.example", b"c.example\n@@||a.example^", b"@@||b.example^"];
    assert_lists(&read_all(&lists).unwrap(), "a.example c.example", "b.example");
}

#[test]
fn a_line_without_effect_is_named_with_its_cause_and_a_file_of_such_lines_is_refused() {
    for (line, cause) in [
        ("198.51.100.0/33", "not a host"),
        ("404", "not a host"),
        ("not a list", "not a host"),
        ("192.0.2", "not a host"),
        ("key=/b.example/x", "not a host"),
        ("DOMAIN-SUFFIX,b.example", "not a host"),
        ("user@b.example", "not a host"),
        ("b.example##.banner", "how a page looks"),
        ("||b.example^$third-party", "options"),
        ("||b.example^$script,domain=c.example", "options"),
        ("||b.example^$badfilter", "options"),
        ("/^ads[0-9]+\\./", "regular expression"),
        ("/banner/*$doc", "names no host"),
        ("*", "names no host"),
        ("address=/#/0.0.0.0", "names no host"),
        ("!#include more.txt", "another file"),
        ("server=/b.example/192.0.2.53", "resolver"),
        ("local-zone: \"b.example\" inform", "resolver"),
        ("ns.b.example.rpz-nsdname CNAME .", "resolver"),
    ] {
        let list = read(&format!("a.example\n{line}")).unwrap();
        assert!(
            matches!(list.warnings(), [warning] if warning.contains("line 2 is") && warning.contains(cause)),
            "{line}"
        );
        assert!(list.len() == 1 && read(line).is_err_and(|error| error.contains("line 1")), "{line}");
    }
    assert!(read("Forbidden").unwrap().warnings()[0].contains("top-level domain"));
}

#[test]
fn a_page_that_was_downloaded_in_place_of_a_list_is_refused() {
    assert!(read("<html>\n<h1>Too many requests</h1>\n").err().unwrap().ends_with("see line 1"));
}
