//! How much a distant or a frozen control plane slows down one that is beside the database.
//!
//! The control plane that starts first is likely to take the leases of the background jobs, so both orders are measured.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use carom_testing::Engine;
use serde_json::Value;

use super::deployment::{Deployment, Location, ROUND_TRIP};
use crate::Options;
use crate::process::wait_for;
use crate::report::{print_table, spread};

/// The clients of the other control plane. Each makes one link after the other.
const WRITERS: usize = 4;
const WARM_UP: Duration = Duration::from_secs(1);

/// How long a frozen control plane runs, and how long it is then stopped. It runs for little of the time, so that the
/// figure shows waiting for it, and not sharing the processors with it.
const RUNNING_MS: std::ops::Range<u64> = 10..40;
const FROZEN_MS: std::ops::Range<u64> = 250..750;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Neighbour {
    Absent,
    Distant,
    Frozen,
}

#[derive(Clone, Copy)]
struct Case {
    neighbour: Neighbour,
    /// 0 if the measured control plane starts first, and 1 if its neighbour does.
    measured: usize,
}

const CASES: [Case; 5] = [
    Case { neighbour: Neighbour::Absent, measured: 0 },
    Case { neighbour: Neighbour::Distant, measured: 0 },
    Case { neighbour: Neighbour::Distant, measured: 1 },
    Case { neighbour: Neighbour::Frozen, measured: 0 },
    Case { neighbour: Neighbour::Frozen, measured: 1 },
];

pub fn measure(options: &Options, postgres: &Engine, title: &str) -> Result<()> {
    let mut means_ms = CASES.map(|_| Vec::new());
    for _ in 0..options.rounds {
        for (case, means_ms) in CASES.iter().zip(&mut means_ms) {
            means_ms.push(case.mean_ms(options, postgres)?);
        }
    }
    let row = |(case, own): (&Case, &Vec<f64>)| {
        let ratios = own.iter().zip(&means_ms[0]).map(|(own, alone)| own / alone);
        vec![case.name(), spread(own.iter().copied(), 1), spread(ratios, 2)]
    };
    let rows: Vec<_> = CASES.iter().zip(&means_ms).map(row).collect();
    print_table(title, &["Another control plane", "Mean time, ms", "Alone = 1"], &rows);
    Ok(())
}

impl Case {
    fn name(self) -> String {
        let order = if self.measured == 0 { "second" } else { "first" };
        match self.neighbour {
            Neighbour::Absent => "None".into(),
            Neighbour::Distant => format!("Writes from {} ms away, and started {order}", ROUND_TRIP.as_millis()),
            Neighbour::Frozen => format!("Is frozen while it writes, and started {order}"),
        }
    }

    fn mean_ms(self, options: &Options, postgres: &Engine) -> Result<f64> {
        let mut locations = match self.neighbour {
            Neighbour::Absent => vec![],
            Neighbour::Distant => vec![Location::Far],
            Neighbour::Frozen => vec![Location::Near],
        };
        locations.insert(self.measured, Location::Near);
        let deployment = Deployment::start(options, postgres, &locations, &[self.measured])?;
        let (other, stop) = (1 - self.measured, AtomicBool::new(false));
        let write = || {
            while !stop.load(Relaxed) {
                deployment.create(other)?;
            }
            anyhow::Ok(())
        };
        let freeze = || {
            while !stop.load(Relaxed) {
                sleep(Duration::from_millis(fastrand::u64(RUNNING_MS)));
                deployment.planes[other].server.freeze_for(Duration::from_millis(fastrand::u64(FROZEN_MS)))?;
            }
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let writers = if self.neighbour == Neighbour::Absent { 0 } else { WRITERS };
            let mut threads: Vec<_> = (0..writers).map(|_| scope.spawn(write)).collect();
            let mean_ms = create_and_revoke(&deployment, self.measured, WARM_UP).and_then(|_| {
                threads.extend((self.neighbour == Neighbour::Frozen).then(|| scope.spawn(freeze)));
                create_and_revoke(&deployment, self.measured, Duration::from_secs(options.seconds))
            });
            stop.store(true, Relaxed);
            threads.into_iter().try_for_each(|thread| thread.join().expect("a writer does not panic")).and(mean_ms)
        })
    }
}

/// Returns the mean milliseconds from sending a create to the full receipt of its revocation.
fn create_and_revoke(deployment: &Deployment, plane: usize, duration: Duration) -> Result<f64> {
    let (control, mut total, mut count) = (&deployment.planes[plane], Duration::ZERO, 0);
    while total < duration {
        let began = Instant::now();
        let code = deployment.create(plane)?;
        wait_for("a full receipt", Duration::ZERO, || {
            let reply = control.call("DELETE", &format!("/v1/links/{code}"), &Value::Null)?;
            Ok(reply.headers().get("carom-edges-confirmed").is_some_and(|confirmed| confirmed == "1/1"))
        })?;
        (total, count) = (total + began.elapsed(), count + 1);
        let status = control.http.send("HEAD", deployment.edge_ports[0], &format!("/{code}"), String::new())?.status();
        ensure!(status == 410, "the edge answered {status} for a revocation that it had confirmed");
    }
    Ok(total.as_secs_f64() * 1e3 / f64::from(count))
}
