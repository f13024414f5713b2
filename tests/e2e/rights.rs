//! Every engine with TLS, a password and no more than the rights of docs/rights.md.

use carom_testing::{Fault, FaultyProxy};

use crate::support::*;

/// Makes, clicks, searches, revokes and erases, with no error in the log.
fn does_everything(control: &Carom) {
    let (edge, ann) = (control.edge("edge", ""), control.key("ann", "member"));
    let link = control.api_as(&ann, "POST /v1/links", &[], json!({ "url": "example.com/hers" })).json(201);
    let code = link["code"].as_str().unwrap();
    assert_eq!(edge.status_of(code), 302);
    control.await_clicks(code, 1);
    assert_eq!(control.read("/v1/links?q=hers")["links"][0]["code"], code);
    assert_eq!(control.revoke(code).status, 204);
    assert_eq!(control.api("DELETE /v1/owners/ann", Value::Null).json(204), Value::Null);
    assert_eq!(control.read("/v1/stats")["clicks"], 0);
    eventually("every engine is up", || {
        let metrics = control.operations("/metrics").body;
        metrics.lines().filter(|line| line.starts_with("carom_engine_up")).all(|line| line.ends_with(" 1"))
    });
    assert!(!control.log().contains("ERROR"));
}

fn refuses(store: &str, words: &str) {
    let output = Output::of(&mut Carom::new_control(&format!("--store {store}")).command()).expect(1).says(words);
    assert!(!output.stderr.contains("for-trying"));
}

/// Moves an embedded installation in, and then uses it.
fn moves_in_and_does_everything(options: &str) {
    let mut control = Carom::control("");
    control.alias("moved");
    control.stop();
    control.cli(&["migrate"].into_iter().chain(options.split(' ')).collect::<Vec<_>>()).expect(0);
    control.words.extend(options.split(' ').map(String::from));
    control.start();
    does_everything(&control);
}

#[test]
#[ignore = "make test-cluster"]
fn postgresql_clickhouse_and_etcd_need_only_the_documented_rights() {
    let [postgres, clickhouse, etcd] = ["postgres", "clickhouse", "etcd"].map(Engine::start_secure);
    let (store, stats, leases) = (postgres.url(), clickhouse.url(), etcd.url());
    moves_in_and_does_everything(&format!("--store {store} --clickhouse {stats}"));
    does_everything(&Carom::control(&format!("--store {store} --id-leases {leases}")));

    refuses(&store.replace("only-for", "not-for"), "password authentication failed");
    let wrong = format!("--clickhouse {stats} --id-leases {leases}").replace("only-for", "not-for");
    let stranger = Carom::control(&wrong);
    stranger.api("POST /v1/links", json!({ "url": "example.com" })).problem(503, "authentication failed");
    stranger.api("GET /v1/stats", Value::Null).problem(503, "Wrong password");
    assert_eq!(["stats", "etcd"].map(|engine| stranger.metric(&format!("engine_up{{engine=\"{engine}\"}}"))), [0.0; 2]);
}

#[test]
#[ignore = "make test-cluster"]
fn cockroachdb_needs_only_the_documented_rights() {
    let cockroach = Engine::start_secure("cockroach");
    let store = cockroach.url();
    moves_in_and_does_everything(&format!("--store {store}"));
    refuses(&store.replace("only-for", "not-for"), "password authentication failed");
}

#[test]
#[ignore = "make test-cluster"]
fn the_addresses_of_hosted_postgresql_work_as_they_are_handed_out() {
    let postgres = Engine::start_secure("postgres");
    let (store, path) = (postgres.url(), |name| postgres.path(name).display().to_string());
    let bare = store.split_once('?').unwrap().0;
    let (host, database) = bare.split_once('@').unwrap().1.split_once('/').unwrap();
    for address in [
        format!("{bare}?sslmode=verify-full&sslrootcert=system&sslnegotiation=direct"),
        format!("{store}&sslmode=require&channel_binding=require&connect_timeout=15&application_name=links"),
        format!("{store}&sslmode=prefer&supa=base-pooler.x&schema=public&target_session_attrs=read-write"),
        format!(
            "postgresql://{host}/?ssl=true&sslrootcert=system&user=carom&password=only-for-trying&dbname={database}"
        ),
    ] {
        let trusting = format!("export SSL_CERT_FILE={}", path("ca.pem"));
        Carom::new_control(&format!("--store {address}")).after_script(&trusting).started().create_many(1);
    }
    refuses(&format!("{bare}?sslrootcert=system"), "sslrootcert=FILE");
    refuses(&format!("{store}&channel_binding=always"), "channel_binding must be");
    refuses(&format!("{store}&channel_binding=require&sslmode=disable"), "needs TLS");

    // A server that lets the client in on its certificate alone cannot bind the channel.
    std::fs::write(path("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 cert\n").unwrap();
    run_tool(&mut tool("kill", &["-HUP", &postgres.pid().to_string()]));
    eventually("the server asks for a certificate", || {
        std::fs::read_to_string(path("log")).unwrap().contains("reloading configuration")
    });
    let certified = format!("{store}&sslcert={}&sslkey={}", path("carom.pem"), path("carom.key"));
    Carom::control(&format!("--store {certified}")).create_many(1);
    refuses(&format!("{certified}&channel_binding=require"), "channel binding");
}

#[test]
#[ignore = "make test-cluster"]
fn current_clickhouse_needs_only_the_documented_grant_and_no_system_table() {
    let clickhouse = Engine::start_secure("chdb");
    moves_in_and_does_everything(&format!("--clickhouse {}", clickhouse.url()));
}

#[test]
#[ignore = "make test-cluster"]
fn clicks_pass_through_a_broker_with_tls_and_a_password() {
    let broker = Engine::start_secure("tansu");
    let topic = broker.url();
    does_everything(&Carom::control(&format!("--kafka {topic}")));
    let stranger = Carom::control(&format!("--kafka {}", topic.replace("only-for", "not-for")));
    stranger.await_log("Kafka");
    assert_eq!(stranger.metric("engine_up{engine=\"kafka\"}"), 0.0);
}

#[test]
#[ignore = "make test-cluster"]
fn the_object_store_needs_only_the_documented_rights() {
    let minio = Engine::start_secure("minio");
    let (objects, keys) = (minio.url(), format!(". {}", minio.path("keys").display()));
    let options = format!("--object-store {objects} --archive-after 1s");
    let control = Carom::new_control(&options).after_script(&keys).started();
    control.alias("cold");
    eventually("the link is archived", || control.metric("links_archived_total") == 1.0);
    assert_eq!(control.read("/v1/links/cold")["url"], "https://example.com/cold");

    // The third takes the place of the first, which is deleted.
    for alias in ["a", "b", "c"] {
        control.create(json!({ "url": "example.com", "alias": alias, "pinned": true }));
        let sequence = control.publish()["sequence"].clone();
        eventually("an edge finds it in the bucket", || {
            let mut edge = Carom::new_edge(&format!("--snapshot {objects}")).after_script(&keys);
            minio.path(&format!("data/{}/carom/snapshots/latest.json", objects.split('/').nth(2).unwrap())).exists()
                && {
                    edge.start();
                    edge.metric("snapshot_sequence") == sequence.as_f64().unwrap()
                }
        });
    }
    assert_eq!(control.metric("engine_up{engine=\"object_store\"}"), 1.0);
    assert!(!control.log().contains("ERROR"));
}

/// MinIO, as AWS is to a user without `s3:ListBucket`. With `is_unreadable`, the user also lacks `s3:GetObject`.
fn without_listing(minio: &Engine, url: &str, is_unreadable: bool) -> (FaultyProxy, String) {
    let proxy = FaultyProxy::start(minio.port(), move |bytes| {
        let is_denied = bytes.starts_with(b"HTTP/1.1 404") || is_unreadable && bytes.starts_with(b"GET ");
        is_denied.then_some(Fault::S3Error(403, "AccessDenied"))
    });
    let url = url.replace(&format!(":{}", minio.port()), &format!(":{}", proxy.port()));
    (proxy, url)
}

#[test]
#[ignore = "make test-cluster"]
fn the_first_snapshot_is_published_although_a_missing_object_is_denied() {
    let minio = Engine::start("minio");
    let direct = minio.url();
    let (proxy, objects) = without_listing(&minio, &direct, false);
    let control = Carom::control(&format!("--object-store {objects}"));
    control.alias("a");
    control.publish();
    let latest = minio.path(&format!("data/{}/carom/snapshots/latest.json", direct.split(['@', '/']).nth(3).unwrap()));
    eventually("a snapshot is published", || latest.exists());
    let edge = Carom::new_edge(&format!("--snapshot {objects}")).started();
    eventually("the edge has the link", || edge.status_of("a") == 302);
    assert!(proxy.faults() > 0);

    // Another installation, which may write there and not read, must not take the folder for empty.
    let (_proxy, objects) = without_listing(&minio, &direct, true);
    let other = Carom::control(&format!("--object-store {objects}"));
    other.publish();
    other.await_log("403 AccessDenied");
    assert_eq!(Carom::new_edge(&format!("--snapshot {direct}")).started().status_of("a"), 302);
}
