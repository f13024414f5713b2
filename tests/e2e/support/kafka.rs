//! Looks at a topic with a stock client, kafka-python.

use super::{Engine, python, run_tool};

fn run(script: &str, broker: &Engine, arguments: &[&str]) -> String {
    run_tool(python(script).arg(format!("127.0.0.1:{}", broker.port())).args(arguments))
}

/// None, if the topic does not exist yet.
pub fn values(broker: &Engine, topic: &str) -> Vec<String> {
    let script = "import kafka, sys
consumer = kafka.KafkaConsumer(bootstrap_servers=sys.argv[1], consumer_timeout_ms=1500, auto_offset_reset='earliest')
consumer.assign([kafka.TopicPartition(sys.argv[2], n) for n in consumer.partitions_for_topic(sys.argv[2]) or []])
for record in consumer if consumer.assignment() else []:
    print(record.value.decode())";
    run(script, broker, &[topic]).lines().map(String::from).collect()
}

pub fn create_with_one_partition(broker: &Engine, topic: &str) {
    let script = "import sys
from kafka.admin import KafkaAdminClient, NewTopic
KafkaAdminClient(bootstrap_servers=sys.argv[1]).create_topics([NewTopic(sys.argv[2], 1, 1)])";
    run(script, broker, &[topic]);
}

/// tansu lacks Kafka's `CreatePartitions`, so they are added to its own database, in which this is the only topic.
pub fn grow_to(broker: &Engine, partitions: usize) {
    let script = "import sqlite3, sys
with sqlite3.connect(sys.argv[1], timeout=30) as db:
    for n in range(int(sys.argv[2])):
        if (added := db.execute('INSERT OR IGNORE INTO topition (topic, partition) SELECT id, ? FROM topic', [n])).rowcount:
            db.execute('INSERT INTO watermark (topition) VALUES (?)', [added.lastrowid])
    db.execute('UPDATE topic SET partitions = ?', [int(sys.argv[2])])";
    run_tool(python(script).arg(broker.path("tansu.db")).arg(partitions.to_string()));
}
