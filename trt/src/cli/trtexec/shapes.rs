//! The shapes to build for and to run at, by trtexec's rules.

use std::collections::BTreeMap;

use clap::ArgMatches;
use trt::{
    ShapeRange, TensorInfo,
    arrays::raw::{check_names, given_for},
};
use trt_console::{Failure, Result};

use super::args::Args;
use crate::{build::Profile, inputs::one_shape_each};

/// A shape for each name.
type Extents = BTreeMap<String, Vec<usize>>;

/// What the flags say of shapes. A name may have a `*`.
pub struct Shapes {
    /// There is at least one.
    profiles: Vec<Profile>,
    /// The shapes to run at.
    pub run: Extents,
}

impl Shapes {
    /// `matches` tells which `--profile` each shape follows.
    pub fn of(args: &Args, matches: &ArgMatches) -> Result<Self> {
        let mut profiles = ranges(args, matches)?;
        let mut run = one_shape_each(&args.shapes.shapes)?;
        // The shapes to run at and those to tune for each stand in for the other.
        if let Some(profile) = profiles.get_mut(args.timing.use_profile) {
            let tuned = profile.clone();
            for (name, shape) in run.iter().filter(|(name, _)| given_for(&tuned, name).is_none()) {
                profile.insert(name.clone(), ShapeRange::fixed(shape));
            }
            let given = run.clone();
            let others = tuned.into_iter().filter(|(name, _)| given_for(&given, name).is_none());
            run.extend(others.map(|(name, range)| (name, range.opt)));
        }
        Ok(Self { profiles, run })
    }

    /// The profiles for a model's inputs. Each open extent of one that no flag names is 1.
    pub fn profiles(&self, inputs: &[TensorInfo]) -> Result<Vec<Profile>> {
        let range = |given: &Profile, input: &TensorInfo| {
            if input.fixed_shape().is_some() {
                return given.get(&input.name).cloned();
            }
            given_for(given, &input.name).cloned().or_else(|| {
                let ones = Vec::from_iter(input.shape.iter().map(|extent| extent.unwrap_or(1)));
                tracing::warn!(
                    "no flag gives the shape of input {input}, so each open extent is built as 1"
                );
                Some(ShapeRange::fixed(&ones))
            })
        };
        let profile = |given: &Profile| {
            check_names(given, inputs)?;
            Ok(inputs.iter().filter_map(|it| Some((it.name.clone(), range(given, it)?))).collect())
        };
        self.profiles.iter().map(profile).collect()
    }
}

/// The profiles of `--minShapes`, `--optShapes` and `--maxShapes`.
fn ranges(args: &Args, matches: &ArgMatches) -> Result<Vec<Profile>> {
    let refuse = |problem: String| {
        let help =
            "for several profiles, write --profile=0 and its shapes, then --profile=1, and so on";
        Err(Failure::usage(problem, help))
    };
    let mut numbers = args.profile.clone();
    numbers.sort_unstable();
    if !numbers.iter().copied().eq(0..numbers.len()) {
        return refuse(format!("the profiles {numbers:?} are not numbered from 0 without a gap"));
    }
    let places = |id| matches.indices_of(id).into_iter().flatten();
    let starts: Vec<_> = places("profile").zip(&args.profile).collect();
    let flags = [
        ("min_shapes", &args.shapes.min_shapes),
        ("opt_shapes", &args.shapes.opt_shapes),
        ("max_shapes", &args.shapes.max_shapes),
    ];
    let mut given = vec![<[Extents; 3]>::default(); starts.len().max(1)];
    for (end, (id, shapes)) in flags.into_iter().enumerate() {
        for (place, (name, shape)) in places(id).zip(shapes) {
            let index = match starts.iter().rfind(|(start, _)| *start < place) {
                Some((_, index)) => **index,
                None if starts.is_empty() => 0,
                None => return refuse(format!("a shape of {name:?} comes before any --profile")),
            };
            let earlier = given[index][end].insert(name.clone(), shape.clone());
            if earlier.is_some_and(|earlier| earlier != *shape) {
                return refuse(format!("input {name:?} was given twice in one profile"));
            }
        }
    }
    let profile = |ends: &[Extents; 3]| {
        let range = |name: &String| {
            let [min, opt, max] = ends.each_ref().map(|shapes| given_for(shapes, name));
            // A missing end is the shape to tune for, and that is by default the largest one given.
            let opt = opt.or(max).or(min)?;
            Some((name.clone(), ShapeRange::new(min.unwrap_or(opt), opt, max.unwrap_or(opt))))
        };
        ends.iter().flat_map(Extents::keys).filter_map(range).collect()
    };
    Ok(given.iter().map(profile).collect())
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

    use super::*;

    fn shapes(line: &str) -> Result<Shapes> {
        let matches = Args::command().get_matches_from(line.split(' ').chain(["--onnx=m"]));
        Shapes::of(&Args::from_arg_matches(&matches).unwrap(), &matches)
    }

    /// The ranges of each profile for `a0` and `a1`, which are dynamic, and `a2`, which is not.
    fn built(line: &str) -> Vec<Vec<[usize; 3]>> {
        let input = |(name, extent): (&str, Option<usize>)| {
            let tensor = serde_json::json!({ "name": name, "data_type": "f32", "shape": [extent] });
            serde_json::from_value(tensor).unwrap()
        };
        let inputs = [("a0", None), ("a1", None), ("a2", Some(7))].map(input);
        let ends = |range: ShapeRange| [range.min[0], range.opt[0], range.max[0]];
        let profiles = shapes(line).unwrap().profiles(&inputs).unwrap();
        profiles.into_iter().map(|profile| profile.into_values().map(ends).collect()).collect()
    }

    #[test]
    fn missing_shapes_are_filled_in() {
        assert_eq!(built("--minShapes=a0:2 --maxShapes=a0:8"), [[[2, 8, 8], [1, 1, 1]]]);
        assert_eq!(built("--minShapes=a0:2,a1:3 --optShapes=a0:4"), [[[2, 4, 4], [3, 3, 3]]]);
        assert_eq!(built("--optShapes=a*:4,a1:5 --shapes=a0:3"), [[[4, 4, 4], [5, 5, 5]]]);
        assert_eq!(built("--optShapes=a0:4 --shapes=*:6"), [[[4, 4, 4], [6, 6, 6]]]);
    }

    #[test]
    fn shapes_belong_to_the_profile_before_them() {
        let line =
            "--profile=1 --minShapes=a0:5,a1:5 --maxShapes=a*:9,a0:8 --profile=0 --optShapes=*:2";
        assert_eq!(built(line), [[[2, 2, 2], [2, 2, 2]], [[5, 8, 8], [5, 9, 9]]]);
        for bad in ["--profile=1", "--optShapes=a:1 --profile=0", "--optShapes=a:1,a:2"] {
            assert!(shapes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_run_is_at_the_tuned_shapes_unless_told() {
        let run = shapes("--optShapes=a:4,b:5 --shapes=b:2").unwrap().run;
        assert_eq!(run, [("a".into(), vec![4]), ("b".into(), vec![2])].into());
    }
}
