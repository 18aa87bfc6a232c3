//! The tracker on made-up scenes, in which each object's true identity is known.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;
use crate::Detection;

fn person(left: f32, top: f32, confidence: f32) -> Detection {
    Detection::new(0, confidence, [left, top, left + 40.0, top + 100.0])
}

fn ids(tracker: &mut Tracker, seconds: f32, mut found: Vec<Detection>) -> Vec<u64> {
    tracker.update(seconds.into(), &mut found);
    found.iter().map(|it| it.id.unwrap()).collect()
}

#[test]
fn people_who_pass_each_other_keep_their_ids_though_frames_are_dropped() {
    let mut rng = SmallRng::seed_from_u64(1);
    for (rate, dropped) in [(30, 0.0), (30, 0.33), (10, 0.33), (5, 0.0)] {
        let mut tracker = Tracker::default();
        let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
        for frame in 0..8 * rate {
            if frame > 1 && rng.random_bool(dropped) {
                continue;
            }
            let seconds = frame as f32 / rate as f32;
            // In each of five lanes, two walk towards each other at 2.5 widths a second.
            let walker = |row: usize| {
                let left =
                    if row.is_multiple_of(2) { 100.0 * seconds } else { 800.0 - 100.0 * seconds };
                let top = (row / 2 * 200 + row % 2 * 25) as f32;
                let [across, down] = [(); 2].map(|()| rng.random_range(-2.0..2.0));
                Detection { row, ..person(left + across, top + down, 0.7) }
            };
            let mut found = Vec::from_iter((0..10).map(walker));
            tracker.update(seconds.into(), &mut found);
            assert_eq!(found.len(), 10, "frame {frame} at {rate}");
            found.iter().for_each(|it| _ = seen.entry(it.row).or_default().insert(it.id));
        }
        assert!(seen.values().all(|ids| ids.len() == 1), "{rate} {dropped}: {seen:?}");
    }
}

#[test]
fn an_object_keeps_its_id_while_hidden_for_no_longer_than_the_memory() {
    for (hidden, id) in [(15, 1), (25, 2)] {
        let mut tracker = Tracker::default();
        let mut last = Vec::new();
        for frame in 0..50 {
            let seconds = frame as f32 / 10.0;
            let is_seen = !(20..20 + hidden).contains(&frame);
            let found = Vec::from_iter(is_seen.then(|| person(60.0 * seconds, 0.0, 0.7)));
            last = ids(&mut tracker, seconds, found);
        }
        assert_eq!(last, [id]);
    }
}

/// Every id that one object gets, whose left and right edges in each frame are these.
fn ids_of_one(rate: f32, edges: impl IntoIterator<Item = (f32, f32)>) -> BTreeSet<u64> {
    let mut tracker = Tracker::default();
    let frame = |(number, (left, right))| {
        let found = Detection::new(0, 0.9, [left, 0.0, right, 60.0]);
        ids(&mut tracker, number as f32 / rate, vec![found])
    };
    edges.into_iter().enumerate().flat_map(frame).collect()
}

#[test]
fn an_object_that_enters_and_slides_behind_a_wall_keeps_its_id() {
    for (rate, step) in [(15.0, 9.0), (30.0, 5.0), (10.0, 30.0)] {
        let shown = |frame| match 6.0 + step * frame as f32 {
            right @ ..360.0 => ((right - 60.0).max(0.0), right.min(300.0)),
            right => ((right - 60.0).max(450.0), right),
        };
        assert_eq!(ids_of_one(rate, (0..150).map(shown)), [1].into(), "at {rate}");
    }
}

#[test]
fn an_object_that_moves_further_than_its_width_in_a_frame_keeps_its_id() {
    let edges = (0..20).map(|frame| (50.0 * frame as f32, 50.0 * frame as f32 + 40.0));
    assert_eq!(ids_of_one(30.0, edges), [1].into());
}

#[test]
fn an_object_that_is_found_in_every_other_frame_gets_an_id() {
    let tracker = &mut Tracker::default();
    let found = [0, 1, 2, 3].map(|frame| {
        let found = Vec::from_iter((frame % 2 == 1).then(|| person(0.0, 0.0, 0.6)));
        ids(tracker, frame as f32 / 30.0, found)
    });
    assert_eq!(found.concat(), [1]);
}

#[test]
fn the_memory_counts_seconds_at_any_rate() {
    for (memory, times) in [(60, [0.0, 0.1, 15.0, 15.1]), (2, [0.0, 0.001, 0.7, 0.701])] {
        let memory = Duration::from_secs(memory);
        let tracker = &mut Tracker::new(Settings { memory, ..Settings::default() });
        let seen = |index| Vec::from_iter((index != 2).then(|| person(0.0, 0.0, 0.9)));
        let found = [0, 1, 2, 3].map(|index| ids(tracker, times[index], seen(index)));
        assert_eq!(found.concat(), [1; 3]);
    }
}

#[test]
fn a_faint_box_continues_a_track_but_starts_none() {
    let tracker = &mut Tracker::default();
    assert_eq!(ids(tracker, 0.0, vec![person(0.0, 0.0, 0.7), person(500.0, 0.0, 0.15)]), [1]);
    for seconds in [0.1, 0.2, 0.3] {
        assert_eq!(
            ids(tracker, seconds, vec![person(500.0, 0.0, 0.15), person(1.0, 0.0, 0.15)]),
            [1]
        );
    }
}

#[test]
fn a_box_of_one_frame_gets_no_id_unless_the_model_is_sure() {
    let tracker = &mut Tracker::default();
    ids(tracker, 0.0, vec![]);
    assert_eq!(ids(tracker, 0.1, vec![person(0.0, 0.0, 0.5), person(300.0, 0.0, 0.5)]), [0_u64; 0]);
    assert_eq!(ids(tracker, 0.2, vec![person(600.0, 0.0, 0.9), person(0.0, 0.0, 0.5)]), [2, 1]);
}

#[test]
fn an_object_whose_class_wavers_is_one_object() {
    let tracker = &mut Tracker::default();
    let of_class = |class| Detection { class, ..person(0.0, 0.0, 0.9) };
    assert_eq!(ids(tracker, 0.0, vec![of_class(2), of_class(7)]), [1]);
    assert_eq!(ids(tracker, 0.1, vec![of_class(7)]), [1]);
    assert_eq!(ids(tracker, 0.2, vec![of_class(2), of_class(7)]), [1]);

    let late = |class| Detection { class, ..person(500.0, 0.0, 0.6) };
    let found = [0.3, 0.4, 0.5].map(|seconds| ids(tracker, seconds, vec![late(2), late(7)]));
    assert_eq!(found, [vec![], vec![2], vec![2]]);
}

#[test]
fn a_slow_source_is_followed_but_not_across_a_long_break() {
    let tracker = &mut Tracker::default();
    let found =
        [0.0, 5.0, 10.0, 60.0].map(|seconds| ids(tracker, seconds, vec![person(0.0, 0.0, 0.7)]));
    assert_eq!(found, [[1], [1], [1], [2]]);
}

#[test]
fn any_boxes_and_any_clock_give_distinct_ids_and_bounded_memory() {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut tracker = Tracker::default();
    let mut seconds = 0.0;
    for frame in 0..6000 {
        // For the second half, the clock stands still.
        let steps = [0.04, 0.04, 0.04, 0.0, -3.0, 1.0];
        seconds += if frame < 3000 { steps[rng.random_range(0..6)] } else { 0.0 };
        let mut found = Vec::from_iter((0..rng.random_range(0..4)).map(|_| {
            let mut it =
                person(rng.random_range(0.0..1e4), rng.random_range(0.0..1e4), rng.random());
            it.right += [0.0, 0.0, 0.0, -40.0, -99.0, 3e38, f32::NAN][rng.random_range(0..7)];
            it
        }));
        tracker.update(if frame == 99 { f64::NAN } else { seconds }, &mut found);
        assert_eq!(BTreeSet::from_iter(found.iter().map(|it| it.id.unwrap())).len(), found.len());
        // It remembers at most 1,000 beside the three in view.
        assert!(tracker.objects() <= 1003);
    }
}
