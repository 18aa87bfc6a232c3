//! The flags that give the shapes of dynamic inputs.

use std::collections::{BTreeMap, BTreeSet};

use trt::ShapeRange;
use trt_console::{Failure, Result};

use crate::syntax::{self, Named};

type Shapes = Vec<Named<Vec<usize>>>;

/// An optimisation profile: the range of shapes for each input.
pub type Profile = BTreeMap<String, ShapeRange>;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Shapes")]
pub struct ShapeArgs {
    /// The shapes of dynamic inputs, as in images:1x3x640x640,mask:1x80
    #[arg(long, value_name = "SHAPES", value_delimiter = ',', value_parser = syntax::shape)]
    pub shapes: Vec<Named<Vec<usize>>>,

    /// The smallest shapes. Naming an input again starts another profile
    #[arg(long = "minShapes", value_name = "SHAPES", value_delimiter = ',')]
    #[arg(value_parser = syntax::shape)]
    pub min_shapes: Vec<Named<Vec<usize>>>,

    /// The shapes to tune for
    #[arg(long = "optShapes", value_name = "SHAPES", value_delimiter = ',')]
    #[arg(value_parser = syntax::shape)]
    pub opt_shapes: Vec<Named<Vec<usize>>>,

    /// The largest shapes
    #[arg(long = "maxShapes", value_name = "SHAPES", value_delimiter = ',')]
    #[arg(value_parser = syntax::shape)]
    pub max_shapes: Vec<Named<Vec<usize>>>,
}

impl ShapeArgs {
    /// Whether there is a flag besides `--shapes`, which also applies to running.
    pub fn has_ranges(&self) -> bool {
        [&self.min_shapes, &self.opt_shapes, &self.max_shapes].iter().any(|flag| !flag.is_empty())
    }

    /// The profiles that the shape flags describe.
    ///
    /// A flag's nth shape for an input is for the nth profile, and its last for any after that.
    /// `fallback` is for inputs that no flag names.
    pub fn profiles(&self, fallback: &[Named<Vec<usize>>]) -> Result<Vec<Profile>> {
        let flags = [&self.min_shapes, &self.opt_shapes, &self.max_shapes, &self.shapes];
        let of = |flag: &Shapes, input: &str| -> Vec<_> {
            flag.iter().filter(|(name, _)| name == input).map(|(_, shape)| shape.clone()).collect()
        };
        let names: BTreeSet<_> = flags.into_iter().flatten().map(|(name, _)| name).collect();
        let count = names.iter().flat_map(|name| flags.map(|flag| of(flag, name).len())).max();
        let fixed = fallback.iter().map(|(name, shape)| (name.clone(), ShapeRange::fixed(shape)));
        let mut profiles = vec![fixed.collect::<Profile>(); count.unwrap_or(1)];
        for (index, profile) in profiles.iter_mut().enumerate() {
            for &name in &names {
                let range = match flags
                    .map(|flag| of(flag, name).into_iter().take(index + 1).next_back())
                {
                    [Some(min), opt, Some(max), shape] => {
                        ShapeRange::new(&min, opt.or(shape).as_ref().unwrap_or(&max), &max)
                    }
                    [None, Some(only), None, _] | [None, None, None, Some(only)] => {
                        ShapeRange::fixed(&only)
                    }
                    _ => {
                        return Err(Failure::usage(
                            format_args!("input {name:?} has only one end of its range"),
                            "give both --minShapes and --maxShapes, or only --shapes",
                        ));
                    }
                };
                profile.insert(name.clone(), range);
            }
        }
        Ok(profiles)
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn profiles(line: &str) -> Result<Vec<Profile>> {
        let command = ShapeArgs::augment_args(Command::new("trt").no_binary_name(true));
        let args = ShapeArgs::from_arg_matches(&command.get_matches_from(line.split(' ')));
        args.unwrap().profiles(&[("a".into(), vec![7]), ("file".into(), vec![9])])
    }

    #[test]
    fn naming_an_input_again_starts_a_profile() {
        let line = "--minShapes=a:1 --maxShapes=a:4 --shapes=b:2 --minShapes=a:5 --maxShapes=a:8";
        let [first, second] = &profiles(line).unwrap()[..] else { panic!() };
        assert_eq!(first["a"], ShapeRange::new(&[1], &[4], &[4]));
        assert_eq!(second["a"], ShapeRange::new(&[5], &[8], &[8]));
        assert_eq!(second["b"], ShapeRange::fixed(&[2]));
        assert_eq!(second["file"], ShapeRange::fixed(&[9]));
        assert!(profiles("--minShapes=a:1 --optShapes=a:2").is_err());
    }
}
