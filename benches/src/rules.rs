//! Measures what three routing rules add to a redirect, for a visitor who has to be checked against all of them.

use std::sync::Arc;

use carom_dataplane::bench::Rig;
use carom_link::{Behaviour, Gate, Record, Routing, Rule, State};
use carom_snapshot::Builder;

use crate::stages::{HOT_LINKS, ROUNDS, timed};
use crate::{Fixture, compare, finish_and_map, key_of, request_for, target_of};

pub fn run(fixture: &Fixture) {
    let directory = tempfile::tempdir().expect("a temporary folder");
    let geoip = directory.path().join("countries.mmdb");
    let mut writer = mmdb_writer::Writer::new("Bench-Country");
    let record = serde_json::json!({ "continent": { "code": "EU" }, "country": { "geoname_id": 1, "iso_code": "SE" } });
    writer.insert("127.0.0.0/24".parse::<ipnet::IpNet>().expect("a range"), &record).expect("a record");
    std::fs::write(&geoip, writer.to_bytes().expect("a database")).expect("room on the disk");

    let texts = |items: &[&str]| items.iter().map(|&item| item.to_owned()).collect::<Vec<_>>();
    let to = |place: &str| Rule { url: target_of(place), ..Rule::default() };
    let three = vec![
        Rule { device: texts(&["ios"]), ..to("ios") },
        Rule { language: texts(&["es", "pt"]), ..to("es") },
        Rule { country: texts(&["DE", "AT", "CH"]), ..to("de") },
    ];
    let codes = &fixture.codes[..HOT_LINKS];
    let contender = |name, rules: Vec<Rule>| {
        let (path, routing) = (directory.path().join(rules.len().to_string()), Routing { rules, split: Vec::new() });
        let mut builder = Builder::new(&path).expect("a builder");
        for code in codes {
            let record = Record::encode_with(
                1,
                State::Active,
                &Behaviour::default(),
                &target_of(code),
                &routing,
                Gate::default(),
            );
            builder.add(key_of(code).as_key(), &record, 0).expect("room on the disk");
        }

        let (mut rig, mut output) = (Rig::new(Arc::new(finish_and_map(builder, &path))), Vec::new());
        rig.read_geoip(&geoip).expect("a good database");
        let requests: Vec<_> = codes.iter().map(|code| request_for(code)).collect();
        let mut answer = move |count: usize, output: &mut Vec<u8>| {
            output.clear();
            rig.advance(&requests[count % HOT_LINKS], output);
            rig.discard_clicks();
        };
        answer(0, &mut output);
        assert!(String::from_utf8_lossy(&output).contains(&target_of(&codes[0])), "a rule has taken the visitor");
        timed(name, move |count| answer(count, &mut output))
    };
    let contenders = vec![
        contender("a plain link", Vec::new()),
        contender("rules by device, language and country, of which none holds", three),
    ];
    compare("A whole hit, with rules", ROUNDS, contenders);
}
