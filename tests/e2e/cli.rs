//! The command line: starting, settings, and the client commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn the_command_that_a_first_start_prints_makes_a_working_link() {
    let mut server =
        Carom::new("serve --listen 127.0.0.1:0 --api-listen 127.0.0.1:0").after_script("export XDG_DATA_HOME=$PWD");
    server.words.truncate(server.words.len() - 2);
    let server = server.started();
    let log = server.log();
    let printed = log.lines().find(|line| line.contains(" shorten ")).unwrap();
    let made = Output::of(command("sh").args(["-c", printed]).env("XDG_DATA_HOME", server.directory.path())).expect(0);
    let path = made.stdout.trim().strip_prefix(&format!("http://{}", server.address())).unwrap();
    assert_eq!(server.visit(path).location(), "https://example.com");
    for name in ["carom/admin.key", "carom/edge.token"] {
        assert_eq!(fs::metadata(server.path(name)).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!log.contains(fs::read_to_string(server.path(name)).unwrap().trim()));
    }
    let elsewhere = ["links", "--server", "https://other.invalid"];
    Output::of(command(BINARY).args(elsewhere).env("XDG_DATA_HOME", server.directory.path()))
        .expect(1)
        .says("no key for");
}

#[test]
fn a_second_carom_on_the_same_port_or_directory_fails_clearly() {
    let server = Carom::serve("");
    let second = |listen: &str, api: &str, directory: &str| {
        server.cli(&["serve", "--listen", listen, "--api-listen", api, "--data-dir", directory]).expect(1)
    };
    second("127.0.0.1:0", "127.0.0.1:0", "data").says(&format!("in use by another Carom (process {})", server.pid()));
    second(&server.address().to_string(), "127.0.0.1:0", "other").says("--listen").says("another program");
    second("127.0.0.1:0", &server.api_address().to_string(), "other").says("--api-listen");
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let common = "control --config carom.toml";
    for (flag, variable, expected) in [
        ("", "true", "https://file.example"),
        ("", "export CAROM_BASE_URL=https://variable.example", "https://variable.example"),
        ("--base-url https://flag.example", "export CAROM_BASE_URL=https://variable.example", "https://flag.example"),
    ] {
        let server = Carom::new(&format!("{common} {flag}")).after_script(variable);
        let file = format!(
            "base_url = 'https://file.example'\napi-listen = '127.0.0.1:0'\nadmin_key = '{KEY}'\nallow_scheme = ['a', 'b']\nthreads = 2\n"
        );
        fs::write(server.path("carom.toml"), file).unwrap();
        assert!(server.started().cli(&["shorten", "b:x"]).expect(0).stdout.starts_with(expected));
    }
}

#[test]
fn a_bad_setting_stops_the_start_and_is_named() {
    let server = Carom::new("serve --config carom.toml");
    for (file, named) in [
        ("lisen = '1'", "lisen"),
        ("threads = 0", "threads"),
        ("idle_timeout = 5", "idle-timeout"),
        ("io = 1.5", "'io'"),
        ("= 1", "line 1"),
    ] {
        fs::write(server.path("carom.toml"), file).unwrap();
        Output::of(&mut server.command()).expect(2).says("carom.toml").says(named);
    }
    for (arguments, named) in [
        ("serve --snapshot-budget lots", "64MiB"),
        ("serve --base-url https://s.example/a%20b", "only letters"),
        ("serve --dashboard-path /stats", "own routes"),
        ("serve --allow-scheme javascript", "never allowed"),
        ("edge", "--control URL or --snapshot FILE"),
        ("edge --control http://127.0.0.1:1", "CAROM_EDGE_TOKEN"),
        ("shorten", "<URL>"),
    ] {
        server.cli(&arguments.split(' ').collect::<Vec<_>>()).expect(2).says(named);
    }
}

#[test]
fn the_client_commands_manage_links_and_keys() {
    let server = Carom::serve("");
    let run = |line: &str| server.cli(&line.split(' ').collect::<Vec<_>>());
    let made = run("shorten example.org/a --alias docs/é --title Guide --tag x,y --ttl 2d --forward-query").expect(0);
    assert_eq!(made.stdout, "https://s.example/docs/%C3%A9\n");
    run("shorten example.org --alias DOCS/É").expect(1).says("alias: is taken");
    run("links edit docs/é --url example.org/b --expires-at= --forward-query=false").expect(0).says("1/1");
    let link = run("links get https://s.example/docs/%C3%A9 --json").expect(0).json();
    assert_eq!(
        json!([link["url"], link["tags"], link["expires_at"], link["forward_query"]]),
        json!(["https://example.org/b", ["x", "y"], null, false])
    );
    let table = run("links list --tag x").expect(0).stdout;
    assert!(table.starts_with("CODE") && table.contains("docs/é  active"), "{table}");

    for (line, status) in
        [("revoke docs/é", 410), ("restore docs/é", 302), ("block docs/é --reason spam", 403), ("unblock docs/é", 302)]
    {
        assert_eq!(run(&format!("links {line} --json")).expect(0).json()["receipt"]["confirmed"], "1/1");
        assert_eq!(server.status_of("docs/é"), status);
    }
    eventually("the clicks are shown", || run("stats docs/é").expect(0).stdout.starts_with("clicks  2\n"));

    let key = run("keys create --owner ann --role viewer").expect(0).stdout;
    run(&format!("shorten example.org --api-key {}", key.trim())).expect(1).says("viewer");
    let id = run("keys list --json").json()["keys"][0]["id"].take();
    run(&format!("keys delete {}", id.as_str().unwrap())).expect(0);
    assert_eq!(run("keys").expect(0).says("No keys").stdout, "");
    run(&format!("links --server http://{}", server.address())).expect(1).says("not the redirects'");
    run(&format!("links --server http://127.0.0.1:{}", free_port())).expect(1).says("is Carom running");
}

/// Runs a shell script in the server's folder, with `$0` for the binary.
fn shell(server: &Carom, script: &str) -> Output {
    let mut shell = command("bash");
    shell.args(["-o", "pipefail", "-c", script, BINARY]).current_dir(&server.directory);
    Output::of(shell.env("CAROM_DATA_DIR", "data").env("CAROM_API_KEY", KEY))
}

#[test]
fn a_backup_goes_through_a_pipe_and_leaves_no_file_behind() {
    let (control, mut other) = (Carom::control(""), Carom::new_control(""));
    control.alias("a");
    let restore = format!(r#""$0" restore - --data-dir {}"#, other.path("data").display());
    shell(&control, &format!(r#""$0" backup - | gzip | gunzip | {restore}"#)).expect(0).says("Restored");
    shell(&control, &format!(r#""$0" backup - > whole && head -c 9000 whole | {restore}"#)).expect(1).says("cut short");
    shell(&control, &format!("true | {restore}")).expect(1).says("standard input: not a Carom backup");
    // A reader that stops early has no backup, so that is no success.
    shell(&control, r#""$0" backup - | head -c 1"#).expect(1).says("cannot back up to standard output");
    let listed = shell(&control, r#"mkfifo pipe && { tar tf pipe & "$0" backup pipe; wait; } && test -p pipe"#);
    assert!(listed.expect(0).stdout.starts_with("backup.json"));
    assert!(!control.path("-").exists() && !shell(&control, "ls -A . data").expect(0).stdout.contains(".carom-backup"));
    other.start();
    assert_eq!(other.read("/v1/links/a")["url"], "https://example.com/a");
}

#[test]
fn a_dash_is_a_standard_stream_or_an_error_and_never_the_name_of_a_file() {
    let control = Carom::control("");
    control.alias("a");
    std::fs::write(control.path("links.csv"), "code,url\nb,nonsense\n").unwrap();
    for arguments in [
        "man --output -",
        "snapshot build --output -",
        "snapshot verify -",
        "import links.csv --rejects -",
        "links qr a --output -",
        "links list --server-ca -",
        "links list --config -",
        "backup file --data-dir -",
        "control --api-listen 127.0.0.1:0 --blocklist links.csv,-",
        "edge --listen 127.0.0.1:0 --snapshot missing --click-log -",
    ] {
        control.cli(&arguments.split(' ').collect::<Vec<_>>()).expect(2).says("write ./-");
    }
    std::fs::write(control.path("carom.toml"), "blocklist = '-'").unwrap();
    control.cli(&["control", "--config", "carom.toml"]).expect(2).says("carom.toml: --blocklist");
    assert!(control.cli(&["export", "--output", "-"]).expect(0).stdout.contains("https://example.com/a"));
    shell(&control, r#"echo 'Disallow: /' | "$0" domains edit s.example --robots-txt -"#).expect(0);
    assert_eq!(control.read("/v1/domains/s.example")["robots_txt"], "Disallow: /\n");
    control.cli(&["domains", "edit", "s.example", "--robots-txt", "-", "--assetlinks", "-"]).expect(2).says("only one");
    assert!(!control.path("-").exists());
    control.cli(&["backup", "./-"]).expect(0);
    assert!(control.path("-").exists());
}
