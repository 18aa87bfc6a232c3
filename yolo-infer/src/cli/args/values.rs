//! Parsers for the values of flags. Each error says what to give instead.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use yolo_infer::Backend;

type Parsed<T> = Result<T, &'static str>;

/// A list that one value gives. clap would take a bare `Vec` for a flag with many values.
#[derive(Debug, Clone)]
pub struct Devices(pub Vec<Backend>);

/// A path that may be empty, which clap's own parser refuses.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

/// One of a library's enum values, by the name that a table gives it.
pub fn named<T: Copy + Send + Sync>(
    table: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(table.iter().map(|(name, _)| *name)).map(|given| {
        table.iter().find(|(name, _)| *name == given).expect("clap has checked the name").1
    })
}

pub fn fraction(text: &str) -> Parsed<f32> {
    text.parse().ok().filter(|value| (0.0..=1.0).contains(value)).ok_or("give a number from 0 to 1")
}

pub fn positive(text: &str) -> Parsed<f64> {
    text.parse()
        .ok()
        .filter(|value| *value > 0.0 && *value < 1e9)
        .ok_or("give a number above 0, with no unit")
}

pub fn seconds(text: &str) -> Parsed<Duration> {
    positive(text).map(Duration::from_secs_f64)
}

pub fn count<const MOST: usize>(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or(format!("give a whole number from 1 to {MOST}"))
}

pub fn size(text: &str) -> Parsed<(usize, usize)> {
    let side = |text: &str| count::<16_384>(text.trim()).ok();
    let sides = text.split_once(['x', 'X', '×']);
    sides
        .and_then(|(width, height)| side(width).zip(side(height)))
        .ok_or("give a size such as 1280x720")
}

/// An address to listen on. A port alone is one of loopback.
pub fn address(text: &str) -> Parsed<SocketAddr> {
    let port = text.trim_start_matches("localhost:").parse::<u16>();
    let address = port.map(|port| ([127, 0, 0, 1], port).into()).or_else(|_| text.parse());
    address.map_err(|_| "give a port such as 8080, or an address such as 0.0.0.0:8080")
}

pub fn gpu_index(text: &str) -> Parsed<usize> {
    text.trim().trim_start_matches("cuda:").parse().map_err(|_| "give one GPU's index, such as 0")
}

pub fn devices(text: &str) -> Parsed<Devices> {
    let gpus = |list: &str| -> Parsed<_> {
        list.split(',').map(|index| gpu_index(index).map(Backend::Gpu)).collect()
    };
    Ok(Devices(match text.trim().to_lowercase().as_str() {
        "" => vec![Backend::Auto],
        "cpu" => vec![Backend::Cpu],
        "cuda" => vec![Backend::Gpu(0)],
        list => gpus(list).map_err(|_| "give GPUs by index, such as 0 or 0,1, or cpu")?,
    }))
}
