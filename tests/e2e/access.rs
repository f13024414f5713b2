//! Every route, tried as every kind of caller.

use std::collections::BTreeSet;

use jiff::{Timestamp, ToSpan};

use crate::support::*;

/// A route, a request to it that is about the team `ours`, and who gets through: `o` a manager of another team, `v` a viewer,
/// `m` a member, `M` a manager, `t` a member's key that is confined to the tag `open`, and `A` an admin. No one, an expired
/// key and a share's token never do. `$N` is a new number for each try, and the other `$` names are things made for it.
const ROUTES: &str = r#"
POST /v1/links                                 | omMtA  | /v1/links                               | {"url": "example.com/$N"}
POST /v1/batch                                 | omMtA  | /v1/batch                               | {"links": [{"url": "example.com"}]}
GET /v1/links                                  | ovmMtA | /v1/links?owner=ours                    |
GET /v1/tags                                   | ovmMtA | /v1/tags                                |
PATCH /v1/tags/{tag}                           | mMA    | /v1/tags/$TAG                           | {"name": "renamed$N"}
POST /v1/bulk                                  | omMtA  | /v1/bulk                                | {"filter": {"owner": "ours"}, "action": "edit", "add_tags": ["x"], "dry_run": true}
GET /v1/bulk/{id}                              |        | /v1/bulk/unknown                        |
POST /v1/utm-templates                         | omMA   | /v1/utm-templates                       | {"name": "mail", "utm_source": "mail"}
GET /v1/utm-templates                          | ovmMtA | /v1/utm-templates                       |
DELETE /v1/utm-templates/{name}                | mM     | /v1/utm-templates/$TEMPLATE             |
GET /v1/links/{code}                           | vmMA   | /v1/links/secret                        |
GET /v1/links/{code}                           | vmMtA  | /v1/links/tagged                        |
PATCH /v1/links/{code}                         | mMA    | /v1/links/secret                        | {"title": "$N"}
PATCH /v1/links/{code}                         | mMtA   | /v1/links/tagged                        | {"tags": ["$N", "open"]}
PATCH /v1/links/{code}                         | A      | /v1/links/$LINK                         | {"owner": "third"}
DELETE /v1/links/{code}                        | mMA    | /v1/links/$LINK                         |
POST /v1/links/{code}/restore                  | mMA    | /v1/links/$LINK/restore                 |
POST /v1/links/{code}/block                    | A      | /v1/links/$LINK/block                   | {"reason": "x"}
POST /v1/links/{code}/unblock                  | A      | /v1/links/$LINK/unblock                 |
GET /v1/explain                                | vmMA   | /v1/explain?url=secret                  |
GET /v1/links/{code}/history                   | vmMA   | /v1/links/secret/history                |
GET /v1/links/{code}/qr                        | vmMA   | /v1/links/secret/qr                     |
GET /v1/links/{code}/stats                     | vmMA   | /v1/links/secret/stats                  |
GET /v1/stats                                  | vmMtA  | /v1/stats?owner=ours                    |
GET /v1/stats                                  | vmMA   | /v1/stats?owner=ours&tag=secret         |
GET /v1/stats/live                             | vmMA   | /v1/stats/live?code=secret              |
GET /v1/stats/unknown                          | A      | /v1/stats/unknown                       |
GET /v1/stats/delivery                         | A      | /v1/stats/delivery                      |
GET /v1/clicks                                 | ovmMtA | /v1/clicks                              |
GET /v1/clicks                                 | vmMA   | /v1/clicks?code=secret                  |
POST /v1/worker/clicks                         |        | /v1/worker/clicks                       |
POST /v1/clicks                                | A      | /v1/clicks                              |
GET /v1/export                                 | vmMtA  | /v1/export?owner=ours                   |
POST /v1/imports                               | mMA    | /v1/imports?owner=ours                  | [{"code": "imported$N", "url": "example.com"}]
POST /v1/keys                                  | MA     | /v1/keys                                | {"owner": "ours", "role": "manager"}
POST /v1/keys                                  | A      | /v1/keys                                | {"owner": "ours", "role": "admin"}
GET /v1/keys                                   | oMA    | /v1/keys                                |
DELETE /v1/keys/{id}                           | MA     | /v1/keys/$KEY                           |
POST /v1/sign-in-links                         | otA    | /v1/sign-in-links                       |
GET /v1/owners                                 | ovmMtA | /v1/owners                              |
DELETE /v1/owners/{owner}                      | A      | /v1/owners/third                        |
GET /v1/owners/{owner}/members                 | vmMA   | /v1/owners/ours/members                 |
PATCH /v1/owners/{owner}/members/{email}       | MA     | /v1/owners/ours/members/$PERSON         | {"role": "manager"}
PATCH /v1/owners/{owner}/members/{email}       | A      | /v1/owners/ours/members/$PERSON         | {"role": "admin"}
DELETE /v1/owners/{owner}/members/{email}      | MA     | /v1/owners/ours/members/$PERSON         |
POST /v1/owners/{owner}/members/{email}/reset  | MA     | /v1/owners/ours/members/$PERSON/reset   |
POST /v1/invitations                           | MA     | /v1/invitations                         | {"owner": "ours", "email": "new$N@example.com"}
POST /v1/invitations                           | A      | /v1/invitations                         | {"owner": "ours", "email": "a@example.com", "role": "admin"}
GET /v1/invitations                            | oMA    | /v1/invitations                         |
DELETE /v1/invitations/{id}                    | MA     | /v1/invitations/$INVITATION             |
GET /v1/audit                                  | A      | /v1/audit                               |
POST /v1/shares                                | mMA    | /v1/shares                              | {"code": "tagged"}
POST /v1/shares                                | mMA    | /v1/shares                              | {"tag": "open", "owner": "ours"}
GET /v1/shares                                 | omMA   | /v1/shares                              |
DELETE /v1/shares/{id}                         | mMA    | /v1/shares/$SHARE                       |
POST /v1/webhooks                              | omMA   | /v1/webhooks                            | {"url": "http://127.0.0.1:9/", "events": ["link.exhausted"]}
GET /v1/webhooks                               | omMA   | /v1/webhooks                            |
DELETE /v1/webhooks/{id}                       | mMA    | /v1/webhooks/$WEBHOOK                   |
GET /v1/webhooks/{id}/deliveries               | mMA    | /v1/webhooks/$WEBHOOK/deliveries        |
POST /v1/webhooks/{id}/test                    | mMA    | /v1/webhooks/$WEBHOOK/test              |
POST /v1/domains                               | A      | /v1/domains                             | {"host": "go.example"}
GET /v1/domains                                | ovmMtA | /v1/domains                             |
GET /v1/domains/{host}                         | ovmMtA | /v1/domains/go.example                  |
PATCH /v1/domains/{host}                       | A      | /v1/domains/go.example                  | {}
DELETE /v1/domains/{host}                      | A      | /v1/domains/go.example                  |
POST /v1/blocks                                | A      | /v1/blocks                              | {"host": "bad.example", "reason": "x"}
GET /v1/reports                                | A      | /v1/reports                             |
DELETE /v1/reports/{id}                        | A      | /v1/reports/1                           |
GET /v1/fleet                                  | A      | /v1/fleet                               |
DELETE /v1/fleet/{name}                        | A      | /v1/fleet/local                         |
POST /v1/snapshots                             | A      | /v1/snapshots                           |
GET /v1/snapshots/complete                     | A      | /v1/snapshots/complete                  |"#;

fn rows() -> impl Iterator<Item = [&'static str; 4]> {
    ROUTES.trim().lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>().try_into().unwrap())
}

#[test]
fn each_route_lets_through_exactly_those_whom_the_table_names() {
    let server = Carom::serve("--failed-sign-ins 0 --imports members --webhook-allow 127.0.0.1");
    let document = server.operations("/openapi.json").json(200);
    let paths = document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/v1"));
    let routes = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(routes.collect::<BTreeSet<_>>(), rows().map(|row| row[0].to_owned()).collect());

    let with_key =
        |key: &str| Person { server: server.api_address(), fields: vec![format!("Authorization: Bearer {key}")] };
    let new_key = |body: Value| with_key(server.api("POST /v1/keys", body).json(201)["key"].as_str().unwrap());
    let expired = new_key(json!({ "owner": "ours", "role": "admin", "expires_at": Timestamp::now() + 2.seconds() }));
    let member = server.person("member@example.com", "ours", "member");
    for (alias, tag) in [("secret", "secret"), ("tagged", "open")] {
        member
            .call("POST /v1/links", json!({ "url": format!("example.com/{alias}"), "alias": alias, "tags": [tag] }))
            .json(201);
        server.visit(&format!("/{alias}"));
        server.await_clicks(alias, 1);
    }
    server.ask("POST /.well-known/report?tagged", &[], "reason=x");
    let share = member.call("POST /v1/shares", json!({ "code": "secret" })).json(201);
    let callers = [
        ('-', Person::stranger(&server)),
        ('-', with_key(share["path"].as_str().unwrap().rsplit('/').next().unwrap())),
        ('-', expired.clone()),
        ('o', new_key(json!({ "owner": "theirs", "role": "manager" }))),
        ('v', server.person("viewer@example.com", "ours", "viewer")),
        ('t', new_key(json!({ "owner": "ours", "tag": "open" }))),
        ('m', member.clone()),
        ('M', server.person("manager@example.com", "ours", "manager")),
        ('A', with_key(KEY)),
    ];
    eventually("the key has expired", || expired.call("GET /v1/links", Value::Null).status == 401);

    let make = |name: &str, number: usize| {
        let field = |reply: Reply, name: &str| reply.json(201)[name].as_str().unwrap().to_owned();
        let email = format!("person{number}@example.com");
        match name {
            "$N" => number.to_string(),
            "$LINK" => field(member.call("POST /v1/links", json!({ "url": "example.com", "reuse": false })), "code"),
            "$TAG" => field(
                member.call(
                    "POST /v1/links",
                    json!({ "url": "example.com", "title": format!("t{number}"), "tags": [format!("t{number}")] }),
                ),
                "title",
            ),
            "$TEMPLATE" => field(
                member.call("POST /v1/utm-templates", json!({ "name": format!("t{number}"), "utm_term": "x" })),
                "name",
            ),
            "$KEY" => field(server.api("POST /v1/keys", json!({ "owner": "ours" })), "id"),
            "$PERSON" => (server.person(&email, "ours", "viewer"), email).1,
            "$INVITATION" => {
                field(server.api("POST /v1/invitations", json!({ "owner": "ours", "email": email })), "id")
            }
            "$SHARE" => field(member.call("POST /v1/shares", json!({ "tag": "open" })), "id"),
            _ => field(
                member.call("POST /v1/webhooks", json!({ "url": "http://127.0.0.1:9/", "events": ["link.exhausted"] })),
                "id",
            ),
        }
    };
    let mut numbers = 0..;
    for [route, allowed, path, body] in rows() {
        let mut made: Option<String> = None;
        for (letter, caller) in &callers {
            let mut request = made.take().unwrap_or_else(|| format!("{path} {body}"));
            for name in ["$N", "$LINK", "$TAG", "$TEMPLATE", "$KEY", "$PERSON", "$INVITATION", "$SHARE", "$WEBHOOK"] {
                if request.contains(name) {
                    request = request.replace(name, &make(name, numbers.next().unwrap()));
                }
            }
            let (path, body) = request.split_once(' ').unwrap();
            let line = format!("{} {path}", route.split(' ').next().unwrap());
            let reply = if path.contains("/live") || path.ends_with("/complete") {
                // The one has no end, and the other is no text.
                let head = format!("{line} HTTP/1.0\r\n{}\r\n\r\n", caller.fields.join("\r\n"));
                Client::connect(caller.server).send(head).try_head().unwrap()
            } else {
                caller.call(&line, serde_json::from_str(body).unwrap_or_default())
            };
            let expected: &[u16] = match letter {
                // It takes no key at all.
                _ if line.contains("/worker/") => &[401],
                '-' => &[401],
                _ if allowed.contains(*letter) => &[200, 201, 204],
                _ => &[403, 404],
            };
            assert!(expected.contains(&reply.status), "{line} as {letter}: {} {}", reply.status, reply.body);
            let leaks = |word: &str| reply.status < 300 && reply.body.contains(word);
            assert!(
                !(*letter == 't' && leaks("secret") || *letter == 'o' && (leaks("tagged") || leaks("ours"))),
                "{line} as {letter}: {}",
                reply.body
            );
            made = (reply.status >= 400).then_some(request);
        }
    }
}
