//! Changing secrets, replacing edges, and copying an installation, while it runs.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn secrets_change_with_no_failed_request_and_a_visitor_stays_the_same() {
    let mut control = Carom::control("");
    let mut edge = control.edge("edge", "");
    control.alias("menu");
    eventually("the edge has the fleet's keys", || edge.path("data/edge/ticket-keys").exists());
    edge.visit("/menu");
    control.await_clicks("menu", 1);
    control.stop();
    let control = control.with("--edge-token", "new-token").with("--admin-key", "new-key");
    let mut control = control.with("--old-edge-token", TOKEN).with("--old-admin-key", KEY).started();
    eventually("the edge is back", || control.read("/v1/fleet")["edges"][0]["connected"] == true);
    assert_eq!(control.api_as("new-key", "PATCH /v1/links/menu", &[], json!({ "title": "Menu" })).receipt().0, "1/1");
    edge.stop();
    control.stop();
    let control = control.with("--old-edge-token", "other").started();
    let edge = edge.with("--edge-token", "new-token").started();
    edge.visit("/menu");
    control.await_clicks("menu", 2);
    assert_eq!(control.read("/v1/links/menu/stats")["uniques"], 1);
    Carom::edge_at(&format!("http://{}", control.api_address()), "stale", "").await_log("token is wrong");
}

#[test]
fn an_ephemeral_edge_serves_through_its_delay_and_leaves_with_its_clicks_but_without_its_links() {
    let mut control = Carom::control("");
    let (mut edge, _other) = (control.edge("brief", "--ephemeral --drain-delay 1h"), control.edge("other", ""));
    control.alias("menu");
    edge.visit("/menu");
    control.publish();
    edge.signal(Signal::TERM);
    eventually("it is not ready", || edge.operations("/readyz").status == 503);
    assert_eq!(edge.status_of("menu"), 302);
    edge.stop();
    assert_eq!(control.read("/v1/links/menu/stats")["clicks"], 2);
    assert_eq!(control.revoke("menu").receipt(), ("1/1", None));
    control.stop();
    edge.start();
    assert_eq!(edge.status_of("menu"), 503);
}

#[test]
fn a_copy_for_staging_has_its_own_secrets_and_calls_nobody_of_productions() {
    let receiver = Receiver::start(|_| (200, Vec::new()));
    let options = format!(
        "--webhook-allow 127.0.0.1 --shared-cache 10s --purge-token t --purge-url http://{}/purge",
        receiver.address
    );
    let production = Carom::serve(&options);
    production.alias("menu");
    production.api("POST /v1/webhooks", json!({ "url": format!("http://{}/hook", receiver.address) })).json(201);
    std::fs::write(production.path("data/admin.key"), "production-key").unwrap();
    production.cli(&["backup", "backup.tar"]).expect(0);
    let mut staging = Carom::new_serve(&options);
    staging
        .cli(&["restore", "--staging", production.path("backup.tar").to_str().unwrap()])
        .expect(0)
        .says("for staging");
    drop(production);
    assert!(std::fs::read_to_string(staging.path("data/admin.key")).unwrap().starts_with("carom_"));

    let earlier = receiver.calls().len();
    staging.start();
    assert_eq!((staging.status_of("menu"), &staging.read("/v1/webhooks")["webhooks"]), (302, &json!([])));
    let own = Receiver::start(|_| (200, Vec::new()));
    staging
        .api("POST /v1/webhooks", json!({ "url": format!("http://{}", own.address), "events": ["link.revoked"] }))
        .json(201);
    staging.revoke("menu");
    own.await_calls(1);
    staging.stop();
    assert_eq!(receiver.calls().len(), earlier);
    assert!(staging.log().contains("purges no CDN"));
}

#[test]
#[ignore = "make test-cluster"]
fn a_shared_store_that_is_restored_for_staging_loses_its_webhooks_and_orders_no_certificate() {
    let (postgres, authority) = (Engine::start("postgres"), Receiver::start(|_| (500, Vec::new())));
    let store = postgres.url();
    let mut control = Carom::control(&format!("--store {store} --webhook-allow 127.0.0.1"));
    control.api("POST /v1/webhooks", json!({ "url": format!("http://{}/hook", authority.address) })).json(201);
    control.stop();
    carom(&["restore", "--staging", "--store", &store]).expect(0).says("for staging");
    let control = control.with("--acme-email", "ops@example.com");
    let control = control.with("--acme-directory", &format!("http://{}/directory", authority.address)).started();
    control.alias("menu");
    assert_eq!(control.read("/v1/webhooks")["webhooks"], json!([]));
    assert!(control.log().contains("orders no certificate") && authority.calls().is_empty());
}
