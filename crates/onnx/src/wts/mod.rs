//! Reads the `.wts` files in which tensorrtx keeps weights.
//!
//! Such a file is text. Its first line is the number of tensors. Each further line has a tensor's
//! name, its number of values, and the bits of each fp32 value in hexadecimal. It holds no shapes.

#[cfg(test)]
mod tests;
mod words;

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
};

use self::words::Words;
use crate::{Error, Result};

/// Named lists of fp32 weights for a [`Network`](crate::Network), from a `.wts` file of tensorrtx or
/// from your own code.
///
/// ```
/// let mut weights: trt_onnx::Wts = "1\nfc.weight 2 3f800000 c0000000\n".parse()?;
/// weights.insert("fc.bias", [0.5]);
/// assert_eq!(weights.get("fc.weight"), Some(&[1.0, -2.0][..]));
/// # Ok::<(), trt_onnx::Error>(())
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct Wts(BTreeMap<String, Vec<f32>>);

impl Wts {
    /// No weights yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a `.wts` file. It fails unless the file has exactly the tensors and values that it counts.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|error| Error::Read { path: path.into(), error })?;
        Self::decode(file, path)
    }

    /// The values with this name, in row-major order.
    pub fn get(&self, name: &str) -> Option<&[f32]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// Adds values under a name, in place of any that have it.
    pub fn insert(&mut self, name: impl Into<String>, values: impl Into<Vec<f32>>) -> &mut Self {
        self.0.insert(name.into(), values.into());
        self
    }

    /// Takes out the values with this name, for example to insert them under another.
    pub fn remove(&mut self, name: &str) -> Option<Vec<f32>> {
        self.0.remove(name)
    }

    /// Each name with its values, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.0.iter().map(|(name, values)| (name.as_str(), values.as_slice()))
    }

    fn decode(bytes: impl Read, path: &Path) -> Result<Self> {
        let mut words = Words::new(trt_io::decode_text(bytes));
        parse(&mut words).map_err(|problem| match problem {
            Problem::Read(error) => Error::Read { path: path.into(), error },
            Problem::Content(reason) => {
                Error::Wts { name: path.display().to_string(), line: words.line, reason }
            }
        })
    }
}

impl std::str::FromStr for Wts {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::decode(text.as_bytes(), "the text".as_ref())
    }
}

impl fmt::Debug for Wts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, values)| (name, values.len()))).finish()
    }
}

enum Problem {
    Read(io::Error),
    Content(String),
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

fn parse(words: &mut Words<impl Read>) -> Result<Wts, Problem> {
    let tensors = expect(words, count, || "the number of tensors".into())?;
    let mut all = BTreeMap::new();
    for index in 1..=tensors {
        let text = |word: &[u8]| String::from_utf8(word.into()).ok();
        let name = expect(words, text, || format!("the name of tensor {index} of {tensors}"))?;
        if all.contains_key(&name) {
            return Err(Problem::Content(format!("{name:?} comes a second time")));
        }
        let length = expect(words, count, || format!("the number of values in {name:?}"))?;
        // The list grows with what the file really holds, whatever length it claims.
        let mut values = Vec::new();
        for index in 1..=length {
            let what = || format!("value {index} of {length} in {name:?}, as 8 hexadecimal digits");
            values.push(expect(words, value, what)?);
        }
        if !words.at_line_end()? {
            return Err(Problem::Content(format!("{name:?} has more than its {length} values")));
        }
        values.shrink_to_fit();
        all.insert(name, values);
    }
    if words.next()?.is_some() {
        let reason = format!("it goes on after the {tensors} tensors that its first line counts");
        return Err(Problem::Content(reason));
    }
    Ok(Wts(all))
}

/// Reads the next word with `read`. `what` says what it should be.
fn expect<T>(
    words: &mut Words<impl Read>,
    read: impl Fn(&[u8]) -> Option<T>,
    what: impl Fn() -> String,
) -> Result<T, Problem> {
    let Some(word) = words.next()? else {
        return Err(Problem::Content(format!("it ends before {}", what())));
    };
    read(word).ok_or_else(|| {
        let found = String::from_utf8_lossy(&word[..word.len().min(40)]);
        Problem::Content(format!("it has {found:?} in place of {}", what()))
    })
}

fn count(word: &[u8]) -> Option<usize> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// Fewer digits would be a file that was cut short, or one of fp16 values.
fn value(word: &[u8]) -> Option<f32> {
    let digits: &[u8; 8] = word.strip_prefix(b"0x").unwrap_or(word).try_into().ok()?;
    let add = |bits: u32, &digit| Some(bits << 4 | char::from(digit).to_digit(16)?);
    digits.iter().try_fold(0, add).map(f32::from_bits)
}
