//! Checking a run's named tensors, and putting them in the engine's order.

use smallvec::SmallVec;

use crate::{
    Engine, Error, Input, Output, Result, TensorInfo,
    engine::Profile,
    tensor::{self, Placed},
};

/// Room for most engines' tensors without an allocation.
pub(super) type Few<T> = SmallVec<[T; 8]>;

/// Puts named inputs in the order of `expected`, each of which may be given once.
///
/// `check` gets each input with its index in `expected`, and may refuse it.
pub(crate) fn in_order<'a>(
    expected: &[TensorInfo],
    named: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    check: impl Fn(usize, &Input) -> Result<()>,
) -> Result<Few<Option<Input<'a>>>> {
    let mut ordered: Few<_> = expected.iter().map(|_| None).collect();
    for (name, input) in named {
        let index = tensor::find(expected, "input", name.as_ref())?;
        let input = input.into();
        check(index, &input)?;
        if ordered[index].replace(input).is_some() {
            return Err(Error::RepeatedInput { name: expected[index].name.clone() });
        }
    }
    Ok(ordered)
}

/// An input's value, which must be either `given` or `carried` from the last run.
pub(crate) fn one_of<T>(info: &TensorInfo, given: Option<T>, carried: Option<T>) -> Result<T> {
    match (given, carried) {
        (Some(value), None) | (None, Some(value)) => Ok(value),
        (None, None) => Err(Error::MissingInput(info.clone())),
        (Some(_), Some(_)) => Err(Error::unsupported(
            format!("giving {:?} to a run, when it is carried from an output,", info.name),
            "leave it out, or call `carry` again to set it",
        )),
    }
}

/// Every input, each of the right type and within the profile. `carried` gives, by index, those
/// that come from the last run.
pub(super) fn inputs<'a>(
    profile: &Profile,
    named: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    carried: impl Fn(usize) -> Option<Result<Input<'a>>>,
) -> Result<Few<Input<'a>>> {
    let expected = profile.engine().inputs();
    let given = in_order(expected, named, |index, input| check(profile, index, input))?;
    let choose = |(index, given)| {
        let carried = carried(index).transpose()?;
        carried.iter().try_for_each(|input| check(profile, index, input))?;
        one_of(&expected[index], given, carried)
    };
    given.into_iter().enumerate().map(choose).collect()
}

/// Refuses a value for the input with this index, unless it has its type and is within the profile.
pub(super) fn check(profile: &Profile, index: usize, input: &Input) -> Result<()> {
    let (info, range) = (&profile.engine().inputs()[index], &profile.ranges()[index]);
    info.expect_type(input.data_type())?;
    if !range.contains(input.shape()) {
        let (tensor, expected) = (info.name.clone(), Box::new(range.clone()));
        return Err(Error::WrongShape { tensor, expected, actual: input.shape().into() });
    }
    if input.placed().is_some() && profile.engine().placement(index).is_read_by_host() {
        let problem =
            format!("input {:?} is a shape tensor, which must be a host array", info.name);
        return Err(Error::BadMemory { problem });
    }
    Ok(())
}

/// The caller's memory, if any, for each output: of the right type, and apart from all the rest.
pub(super) fn targets<'a>(
    engine: &Engine,
    inputs: &[Input],
    named: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Output<'a>>)>,
) -> Result<Few<Option<Placed<'a>>>> {
    let mut ordered: Few<Option<Placed>> = engine.outputs().iter().map(|_| None).collect();
    for (name, output) in named {
        let (name, placed) = (name.as_ref(), output.into().0);
        let index = tensor::find(engine.outputs(), "output", name)?;
        engine.outputs()[index].expect_type(placed.data_type)?;
        let refuse = |why| Err(Error::BadMemory { problem: format!("output {name:?} {why}") });
        if inputs.iter().filter_map(Input::placed).any(|other| other.overlaps(&placed))
            || ordered.iter().flatten().any(|other| other.overlaps(&placed))
        {
            return refuse("overlaps another tensor");
        }
        if !engine.placement(inputs.len() + index).on_device {
            return refuse("is a shape tensor, which comes back on the host");
        }
        if ordered[index].replace(placed).is_some() {
            return refuse("was given twice");
        }
    }
    Ok(ordered)
}
