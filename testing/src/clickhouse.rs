//! ClickHouse as two shards of two replicas, with its ZooKeeper.

use crate::{Engine, SCRIPT, two_free_ports};

pub struct ClickHouseCluster {
    /// The first two are the replicas of one shard.
    pub servers: [Engine; 4],
    _zookeeper: Engine,
}

impl ClickHouseCluster {
    pub fn start() -> Self {
        let zookeeper = Engine::start("zookeeper");
        // Each server takes its port and the next two.
        let ports = [(); 4].map(|()| (two_free_ports(), two_free_ports()).0);
        let mut servers =
            ports.map(|port| Engine::new("clickhouse", SCRIPT, [&[port, zookeeper.port()], &ports[..]].concat()));
        servers.iter_mut().for_each(Engine::spawn);
        servers.iter_mut().for_each(Engine::await_ready);
        Self { servers, _zookeeper: zookeeper }
    }

    /// The setting for a new database.
    pub fn url(&self) -> String {
        let (url, hosts) =
            (self.servers[0].url(), self.servers.each_ref().map(|one| format!("127.0.0.1:{}", one.port())));
        format!("http://{}/{}?cluster=carom", hosts.join(","), url.rsplit('/').next().unwrap())
    }
}
