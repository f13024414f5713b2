//! Stores and journals that go back in time without a word, as when a virtual machine is rolled back.

use std::fs;
use std::path::Path;

use crate::support::*;

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    run_tool(tool("cp", &["-a"]).args([from, to]));
}

/// With `save` false, `turn` puts back what it has saved. The control plane is stopped meanwhile.
fn a_rewind_is_noticed_after_the_store_has_passed_the_edge(mut control: Carom, mut turn: impl FnMut(&Carom, bool)) {
    control.alias("old");
    let mut edge = control.edge("one", "");
    control.stop();
    turn(&control, true);
    control.start();
    let lost: Vec<_> = (0..20).map(|n| format!("lost-{n}")).collect();
    lost.iter().for_each(|alias| control.alias(alias));
    assert_eq!(control.revoke(&lost[0]).receipt(), ("1/1", None));
    edge.stop();
    control.stop();
    turn(&control, false);
    control.start();

    assert_eq!(control.revoke("old").receipt(), ("0/1", Some("one")));
    let new = control.create_many(30);
    edge.start();
    eventually("the receipt is full", || control.revoke("old").receipt() == ("1/1", None));
    assert_eq!(["old", &new[0], &new[29], &lost[1]].map(|code| edge.status_of(code)), [410, 302, 302, 404]);
    control.await_log("gone back in time");
}

#[test]
fn a_data_directory_that_is_rolled_back_is_noticed_after_it_has_passed_the_edge() {
    a_rewind_is_noticed_after_the_store_has_passed_the_edge(Carom::control(""), |control, save| {
        let (data, saved) = (control.path("data"), control.path("saved"));
        if save { copy(&data, &saved) } else { copy(&saved, &data) }
    });
}

fn turn_engine(engine: &mut Engine, save: bool) {
    engine.kill();
    let (data, saved) = (engine.path("data"), engine.path("saved"));
    if save {
        copy(&data, &saved)
    } else {
        copy(&saved, &data)
    }
    engine.restart();
}

#[test]
#[ignore = "make test-cluster"]
fn a_shared_database_that_is_rolled_back_is_noticed_after_it_has_passed_the_edge() {
    for name in ["postgres", "cockroach"] {
        let mut engine = Engine::start(name);
        let control = Carom::control(&format!("--store {}", engine.url()));
        a_rewind_is_noticed_after_the_store_has_passed_the_edge(control, |_, save| turn_engine(&mut engine, save));
    }
}

#[test]
#[ignore = "make test-cluster"]
fn what_an_edge_confirmed_before_a_rewind_counts_for_nothing_in_a_control_plane_that_kept_running() {
    let mut engine = Engine::start("postgres");
    let control = Carom::control(&format!("--store {}", engine.url()));
    control.alias("old");
    let edge = control.edge("one", "");
    turn_engine(&mut engine, true);
    let lost = control.create_many(20);
    eventually("the receipt is full", || control.revoke(&lost[0]).receipt() == ("1/1", None));
    edge.freeze();
    turn_engine(&mut engine, false);
    assert_eq!(control.revoke("old").receipt(), ("0/1", Some("one")));
    edge.thaw();
    eventually("the receipt is full", || control.revoke("old").receipt() == ("1/1", None));
    assert_eq!((edge.status_of("old"), edge.status_of(&lost[1])), (410, 404));
}

#[test]
fn a_snapshot_from_before_a_rewind_is_given_to_no_edge_for_good() {
    let mut control = Carom::control("");
    control.alias("old");
    control.stop();
    copy(&control.path("data/control"), &control.path("saved"));
    control.start();
    control.alias("lost");
    control.publish();
    control.stop();
    // The snapshots are on a disk that is not rolled back, and are only looked at again once the store has passed them.
    copy(&control.path("data/control/snapshots"), &control.path("snapshots"));
    copy(&control.path("saved"), &control.path("data/control"));
    control.start();
    control.revoke("old");
    control.alias("new");
    control.stop();
    copy(&control.path("snapshots"), &control.path("data/control/snapshots"));
    control.start();
    let edge = control.edge("one", "");
    assert_eq!(["old", "new", "lost"].map(|code| edge.status_of(code)), [410, 302, 404]);
}

#[test]
fn an_edge_whose_journal_has_lost_a_confirmed_revocation_does_not_serve_the_link() {
    let mut control = Carom::control("");
    control.alias("a");
    let mut edge = control.edge("one", "");
    assert_eq!(control.revoke("a").receipt(), ("1/1", None));
    control.kill();
    edge.kill();
    let journal = fs::File::options().write(true).open(edge.path("data/edge/journal")).unwrap();
    journal.set_len(journal.metadata().unwrap().len() - 5).unwrap();
    edge.start();
    assert_eq!(edge.status_of("a"), 503);
    edge.await_log("cut short");
    control.start();
    eventually("the edge has caught up", || edge.status_of("a") == 410);
}
