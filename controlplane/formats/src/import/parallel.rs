//! Converts a file's rows on several threads while it is being read, and keeps the results in the file's order.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{channel, sync_channel};

use pariter::IteratorExt;

use crate::events::{Emit, ImportError, ImportEvent};
use crate::read::EachRow;
use crate::row::Row;

/// One thread reads the file, and it cannot keep more than this many busy.
const MOST_THREADS: usize = 4;
/// The memory that the rows of one batch take. At most two batches for each thread are under way, and two more
/// are being filled or handed over.
const BATCH_BYTES: usize = 512 << 10;

pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS)
}

/// What comes of reading a file: its rows, and the reader's events in between.
pub enum Item<Rows> {
    Rows(Rows),
    Event(ImportEvent),
}

/// Runs `read` on a thread of its own and `convert` on [`threads`] others, and passes the results to `each` on the
/// calling thread. Returns what `read` returns. An error from `each` stops the reading.
pub fn map_rows<T: Send, Converted: Send>(
    read: impl FnOnce(&mut Emit<'_>, &mut EachRow<'_>) -> Result<T, ImportError> + Send,
    convert: impl Fn(&[Row]) -> Converted + Sync,
    each: impl FnMut(Item<Converted>) -> Result<(), ImportError>,
) -> Result<T, ImportError> {
    let (sender, items) = sync_channel(1);
    // Converted batches go back to the reading thread, which frees their rows. If another thread freed them, the two would
    // contend for the allocator's lock.
    let (hand_back, converted_batches) = channel();
    let send_all = move || {
        let send = |item| sender.send(item).map_err(|_| io::Error::from(ErrorKind::BrokenPipe));
        let (mut batch, mut size_bytes) = (Vec::new(), 0);
        let outcome = read(&mut |event| send(Item::Event(event)), &mut |row| {
            size_bytes += row.size_bytes();
            batch.push(row);
            if size_bytes >= BATCH_BYTES {
                send(Item::Rows(std::mem::replace(&mut batch, converted_batches.try_recv().unwrap_or_default())))?;
                batch.clear();
                size_bytes = 0;
            }
            Ok(())
        })?;
        send(Item::Rows(batch))?;
        Ok(outcome)
    };
    let convert_item = |item: Item<Vec<Row>>| match item {
        Item::Rows(batch) => {
            let converted = convert(&batch);
            let _ = hand_back.send(batch);
            Item::Rows(converted)
        }
        Item::Event(event) => Item::Event(event),
    };
    std::thread::scope(|scope| {
        let reader = scope.spawn(send_all);
        items
            .into_iter()
            .parallel_map_scoped_custom(scope, |map| map.threads(threads()), &convert_item)
            .try_for_each(each)?;
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(batch: &[Row]) -> Vec<u64> {
        batch.iter().map(|row| row.line).collect()
    }

    #[test]
    fn rows_come_back_in_the_order_of_the_file() {
        let mut found = Vec::new();
        let collect = |item| {
            if let Item::Rows(lines) = item {
                found.push(lines);
            }
            Ok(())
        };
        map_rows(|_, each| (0..50_000).map(Row::new).try_for_each(each), lines, collect).unwrap();
        assert!(found.len() > 2 * MOST_THREADS);
        assert_eq!(found.concat(), Vec::from_iter(0..50_000));
    }

    #[test]
    fn an_error_of_the_receiver_stops_a_reader_that_would_never_end() {
        let refuse = |_| Err(ImportError::Failed("the disk is full".into()));
        let outcome = map_rows(|_, each| (0..).map(Row::new).try_for_each(each), lines, refuse);
        assert_eq!(outcome.unwrap_err().to_string(), "the disk is full");
    }
}
