//! The tracker on made-up scenes, in which each object's true identity is known.

use std::collections::{BTreeMap, BTreeSet};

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
        // It remembers for at most 480 frames, in each of which three objects may come.
        assert!(tracker.objects() <= 3 * 481);
    }
}
