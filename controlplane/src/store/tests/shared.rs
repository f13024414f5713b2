//! What only a store that several processes share must do.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::background::Board;

async fn open(url: &str) -> Result<PostgresStore> {
    PostgresStore::open(&Form::STORE.parse(url).unwrap()).await
}

pub async fn all_checks(engine: &Engine) {
    let url = engine.url();
    let stores: Vec<_> = join_all([(); 3].map(|()| open(&url))).await.into_iter().map(Result::unwrap).collect();
    let origins = join_all(stores.iter().map(async |store| store.installation().await.unwrap().origin)).await;
    assert_eq!(origins, [origins[0]; 3], "those that start at once make one installation");

    let mut hints = stores[2].hints();
    for alias in 0..10 {
        let claims =
            join_all(stores[..2].iter().map(|store| claim(store, draft(&format!("~alias-{alias}"), "o")))).await;
        assert_eq!(claims.iter().flatten().collect::<Vec<_>>(), [&Conflict::Taken]);
    }
    hints.changed().await.unwrap();

    for (holder, now_ms, is_given) in
        [(1, 0, true), (2, 9, false), (1, 9, true), (2, 18, false), (2, 19, true), (1, 20, false)]
    {
        assert_eq!(stores[holder as usize].take_job("job", holder, now_ms, now_ms + 10).await.unwrap(), is_given);
    }
    a_commit_that_is_cut_off_makes_one_link(engine, &url).await;

    crate::engines::Postgres::open(
        &Form::STORE.parse(&url).unwrap(),
        &crate::engines::Part { name: "store", migrations: &[""; 20] },
    )
    .await
    .unwrap();
    assert!(matches!(open(&url).await, Err(StoreError::Newer { found: 20, .. })));
}

/// A relay drops the connection at every other commit: by turns before the database has it, and after.
async fn a_commit_that_is_cut_off_makes_one_link(engine: &Engine, url: &str) {
    let (listener, port, commits) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), engine.port(), Arc::new(AtomicUsize::new(0)));
    let relayed = url.replace(&port.to_string(), &listener.local_addr().unwrap().port().to_string());
    let counted = commits.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (commits, (mut requests, mut back)) = (counted.clone(), client.into_split());
            let (mut replies, mut forth) = TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            let answering = tokio::spawn(async move { tokio::io::copy(&mut replies, &mut back).await });
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(size @ 1..) = requests.read(&mut buffer).await {
                    let turn = buffer[..size].ends_with(b"; COMMIT\0").then(|| commits.fetch_add(1, SeqCst) % 4);
                    if matches!(turn, Some(0 | 2)) {
                        answering.abort();
                    }
                    if turn == Some(0) || forth.write_all(&buffer[..size]).await.is_err() {
                        return;
                    } else if turn == Some(2) {
                        return tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                    }
                }
            });
        }
    });
    let store = open(&relayed).await.unwrap();
    let before = store.log().await.unwrap().head.sequence;
    for number in 0..9 {
        assert_eq!(claim(&store, draft(&format!("~cut-{number}"), "o")).await, None);
        assert!(find(&store, &format!("cut-{number}")).await.is_some());
    }
    assert_eq!(store.log().await.unwrap().head.sequence, before + 9);
    assert!(commits.load(SeqCst) >= 12, "the relay has cut commits off");
}

pub async fn tls_is_verified(engine: &Engine) {
    let (url, authority) = (engine.url(), format!("?sslrootcert={}", engine.path("ca.pem").display()));
    assert_eq!(claim(&open(&format!("{url}{authority}")).await.unwrap(), draft("a", "o")).await, None);
    for wrong in [format!("{url}?sslmode=require"), url.replace("127.0.0.1", "localhost") + &authority] {
        let error = open(&wrong).await.err().unwrap().to_string();
        assert!(error.contains("certificate"), "{error}");
    }
}
