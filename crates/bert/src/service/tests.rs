use std::{sync::Mutex, thread};

use super::*;
use crate::{Backend, Embedder, ModelOptions};

fn tiny() -> Embedder {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/bert/gelu");
    Embedder::open_with(&ModelOptions { backend: Backend::Cpu, ..ModelOptions::new(folder) })
        .unwrap()
}

#[test]
fn requests_share_a_batch_but_not_their_options_or_errors() {
    // The first batch holds up the only worker until the other requests have been tokenised.
    let (tokenised, was_tokenised) = crossbeam_channel::unbounded();
    let (ran, has_run) = crossbeam_channel::unbounded();
    let (release, is_released) = crossbeam_channel::unbounded::<()>();
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let seen = sizes.clone();
    let observe = move |event: Event| match event {
        Event::Ran { sequences, .. } => {
            seen.lock().unwrap().push(sequences);
            let _ = (ran.send(()), is_released.recv());
        }
        _ => tokenised.send(()).unwrap(),
    };
    let service = Service::start(Model::Embedder(tiny()), observe).unwrap();
    let options = |dimensions| EmbedOptions { dimensions, ..EmbedOptions::default() };
    let embed = |text, dimensions, call: &Call| {
        service.embed(&[Input::Text(text)], &options(dimensions), call)
    };

    let (plain, cancelled) = (Call::default(), Call::default());
    let [_, bad, short, whole, dropped] = thread::scope(|threads| {
        let first = threads.spawn(|| embed("mat", None, &plain));
        has_run.recv().unwrap();
        let all = [
            first,
            threads.spawn(|| embed("mat", Some(99), &plain)),
            threads.spawn(|| embed("cat", Some(4), &plain)),
            threads.spawn(|| embed("the river", None, &plain)),
            threads.spawn(|| embed("bridge", None, &cancelled)),
        ];
        assert_eq!(was_tokenised.iter().take(5).count(), 5);
        cancelled.cancelled.store(true, Ordering::Relaxed);
        // A request joins the queue just after it has been tokenised.
        thread::sleep(Duration::from_millis(500));
        drop(release);
        all.map(|thread| thread.join().unwrap())
    });

    assert_eq!(*sizes.lock().unwrap(), [1, 3]);
    assert!(matches!((bad, dropped), (Err(Error::Options(_)), Err(Error::Abandoned(_)))));
    for (shared, text, dimensions) in [(short, "cat", Some(4)), (whole, "the river", None)] {
        let shared = shared.unwrap().remove(0).vector;
        let alone = tiny().embed_with(&[text], &options(dimensions)).unwrap().remove(0).vector;
        assert_eq!(shared.len(), alone.len());
        assert!(shared.iter().zip(alone).all(|(a, b)| (a - b).abs() < 1e-5));
    }
}
