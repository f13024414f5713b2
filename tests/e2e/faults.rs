//! Short fault runs. `make perf` has the long ones.

use std::path::Path;

use carom_testing::faults::{self, Database};

use crate::support::BINARY;

/// One round, in which every kind of fault comes up.
const FAULTS: usize = 50;

fn every_promise_holds(database: Database, seed: u64) {
    let report = faults::run(Path::new(BINARY), database, seed, FAULTS);
    if let Some(failure) = report.failure() {
        panic!("{failure}");
    }
}

#[test]
#[ignore = "make test-cluster"]
fn every_acknowledged_write_and_receipt_holds_through_random_faults_on_postgres() {
    every_promise_holds(Database::Postgres, 1);
}

#[test]
#[ignore = "make test-cluster"]
fn every_acknowledged_write_and_receipt_holds_through_random_faults_on_three_cockroachdb_nodes() {
    every_promise_holds(Database::Cockroach, 2);
}

#[test]
#[cfg(feature = "dynamodb")]
#[ignore = "make test-cluster"]
fn every_acknowledged_write_and_receipt_holds_through_random_faults_with_dynamodb_redis_and_a_hot_set() {
    every_promise_holds(Database::DynamoDb, 3);
}
