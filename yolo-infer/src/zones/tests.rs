use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use super::{What::*, *};
use crate::{Detection, track::Tracker};

/// What a rule makes of a 40 x 100 box whose feet are at each place in turn, ten times a second, in a
/// frame of 1000 x 1000. The box is missing where a place is.
fn follow(rule: &Rule, feet: impl IntoIterator<Item = Option<[f32; 2]>>) -> Vec<Passage> {
    let (mut tracker, names) = (Tracker::default(), ["cat".into(), "dog".into()]);
    let mut counter = Counter::new(rule.clone(), &names);
    let mut all = Vec::new();
    for (frame, place) in feet.into_iter().enumerate() {
        // The model takes it for a cat now and then.
        let class = usize::from(frame % 5 != 4);
        let found =
            place.map(|[x, y]| Detection::new(class, 0.9, [x - 20.0, y - 100.0, x + 20.0, y]));
        let (seconds, mut found) = (frame as f64 / 10.0, Vec::from_iter(found));
        tracker.update(seconds, &mut found);
        all.extend(counter.update(seconds, (1000, 1000), &found, &tracker));
    }
    all.extend(counter.finish());
    all
}

/// Steps of about 5 pixels along a path.
fn walk(corners: &[[f32; 2]]) -> Vec<Option<[f32; 2]>> {
    let leg = |ends: &[[f32; 2]]| {
        let (a, b) = (ends[0], ends[1]);
        let steps = ((b[0] - a[0]).hypot(b[1] - a[1]) / 5.0) as usize;
        (0..steps).map(move |step| {
            Some([0, 1].map(|at| a[at] + (b[at] - a[at]) * step as f32 / steps as f32))
        })
    };
    corners.windows(2).flat_map(leg).collect()
}

fn whats(passages: &[Passage]) -> Vec<What> {
    passages.iter().map(|it| it.what).collect()
}

fn door() -> Rule {
    Rule::line("door", [0.3, 0.5], [0.7, 0.5])
}

fn yard() -> Rule {
    Rule::zone("yard", &[[0.3, 0.5], [0.7, 0.5], [0.7, 0.8], [0.3, 0.8]])
}

#[test]
fn a_line_counts_each_way_and_only_between_its_ends() {
    let check = |path: &[[f32; 2]], expected: &[What]| {
        assert_eq!(whats(&follow(&door(), walk(path))), expected)
    };
    check(&[[500., 400.], [500., 600.], [450., 400.]], &[In, Out]);
    check(&[[800., 400.], [800., 600.]], &[]);
    check(
        &[[500., 400.], [500., 600.], [800., 600.], [800., 400.], [500., 400.], [500., 600.]],
        &[In, In],
    );
    check(&[[500., 400.], [500., 506.], [500., 400.]], &[]);
    check(&[[500., 497.], [500., 600.]], &[In]);
}

#[test]
fn a_line_near_the_edge_counts_those_who_leave_too() {
    let sill = Rule::line("sill", [0.0, 0.993], [1.0, 0.993]);
    let path = [walk(&[[500., 900.], [500., 1000.]]), walk(&[[500., 1000.], [500., 900.]])];
    assert_eq!(whats(&follow(&sill, path.concat())), [In, Out]);
}

#[test]
fn jitter_and_dropped_frames_change_no_count() {
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..50 {
        let stop = vec![Some([500.0, 500.0]); 100];
        let path = [walk(&[[500., 400.], [500., 500.]]), stop, walk(&[[500., 500.], [500., 900.]])];
        let shake = |place: Option<[f32; 2]>| {
            place
                .filter(|_| rng.random_ratio(2, 3))
                .map(|it| it.map(|at| at + rng.random_range(-6.0..6.0)))
        };
        let path = Vec::from_iter(path.concat().into_iter().map(shake));
        assert_eq!(whats(&follow(&door(), path.clone())), [In]);
        assert_eq!(whats(&follow(&yard(), path)), [Enter, Exit]);
    }
}

#[test]
fn a_stay_lasts_until_the_object_was_last_seen_inside() {
    let through = follow(&yard(), walk(&[[500., 400.], [500., 900.]]));
    assert_eq!((whats(&through), through[1].dwell), (vec![Enter, Exit], Some(6.0)));
    let lost = follow(&yard(), [vec![Some([500.0, 600.0]); 11], vec![None; 50]].concat());
    assert_eq!((whats(&lost), lost[1].dwell), (vec![Enter, Exit], Some(1.0)));
    // A box that the frame cuts off stands on the side of a zone that reaches that far.
    let whole = Rule::zone("all", &[[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]);
    assert_eq!(whats(&follow(&whole, [Some([500.0, 1000.0])])), [Enter, Exit]);
}

#[test]
fn an_object_has_its_usual_class_and_the_rules_anchor() {
    let path = || walk(&[[500., 400.], [500., 540.]]);
    let only = |class: &str| follow(&Rule { classes: vec![class.into()], ..door() }, path());
    assert_eq!((only("cat").len(), only("dog")[0].class), (0, 1));
    assert_eq!(follow(&Rule { anchor: Anchor::Centre, ..door() }, path()), []);
}

const TEXT: &str = "# The shop.\n[[zone]]\nname = \"yard\" # behind it\n\
                    points = [[0.3, 0.5], [0.7, 0.5],\n  [0.7, 0.8], [0.3, 0.8]]\n\n\
                    # The way in.\n[[line]]\nname = 'door'\npoints = [[0.3, 0.5], [0.7, 0.5]]\n";

#[test]
fn a_mistake_names_its_line() {
    assert_eq!(parse(&TEXT.replace('\n', "\r\n")).unwrap(), [yard(), door()]);
    for (old, new, line, problem) in [
        ("[[line]]", "[line]", 8, "starts with [[line]]"),
        ("[[line]]", "[[lines]]", 8, "`lines` is out of place"),
        ("name = 'door'", "nmae = 'door'", 9, "a line has no `nmae`"),
        ("name = 'door'", "", 8, "this line has no `name`"),
        ("'door'", "door", 9, "quoted"),
        ("'door'", "' '", 9, "a name is"),
        ("0.5]]", "540]]", 10, "not pixels"),
        ("0.5]]", "nan]]", 10, "not pixels"),
        ("[0.7, 0.5]]", "[0.3, 0.5]]", 10, "two different points"),
        ("[0.7, 0.5]]", "0.7, 0.5]", 10, "a list of pairs"),
        ("[0.7, 0.8], [0.3, 0.8]", "[0.3, 0.8], [0.7, 0.8]", 4, "cross each other"),
        ("[0.7, 0.8], [0.3, 0.8]", "[0.9, 0.5]", 4, "no area"),
    ] {
        let mistake = parse(&TEXT.replace(old, new)).unwrap_err();
        assert!(mistake.line == line && mistake.problem.contains(problem), "{new}: {mistake}");
    }
}

#[test]
fn an_edit_keeps_the_rest_and_any_name_stays_text() {
    let mut rng = SmallRng::seed_from_u64(2);
    for _ in 0..200 {
        let parts = ["\"", "'", "\\", "[[zone]]", "#", "猫", " = ", "'''", "a"];
        let mut word = || String::from_iter((0..4).map(|_| *parts.choose(&mut rng).unwrap()));
        let (name, source, classes) = (word(), Some(word()), vec![word(), "a\nb".into()]);
        let rule = Rule { name, source, classes, anchor: Anchor::Centre, ..door() };
        let added = text::with(TEXT, &rule);
        assert_eq!(parse(&added).unwrap(), [yard(), door(), rule.clone()]);
        assert_eq!(text::without(&added, &rule).unwrap().trim_end(), TEXT.trim_end());
    }
    let left = text::without(TEXT, &yard()).unwrap();
    assert!(left.starts_with("# The shop.\n# The way in.\n[[line]]"), "{left}");
}

#[test]
fn a_damaged_text_gives_rules_or_a_line_within_it() {
    let mut rng = SmallRng::seed_from_u64(3);
    for _ in 0..3000 {
        let mut bytes = TEXT.as_bytes().to_vec();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(0..bytes.len());
            bytes[at] = *b"[]\"'=,.\n#09e-{} ".choose(&mut rng).unwrap();
        }
        let text = String::from_utf8(bytes).unwrap();
        match parse(&text) {
            Ok(rules) => assert!(rules.iter().all(|rule| rule.fault().is_none())),
            Err(mistake) => assert!(mistake.line <= text.lines().count() + 1, "{text}"),
        }
    }
}
