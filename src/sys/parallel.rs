//! File work on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

const MAX_THREADS: usize = 8;

/// Gives each item's result, in their order, or the first error. A thread takes `batch` items at a time, and
/// none begins another batch after an error.
pub fn map<T: Sync, R: Send>(
    items: &[T],
    batch: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    if items.len() <= batch {
        return items.iter().map(work).collect();
    }
    let (batches, next) = (Vec::from_iter(items.chunks(batch)), AtomicUsize::new(0));
    let worker = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = batches.get(index) else { return done };
            let results: Result<Vec<R>> = batch.iter().map(&work).collect();
            done.push((index, results.inspect_err(|_| next.store(batches.len(), Ordering::Relaxed))));
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut done = std::thread::scope(|scope| {
        let helpers = Vec::from_iter((1..threads.min(batches.len())).map(|_| scope.spawn(worker)));
        let mut done = worker();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|(index, _)| *index);
    let mut results = Vec::with_capacity(items.len());
    for (_, batch) in done {
        results.extend(batch?);
    }
    Ok(results)
}
