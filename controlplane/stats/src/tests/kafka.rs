//! The topic, on a real broker.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use carom_engines::Form;

use super::*;

fn batches(numbers: Range<u64>, clicks: usize) -> Vec<ClickBatch> {
    numbers.flat_map(|number| [1, 2].map(|boot| batch(boot, number, &vec![click(0, START); clicks]).batch)).collect()
}

async fn assert_holds(topic: &Topic, mut expected: Vec<ClickBatch>) {
    let mut offsets = (0..topic.partition_count().await.unwrap()).map(|partition| (partition, 0)).collect();
    let mut fetched = Vec::new();
    while let Fetched { batches, lag } = topic.fetch(&mut offsets).await.unwrap()
        && (lag > 0 || !batches.is_empty())
    {
        fetched.extend(batches);
    }
    [&mut fetched, &mut expected].into_iter().for_each(|batches| batches.sort_by_key(|batch| batch.id.boot));
    assert!(fetched == expected, "{} of {}", fetched.len(), expected.len());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn the_topic_keeps_each_boots_batches_in_order_through_a_kill_of_its_broker() {
    let mut broker = Engine::start("tansu");
    let topic = Topic::new(&Form::KAFKA.parse(&broker.url()).unwrap()).unwrap();
    topic.produce(batches(1..9, 9000), DELIVERED_MS).await.unwrap();
    broker.kill();
    assert!(topic.produce(batches(9..10, 9000), DELIVERED_MS).await.is_err());
    broker.restart();
    topic.produce(batches(9..12, 9000), DELIVERED_MS).await.unwrap();
    assert_holds(&topic, batches(1..12, 9000)).await;
}

/// tansu has no quotas, so a relay makes its replies say what Kafka's do under one. It also puts its own port into the
/// metadata. In versions 3 to 8 of `Produce`, a reply ends with its throttle time.
fn throttling_relay(broker: u16, throttled: Arc<AtomicUsize>) -> u16 {
    const PRODUCE: [u8; 2] = [0, 0];
    const METADATA: [u8; 2] = [0, 3];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let read = |from: &mut TcpStream| {
        let mut frame = vec![0; 4];
        from.read_exact(&mut frame)?;
        frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
        from.read_exact(&mut frame[4..]).map(|()| frame)
    };
    let relay = move |mut client: TcpStream, throttled: Arc<AtomicUsize>| -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", broker))?;
        loop {
            let request = read(&mut client)?;
            server.write_all(&request)?;
            let mut reply = read(&mut server)?;
            if request[4..6] == PRODUCE {
                reply.last_chunk_mut::<4>().unwrap().copy_from_slice(&100_u32.to_be_bytes());
                throttled.fetch_add(1, SeqCst);
            } else if request[4..6] == METADATA {
                let place = reply.windows(4).position(|bytes| bytes == u32::from(broker).to_be_bytes()).unwrap();
                reply[place..place + 4].copy_from_slice(&u32::from(port).to_be_bytes());
            }
            client.write_all(&reply)?;
        }
    };
    std::thread::spawn(move || {
        for (client, throttled) in listener.incoming().flatten().zip(std::iter::repeat(throttled)) {
            std::thread::spawn(move || relay(client, throttled));
        }
    });
    port
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn a_record_that_the_broker_has_stored_is_not_sent_again_for_a_throttle() {
    let (broker, throttled) = (Engine::start("tansu"), Arc::default());
    let port = throttling_relay(broker.port(), Arc::clone(&throttled));
    let url = broker.url().replace(&broker.port().to_string(), &port.to_string());
    let (topic, began) = (Topic::new(&Form::KAFKA.parse(&url).unwrap()).unwrap(), std::time::Instant::now());
    topic.produce(batches(1..4, 1), DELIVERED_MS).await.unwrap();
    assert!(throttled.load(SeqCst) == 6 && began.elapsed() >= Duration::from_millis(500));
    assert_holds(&topic, batches(1..4, 1)).await;
}
