//! Control planes, their connections to the database, and what goes wrong with both.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use carom_engines::{EngineError, Result};
use carom_model::change::Change;
use carom_model::claims::ClaimName;
use carom_model::feed::ChangesQuery;
use carom_model::link::Link;
use carom_model::log_window::LogWindow;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::database::Database;
use super::{DISTANCES_MS, World};
use crate::shared::{
    Backlog, Ids, LogReading, NewLinks, Numbering, SHARDS, Shards, Survey, Tables, Unnumbered, Writer,
};
use crate::sql::Update;
use crate::traits::{Insertion, Put};

/// One in this many requests is lost, and so is one in this many replies.
const LOSS: u64 = 60;

pub struct Plane {
    pub writer: Writer<Connection>,
    pub connection: Arc<Connection>,
    /// How far it has followed the log for its look-ups. A crash loses it.
    pub window: tokio::sync::Mutex<Option<LogWindow>>,
}

impl Plane {
    pub fn start(world: &Arc<World>, distance_ms: u64) -> Arc<Self> {
        let (frozen_until, has_crashed) = (Mutex::new(Instant::now()), AtomicBool::new(false));
        let connection = Arc::new(Connection { world: Arc::downgrade(world), distance_ms, frozen_until, has_crashed });
        let writer = Writer::start(connection.clone(), Arc::new(Ids::new(Shards(SHARDS))), world.below(u64::MAX));
        Arc::new(Self { writer, connection, window: Default::default() })
    }
}

/// A control plane that freezes between its read of the backlog and its numbering is the stale holder of that job.
pub async fn inject_faults(world: Arc<World>) {
    loop {
        world.pause(600).await;
        let place = world.below(DISTANCES_MS.len() as u64) as usize;
        let connection = world.planes.lock()[place].connection.clone();
        if world.below(3) == 0 {
            connection.has_crashed.store(true, SeqCst);
            world.planes.lock()[place] = Plane::start(&world, connection.distance_ms);
        } else {
            *connection.frozen_until.lock() = Instant::now() + Duration::from_millis(world.below(400));
        }
    }
}

pub struct Connection {
    world: Weak<World>,
    distance_ms: u64,
    frozen_until: Mutex<Instant>,
    has_crashed: AtomicBool,
}

impl Connection {
    /// One round trip.
    pub async fn run<T>(&self, statement: impl FnOnce(&mut Database) -> T) -> Result<T> {
        let world = self.world.upgrade().unwrap();
        self.stay_alive().await?;
        self.travel(&world).await?;
        let reply = statement(&mut world.database.lock());
        self.travel(&world).await?;
        self.stay_alive().await.map(|()| reply)
    }

    async fn travel(&self, world: &World) -> Result<()> {
        sleep(Duration::from_millis(self.distance_ms + world.below(3))).await;
        if world.below(LOSS) == 0 { Err(lost()) } else { Ok(()) }
    }

    async fn stay_alive(&self) -> Result<()> {
        let thaw = *self.frozen_until.lock();
        sleep_until(thaw).await;
        if self.has_crashed.load(SeqCst) { Err(lost()) } else { Ok(()) }
    }
}

fn lost() -> EngineError {
    EngineError::silent("the database").of_unsure_commit()
}

#[async_trait]
impl Tables for Connection {
    async fn survey(&self, _: &[Insertion], names: &[ClaimName]) -> Result<Survey> {
        self.run(|database| database.survey(names)).await
    }

    async fn insert(&self, new: &NewLinks<'_>) -> Result<Put> {
        self.run(|database| database.insert(new)).await
    }

    async fn update(&self, updates: &[Update<'_>], unnumbered: Option<&Unnumbered>) -> Result<Put> {
        self.run(|database| database.update(updates, unnumbered)).await
    }

    async fn current(&self, changes: &[Change]) -> Result<(Vec<Link>, Vec<HashSet<u64>>)> {
        self.run(|database| database.current(changes)).await
    }

    async fn backlog(&self) -> Result<Backlog> {
        self.run(|database| database.backlog()).await
    }

    async fn number(&self, numbering: &Numbering) -> Result<Put> {
        self.run(|database| database.number(numbering)).await
    }

    async fn read_log(&self, query: &ChangesQuery) -> Result<LogReading> {
        self.run(|database| database.read_log(query, 0)).await
    }
}
