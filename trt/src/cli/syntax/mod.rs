//! The values of flags, as trtexec spells them.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use trt::{
    Backend, DataType, DlaPool, TacticSource, TensorFormat, WeightBudget,
    arrays::export::TYPE_NAMES, parse_size,
};

/// A flag's value, or what is wrong with it, for clap to print.
type Parsed<T> = Result<T, String>;

/// Something that was given for one tensor.
pub type Named<T> = (String, T);

/// trtexec lets a name be in single quotes.
fn named<T>(name: &str, value: T) -> Option<Named<T>> {
    let name = name.strip_prefix('\'').and_then(|name| name.strip_suffix('\'')).unwrap_or(name);
    (!name.is_empty()).then(|| (name.into(), value))
}

/// `NAME:VALUE`. The name may have colons of its own, and so may the value after a quoted name.
fn name_and_value(text: &str) -> Option<Named<&str>> {
    let quoted = text.strip_prefix('\'').and_then(|rest| rest.split_once("':"));
    let (name, value) = quoted.or_else(|| text.rsplit_once(':'))?;
    named(name, value)
}

/// `images:1x3x640x640`. The shape of a scalar is `scalar`, or nothing.
pub fn shape(text: &str) -> Parsed<Named<Vec<usize>>> {
    let parse = || {
        let (name, extents) = name_and_value(text.trim_start())?;
        let extents = extents.split('x').filter(|_| !matches!(extents, "scalar" | ""));
        named(&name, extents.map(|extent| extent.parse().ok()).collect::<Option<_>>()?)
    };
    parse().ok_or_else(|| "it is not a name and a shape\nhelp: write images:1x3x640x640".into())
}

/// `NAME=FILE`, or a file alone, whose name is then empty. A file that exists may have `=` in it.
pub fn input(text: &str) -> Parsed<Named<PathBuf>> {
    let (name, file) =
        text.split_once('=').filter(|_| !Path::new(text).is_file()).unwrap_or(("", text));
    Ok(named(name, file.into()).unwrap_or_else(|| (String::new(), file.into())))
}

/// `NAME:FILE`.
pub fn trtexec_input(text: &str) -> Parsed<Named<PathBuf>> {
    let parsed = name_and_value(text).map(|(name, file)| (name, file.into()));
    parsed.ok_or_else(|| "it is not a name and a file\nhelp: write images:images.npy".into())
}

/// A number of MiB, or of the unit that follows it. The result is in bytes.
pub fn size(text: &str) -> Parsed<usize> {
    parse_size(text)
        .ok_or_else(|| "it is not a size\nhelp: write 512 for MiB, or add B, K, M or G".into())
}

/// Memory that a build can limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pool {
    Workspace,
    Dla(DlaPool),
}

/// `workspace:512`.
pub fn pool(text: &str) -> Parsed<(Pool, usize)> {
    let refusal = "it is not a pool and a size\nhelp: write workspace:512, or name dlaSRAM, \
                   dlaLocalDRAM or dlaGlobalDRAM";
    let (name, bytes) = text.split_once(':').ok_or(refusal)?;
    let pool = match name {
        "workspace" => Pool::Workspace,
        "dlaSRAM" => Pool::Dla(DlaPool::Sram),
        "dlaLocalDRAM" => Pool::Dla(DlaPool::LocalDram),
        "dlaGlobalDRAM" => Pool::Dla(DlaPool::GlobalDram),
        _ => return Err(refusal.into()),
    };
    let bytes = size(bytes)?;
    // TensorRT takes only a power of two for that pool, and trtexec rounds down to one.
    let rounded = bytes.checked_ilog2().filter(|_| pool == Pool::Dla(DlaPool::Sram));
    Ok((pool, rounded.map_or(bytes, |power| 1 << power)))
}

/// `-2`, `-1`, `50%` or a size. Unlike in [`size`], a bare number is in bytes.
pub fn budget(text: &str) -> Parsed<WeightBudget> {
    let budget = match (text, text.strip_suffix('%')) {
        ("-2", _) => Some(WeightBudget::Off),
        ("-1", _) => Some(WeightBudget::Automatic),
        (_, Some(share)) => percent(share).ok().map(WeightBudget::Percent),
        _ if text.ends_with(char::is_alphabetic) => {
            parse_size(text).map(|bytes| WeightBudget::Bytes(bytes as u64))
        }
        _ => text.parse().ok().map(WeightBudget::Bytes),
    };
    budget.ok_or_else(|| {
        "it is not a budget\nhelp: write 2G or 50%, -1 to let TensorRT choose, or -2 for no \
         streaming"
            .into()
    })
}

/// The value that `text` names in `table`, in either case. `what` is for the message.
fn choice<T: Copy>(what: &str, table: &[(&str, T)], text: &str) -> Parsed<T> {
    let found = table.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names = Vec::from_iter(table.iter().map(|(name, _)| *name)).join(", ");
        format!("{text:?} is not {what}\nhelp: write one of {names}")
    })
}

/// Whether the level of hardware compatibility is `ampere+`.
pub fn compatibility(text: &str) -> Parsed<bool> {
    choice("a level", &[("none", false), ("ampere+", true)], text)
}

/// Whether the level of profiling keeps details. `default` and `verbose` are trtexec 8's names.
pub fn verbosity(text: &str) -> Parsed<bool> {
    let levels = [
        ("layer_names_only", false),
        ("detailed", true),
        ("none", false),
        ("default", false),
        ("verbose", true),
    ];
    choice("a level", &levels, text)
}

/// The type of an input or an output, unless it keeps the model's, and the formats it may have.
pub type IoFormat = (Option<DataType>, Vec<TensorFormat>);

/// `fp16:chw+hwc8`, or as trtexec 11 has it, `chw+hwc8`.
pub fn io_format(text: &str) -> Parsed<IoFormat> {
    use TensorFormat::*;
    let formats = [
        ("chw", Linear),
        ("chw2", Chw2),
        ("chw4", Chw4),
        ("chw16", Chw16),
        ("chw32", Chw32),
        ("cdhw32", Cdhw32),
        ("hwc", Hwc),
        ("hwc8", Hwc8),
        ("hwc16", Hwc16),
        ("dhwc", Dhwc),
        ("dhwc8", Dhwc8),
    ];
    let (data_type, names) = text.split_once(':').map_or((None, text), |(a, b)| (Some(a), b));
    Ok((
        data_type.map(|name| choice("a type", &TYPE_NAMES, name)).transpose()?,
        names.split('+').map(|name| choice("a format", &formats, name)).collect::<Parsed<_>>()?,
    ))
}

/// `NAME:fp32`, or with a type for each of a layer's outputs, `NAME:fp32+fp16`.
pub fn layer_types(text: &str) -> Parsed<Named<Vec<DataType>>> {
    let refusal = "it is not a layer and a type\nhelp: write /head/Softmax:fp32";
    let (name, types) = name_and_value(text).ok_or(refusal)?;
    let types = types.split('+').map(|name| choice("a type", &TYPE_NAMES, name));
    Ok((name, types.collect::<Parsed<_>>()?))
}

/// `+CUBLAS` or `-CUDNN`.
pub fn tactic(text: &str) -> Parsed<(TacticSource, bool)> {
    let refusal = "it is not a tactic source\nhelp: write + or -, then CUBLAS, CUBLAS_LT, CUDNN, \
                   EDGE_MASK_CONVOLUTIONS or JIT_CONVOLUTIONS";
    let source = match &*text.strip_prefix(['+', '-']).ok_or(refusal)?.to_uppercase() {
        "CUBLAS" => TacticSource::Cublas,
        "CUBLAS_LT" | "CUBLASLT" => TacticSource::CublasLt,
        "CUDNN" => TacticSource::Cudnn,
        "EDGE_MASK_CONVOLUTIONS" => TacticSource::EdgeMaskConvolutions,
        "JIT_CONVOLUTIONS" => TacticSource::JitConvolutions,
        _ => return Err(refusal.into()),
    };
    Ok((source, text.starts_with('+')))
}

/// A finite number that is not negative.
pub fn amount(text: &str) -> Parsed<f64> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or_else(|| "it is not a number from 0 up\nhelp: write one such as 0.5".into())
}

/// A number from 0 to 100.
pub fn percent(text: &str) -> Parsed<f64> {
    let percent = amount(text).ok().filter(|percent| *percent <= 100.0);
    percent.ok_or_else(|| "it is not a percentage\nhelp: write a number from 0 to 100".into())
}

/// A number of seconds, which may have a fraction.
pub fn seconds(text: &str) -> Parsed<Duration> {
    Duration::try_from_secs_f64(amount(text)?)
        .map_err(|_| "it is too long a time\nhelp: write a smaller number".into())
}

/// A number of seconds that is more than 0.
pub fn period(text: &str) -> Parsed<Duration> {
    Some(seconds(text)?)
        .filter(|it| !it.is_zero())
        .ok_or("it is no time\nhelp: write 0.1 or more".into())
}

/// A GPU's index, or `cpu`.
pub fn backend(text: &str) -> Parsed<Backend> {
    let cpu = text.eq_ignore_ascii_case("cpu").then_some(Backend::Cpu);
    cpu.or(text.parse().ok().map(Backend::Gpu))
        .ok_or("it is no device\nhelp: write a GPU's index, such as 0, or cpu".into())
}

/// A number of milliseconds, which may have a fraction.
pub fn milliseconds(text: &str) -> Parsed<Duration> {
    Ok(seconds(text)? / 1000)
}

/// A path that ends in `.svg`.
pub fn svg_path(text: &str) -> Parsed<PathBuf> {
    let is_svg = text.to_lowercase().ends_with(".svg");
    is_svg.then(|| text.into()).ok_or("the plot is SVG\nhelp: end its name in .svg".into())
}

#[cfg(test)]
mod tests;
