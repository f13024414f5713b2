//! Threads that work on pieces of a file at once, and give the results back in the file's order.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::Scope;

/// One thread reads the file, and cannot keep more busy.
const MOST_THREADS: usize = 4;

/// Pieces that each thread may have, done or not.
const PIECES: usize = 2;

pub fn size() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS)
}

pub struct Crew<I, O> {
    threads: Vec<(SyncSender<I>, Receiver<O>)>,
    given: usize,
    taken: usize,
}

impl<I: Send, O: Send> Crew<I, O> {
    pub fn new<'a>(scope: &'a Scope<'a, '_>, work: &'a (impl Fn(I) -> O + Sync)) -> Self
    where
        I: 'a,
        O: 'a,
    {
        let start = |_| {
            let ((giver, pieces), (results, taker)) = (sync_channel(PIECES), sync_channel(PIECES));
            scope.spawn(move || pieces.into_iter().try_for_each(|piece| results.send(work(piece))).is_ok());
            (giver, taker)
        };
        Self { threads: (0..size()).map(start).collect(), given: 0, taken: 0 }
    }

    /// If every thread has its fill, this first waits for the oldest result, and gives it.
    pub fn give(&mut self, piece: I) -> Option<O> {
        let oldest = (self.given - self.taken == PIECES * self.threads.len()).then(|| self.take()).flatten();
        // A thread that is gone has panicked, which its scope passes on.
        let _ = self.threads[self.given % self.threads.len()].0.send(piece);
        self.given += 1;
        oldest
    }

    /// `None` once all have been taken.
    pub fn take(&mut self) -> Option<O> {
        let results = (self.taken < self.given).then(|| &self.threads[self.taken % self.threads.len()].1)?;
        self.taken += 1;
        Some(results.recv().expect("no piece makes a thread panic"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_the_order_of_their_pieces() {
        let slow_at_times = |n: u64| {
            std::thread::sleep(std::time::Duration::from_micros(n % 3 * 200));
            n
        };
        std::thread::scope(|scope| {
            let mut crew = Crew::new(scope, &slow_at_times);
            let mut results: Vec<_> = (0..100).filter_map(|n| crew.give(n)).collect();
            results.extend(std::iter::from_fn(|| crew.take()));
            assert_eq!(results, Vec::from_iter(0..100));
        });
    }
}
