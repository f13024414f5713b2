//! What earlier builds have stored opens whole. `scripts/samples` and its like made the files, and they never change.

use std::fs;
use std::path::Path;

use crate::support::*;

fn for_each_sample(kind: &str, check: impl Fn(&Path)) {
    let files: Vec<_> = fs::read_dir(format!("{}/tests/samples/{kind}", env!("CARGO_MANIFEST_DIR"))).unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        let folder = tempfile::tempdir().unwrap();
        run_tool(tool("tar", &["-xzf"]).arg(file.unwrap().path()).current_dir(&folder));
        check(folder.path());
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    run_tool(tool("cp", &["-r"]).args([from, to]));
}

fn assert_redirects(edge: &Carom) {
    let ask = |path: &str, field: &str| edge.ask(&format!("HEAD {path}"), &[field], "");
    for (path, field, status, target) in [
        ("/MENU", BROWSER, 302, "menu"),
        ("/Old", BROWSER, 302, "Old"),
        ("/later", BROWSER, 302, "later"),
        ("/ruled", "Accept-Language: de", 302, "de"),
        ("/jobs/cook?a=b", "Host: go.example", 308, "jobs/cook?a=b"),
        ("/", "Host: go.example", 302, "root"),
    ] {
        let reply = ask(path, field);
        assert_eq!((reply.status, reply.location()), (status, &format!("https://example.com/{target}")[..]), "{path}");
    }
    assert_eq!((edge.status_of("gone"), edge.status_of("bad")), (410, 403));
}

/// A later build may export more fields.
fn assert_exported(control: &Carom, sample: &Path, links: usize) {
    let parse = |text: &str| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let then = parse(&fs::read_to_string(sample.join("links.jsonl")).unwrap());
    let now = parse(&control.cli(&["export", "--format", "jsonl"]).expect(0).stdout);
    assert_eq!((then.len(), now.len()), (links, links));
    for (then, now) in then.iter().zip(&now) {
        then.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&now[field], value, "{field} of {then}"));
    }
}

fn assert_stored(control: &Carom, sample: &Path) {
    assert_exported(control, sample, 10);
    let key: Value = serde_json::from_slice(&fs::read(sample.join("key.json")).unwrap()).unwrap();
    control.api_as(key["key"].as_str().unwrap(), "GET /v1/links", &[], Value::Null).json(200);
    assert_eq!(listed(&control.read("/v1/links/menu/stats")["referrers"]), "news.example=1");
}

#[test]
fn an_old_data_directory_goes_on_where_it_stopped() {
    for_each_sample("embedded", |sample| {
        let mut control = Carom::new_control("");
        copy(&sample.join("data/control"), &control.path("data/control"));
        control.start();
        assert_stored(&control, sample);
        let filtered = control.read("/v1/links/menu/stats?referrer=news.example");
        let has_rows = sample.join("data/control/clicks").exists();
        assert_eq!((&filtered["clicks"], filtered["from"].is_string()), (&json!(u8::from(has_rows)), !has_rows));
        control.api("POST /v1/links", json!({ "url": "https://example.com/generated" })).json(200);
        control.stop();

        let mut edge = Carom::new_edge(&format!("--control http://{} --edge-token {TOKEN}", control.api_address()));
        copy(&sample.join("data/edge"), &edge.path("data/edge"));
        edge.start();
        edge.await_ready();
        assert_redirects(&edge);

        control.start();
        control.await_clicks("menu", 3);
        control.cli(&["clicks", "ingest", sample.join("clicks.jsonl").to_str().unwrap()]).expect(0);
        control.await_clicks("menu", 4);
        assert_eq!([edge.status_of("twice"), edge.status_of("twice")], [302, 410]);
        let form = "Content-Type: application/x-www-form-urlencoded";
        assert_eq!(edge.ask("POST /secret", &[BROWSER, form], "password=open+sesame").status, 303);
        assert_eq!(edge.status_of(&control.create_many(1)[0]), 302);
        eventually("the edge confirms under its old name", || control.revoke("menu").receipt() == ("1/1", None));
    });
}

#[test]
fn an_old_backup_is_restored_and_an_old_snapshot_is_served() {
    for_each_sample("embedded", |sample| {
        let control = Carom::new_control("");
        control.cli(&["restore", sample.join("backup.tar").to_str().unwrap()]).expect(0);
        assert_stored(&control.started(), sample);

        let edge = Carom::new_edge("--snapshot links.snapshot");
        copy(&sample.join("links.snapshot"), &edge.path("links.snapshot"));
        assert_redirects(&edge.started());

        let packed = carom(&["snapshot", "get", sample.join("packed.snapshot").to_str().unwrap(), "789"]);
        assert_eq!(packed.expect(0).stdout, "https://example.com/articles/789?utm_source=newsletter\n");
    });
}

fn curl(url: &str, arguments: &[&str]) -> String {
    run_tool(tool("curl", &["--silent", "--fail-with-body", "--noproxy", "*", url]).args(arguments))
}

/// Loads the sample with each engine's own tools, and gives the settings for the links, and for the stats.
fn load_engines(sample: &Path, [postgres, etcd, minio, clickhouse]: &[Engine; 4]) -> (String, String) {
    let (store, objects, at) = (postgres.url(), minio.url(), |engine: &Engine| format!("127.0.0.1:{}", engine.port()));
    run_tool(tool("psql", &["-X", "-v", "ON_ERROR_STOP=1", &store, "--file"]).arg(sample.join("postgres.sql")));

    let keys: Value = serde_json::from_slice(&fs::read(sample.join("etcd.json")).unwrap()).unwrap();
    for pair in keys["kvs"].as_array().unwrap() {
        let body = json!({ "key": pair["key"], "value": pair["value"] }).to_string();
        curl(&format!("http://{}/v3/kv/put", at(etcd)), &["--data", &body]);
    }

    let (account, bucket) = objects["s3://".len()..].split('/').next().unwrap().split_once('@').unwrap();
    let signed =
        ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", account, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"];
    for key in run_tool(tool("find", &["-type", "f", "-printf", "%P\n"]).current_dir(sample.join("objects"))).lines() {
        let file = sample.join("objects").join(key);
        let upload = [&signed[..], &["--upload-file", file.to_str().unwrap()]].concat();
        curl(&format!("http://{}/{bucket}/{key}", at(minio)), &upload);
    }

    let stats = format!("http://{}/", at(clickhouse));
    curl(&stats, &["--data-binary", "CREATE DATABASE sample"]);
    for file in fs::read_dir(sample.join("clickhouse")).unwrap().map(|file| file.unwrap().path()) {
        if let Some(stem) = file.to_str().unwrap().strip_suffix(".sql") {
            curl(&stats, &["--data-binary", &format!("@{stem}.sql")]);
            let insert = format!("INSERT+INTO+sample.{}+FORMAT+Native", file.file_stem().unwrap().display());
            curl(&format!("{stats}?query={insert}"), &["--data-binary", &format!("@{stem}.native")]);
        }
    }
    let links = format!("--store {store} --id-leases etcd://{}/sample --object-store {objects}", at(etcd));
    (links, format!("{stats}sample"))
}

#[test]
#[ignore = "make test-cluster"]
fn what_the_engines_kept_goes_on_where_it_stopped() {
    for_each_sample("shared", |sample| {
        let engines = ["postgres", "etcd", "minio", "clickhouse"].map(Engine::start);
        let (links, stats) = load_engines(sample, &engines);
        let alone = Carom::new_edge(&format!("--snapshot {}", links.rsplit(' ').next().unwrap())).started();
        // The other links had been archived.
        assert_eq!([alone.status_of("menu"), alone.status_of("gone")], [302, 404]);

        let mut control = Carom::control(&links);
        assert_exported(&control, sample, 3);
        // A control plane of the release begins each write with the first, and each reply to an edge with the second.
        let sql = |statement| Output::of(&mut tool("psql", &[links.split(' ').nth(1).unwrap(), "-XAtc", statement]));
        sql("UPDATE turns SET taken = taken + 1 WHERE part = 'store'").expect(1).says("out of range");
        assert_eq!(sql("SELECT head FROM installation").expect(0).stdout, "");
        let edge = control.edge("edge", "");
        let links = fs::read_to_string(sample.join("links.jsonl")).unwrap();
        let generated: Value = serde_json::from_str(links.lines().next().unwrap()).unwrap();
        let request = format!("HEAD /{}", generated["code"].as_str().unwrap());
        assert_eq!(edge.ask(&request, &[BROWSER], "").location(), "https://example.com/generated");
        assert_eq!([edge.status_of("gone"), edge.status_of(&control.create_many(1)[0])], [410, 302]);
        assert_eq!(listed(&control.read("/v1/links/menu/stats")["referrers"]), "news.example=1");
        control.stop();

        control.words.extend(["--clickhouse".into(), stats]);
        control.start();
        control.await_clicks("menu", 2);
        edge.visit("/menu");
        control.await_clicks("menu", 3);
    });
}

#[test]
#[cfg(feature = "dynamodb")]
#[ignore = "make test-cluster"]
fn what_a_table_of_links_kept_goes_on_where_it_stopped() {
    for_each_sample("table", |sample| {
        let dynalite = Engine::start("dynalite");
        let endpoint = format!("http://127.0.0.1:{}", dynalite.port());
        let call = |operation: &str, body: Value| {
            let (target, body) = (format!("x-amz-target: DynamoDB_20120810.{operation}"), body.to_string());
            let signed =
                ["--aws-sigv4", "aws:amz:local:dynamodb", "--user", "key:secret", "--header", &target, "--data", &body];
            let mut curl = tool(
                "curl",
                &["--silent", "--fail", "--header", "content-type: application/x-amz-json-1.0", &endpoint],
            );
            run_tool(curl.args(signed))
        };
        let keys = json!([{ "AttributeName": "p", "KeyType": "HASH" }, { "AttributeName": "s", "KeyType": "RANGE" }]);
        let types = ["p", "s"].map(|name| json!({ "AttributeName": name, "AttributeType": "S" }));
        let table = json!({ "TableName": "sample", "BillingMode": "PAY_PER_REQUEST", "KeySchema": keys, "AttributeDefinitions": types });
        call("CreateTable", table);
        eventually("the table is there", || call("DescribeTable", json!({ "TableName": "sample" })).contains("ACTIVE"));
        let dump: Value = serde_json::from_slice(&fs::read(sample.join("table.json")).unwrap()).unwrap();
        for items in dump["Items"].as_array().unwrap().chunks(25) {
            let puts: Vec<_> = items.iter().map(|item| json!({ "PutRequest": { "Item": item } })).collect();
            call("BatchWriteItem", json!({ "RequestItems": { "sample": puts } }));
        }

        let server =
            Carom::new_serve(&format!("--links dynamodb://key:secret@sample?region=local&endpoint={endpoint}"));
        copy(&sample.join("data"), &server.path("data"));
        let server = server.started();
        assert_exported(&server, sample, 302);
        assert_eq!((server.visit("/MENU").location(), server.status_of("gone")), ("https://example.com/menu", 410));
        assert_eq!(listed(&server.read("/v1/links?tag=print")["links"]), "Menu=0");
        assert!(server.read("/v1/links/menu/history").to_string().contains("example.com/first"));
        server.api("POST /v1/links", json!({ "url": "example.com", "alias": "MENU" })).problem(409, "taken");
    });
}
