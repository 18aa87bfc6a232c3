//! TensorRT's releases, and the choice of an ABI table for each.
//!
//! A release is "checked" if `abi/releases` has a table that was generated from its headers.

use std::fmt;

/// `(name, table)` for every file in `abi/releases`.
const TABLES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/tables.rs"));

/// Which product a TensorRT library is. Their plans and ABIs differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Flavor {
    /// TensorRT, full or lean.
    Standard,
    /// TensorRT-RTX.
    Rtx,
}

impl Flavor {
    /// `tensorrt` or `tensorrt-rtx`: the name in files and in JSON.
    pub fn id(self) -> &'static str {
        match self {
            Self::Standard => "tensorrt",
            Self::Rtx => "tensorrt-rtx",
        }
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Standard => "TensorRT",
            Self::Rtx => "TensorRT-RTX",
        })
    }
}

/// A release, shown as in "TensorRT 8.5.3".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Release {
    /// The product.
    pub flavor: Flavor,
    /// The major version.
    pub major: u32,
    /// The minor version.
    pub minor: u32,
    /// The patch version.
    pub patch: u32,
}

impl Release {
    /// The release with these numbers.
    ///
    /// ```
    /// use trt_sys::{Flavor, Release};
    ///
    /// assert_eq!(Release::new(Flavor::Standard, 8, 5, 3).to_string(), "TensorRT 8.5.3");
    /// ```
    pub const fn new(flavor: Flavor, major: u32, minor: u32, patch: u32) -> Self {
        Self { flavor, major, minor, patch }
    }

    /// Decodes what `getInferLibVersion` returns. The major version counts 1,000 in it up to
    /// TensorRT 9, and 10,000 in later releases and in TensorRT-RTX.
    pub(crate) fn from_number(flavor: Flavor, number: u32) -> Self {
        let unit = if flavor == Flavor::Standard && number < 10_000 { 1000 } else { 10_000 };
        Self::new(flavor, number / unit, number % unit / 100, number % 100)
    }

    /// The value of its `NV_TENSORRT_VERSION`, which is what `getInferLibVersion` returns.
    pub fn number(self) -> u32 {
        let unit = if self.flavor == Flavor::Standard && self.major < 10 { 1000 } else { 10_000 };
        self.major * unit + self.minor * 100 + self.patch
    }

    /// The table generated from this release's headers.
    pub(crate) fn table(self) -> Option<&'static str> {
        family(self.flavor, self.major).find(|(minor, _)| *minor == self.minor).map(|(_, t)| t)
    }

    /// For a release between two checked ones, the table of the earlier one, provided that the
    /// later one has all of those calls in the same places.
    pub(crate) fn table_between(self) -> Option<&'static str> {
        let later = family(self.flavor, self.major).filter(|(minor, _)| *minor > self.minor).min();
        self.nearest_table().filter(|earlier| later.is_some_and(|(_, it)| holds(it, earlier)))
    }

    /// Whether it is later than every checked release of its major version.
    pub(crate) fn is_newer(self) -> bool {
        family(self.flavor, self.major)
            .map(|(minor, _)| minor)
            .max()
            .is_some_and(|it| it < self.minor)
    }

    /// The table of the last checked release up to this one, of any major version.
    pub(crate) fn latest_table(self) -> Option<&'static str> {
        let up_to = tables(self.flavor).filter(|(version, _)| *version <= (self.major, self.minor));
        up_to.max().map(|(_, table)| table)
    }

    /// TensorRT 8.0, if this is a later TensorRT 8.
    pub(crate) fn oldest_8(self) -> Option<Self> {
        let is_later = (self.flavor, self.major) == (Flavor::Standard, 8) && self.minor > 0;
        is_later.then_some(Self::new(Flavor::Standard, 8, 0, 1))
    }

    /// The best guess for an unchecked release: the table of the last one before it that has the
    /// same major version. Vtables break between major versions, so there is no guess across one.
    pub(crate) fn nearest_table(self) -> Option<&'static str> {
        family(self.flavor, self.major)
            .filter(|(minor, _)| *minor <= self.minor)
            .max_by_key(|(minor, _)| *minor)
            .map(|(_, table)| table)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}.{}.{}", self.flavor, self.major, self.minor, self.patch)
    }
}

/// `((major, minor), table)` for every checked release of a flavour.
fn tables(flavor: Flavor) -> impl Iterator<Item = ((u32, u32), &'static str)> {
    TABLES.iter().filter_map(move |(name, table)| {
        let (major, minor) = name.strip_prefix(flavor.id())?.strip_prefix('-')?.split_once('.')?;
        Some(((major.parse().ok()?, minor.parse().ok()?), *table))
    })
}

/// `(minor, table)` for every checked release of one major version.
fn family(flavor: Flavor, major: u32) -> impl Iterator<Item = (u32, &'static str)> {
    tables(flavor).filter(move |((m, _), _)| *m == major).map(|((_, minor), table)| (minor, table))
}

/// Whether the table `later` repeats every row for which `earlier` has a number. The row of the
/// ONNX parser's version is left out, since the parser ignores it.
fn holds(later: &str, earlier: &str) -> bool {
    let counts = |row: &&str| {
        row.contains(" = ") && !row.ends_with("none") && !row.starts_with("NV_ONNX_PARSER_VERSION")
    };
    earlier.lines().filter(counts).all(|row| later.lines().any(|other| other == row))
}

/// The checked releases of a flavour, as in "8.0, 8.2, 8.4-8.6".
pub(crate) fn checked(flavor: Flavor) -> String {
    let mut versions: Vec<_> = tables(flavor).map(|(version, _)| version).collect();
    versions.sort_unstable();
    let runs = versions.chunk_by(|a, b| (a.0, a.1 + 1) == *b).map(|run| match run {
        [(major, first), .., (_, last)] => format!("{major}.{first}-{major}.{last}"),
        _ => format!("{}.{}", run[0].0, run[0].1),
    });
    runs.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::{Flavor::*, *};

    #[test]
    fn decodes_both_numberings() {
        let name = |flavor, number| Release::from_number(flavor, number).to_string();
        assert_eq!(name(Standard, 7103), "TensorRT 7.1.3");
        assert_eq!(name(Standard, 8503), "TensorRT 8.5.3");
        assert_eq!(name(Standard, 100_001), "TensorRT 10.0.1");
        assert_eq!(name(Standard, 101_601), "TensorRT 10.16.1");
        assert_eq!(name(Rtx, 10_701), "TensorRT-RTX 1.7.1");
    }

    #[test]
    fn lists_the_checked_releases() {
        assert_eq!(checked(Standard), "8.0, 8.2, 8.4-8.6, 10.0-10.16, 11.0-11.1, 11.4");
        assert_eq!(checked(Rtx), "1.5-1.7");
    }

    #[test]
    fn every_tensorrt_8_has_all_that_8_0_has() {
        let oldest = Release::new(Standard, 8, 5, 3).oldest_8().and_then(Release::table).unwrap();
        assert!(oldest.lines().filter(|row| !row.ends_with("none")).count() > 100);
        assert!(family(Standard, 8).all(|(_, table)| holds(table, oldest)));
        assert_eq!(Release::new(Standard, 10, 3, 0).oldest_8(), None);
        assert_eq!(Release::new(Rtx, 8, 1, 0).oldest_8(), None);
    }

    #[test]
    fn guesses_only_within_a_family() {
        let release = |flavor, major, minor| Release::new(flavor, major, minor, 0);
        assert_eq!(release(Standard, 11, 3).table(), None);
        assert_eq!(release(Standard, 11, 3).nearest_table(), release(Standard, 11, 1).table());
        assert_eq!(release(Standard, 12, 0).nearest_table(), None);
        assert_eq!(release(Rtx, 1, 4).nearest_table(), None);
        assert_eq!(release(Standard, 9, 3).latest_table(), release(Standard, 8, 6).table());
    }

    #[test]
    fn a_release_between_two_that_agree_takes_their_table() {
        let release = |major, minor| Release::new(Standard, major, minor, 0);
        for (major, minor, earlier) in [(8, 3, 2), (11, 2, 1), (11, 3, 1)] {
            assert_eq!(release(major, minor).table_between(), release(major, earlier).table());
            assert!(!release(major, minor).is_newer());
        }
        assert!(release(11, 5).table_between().is_none() && release(11, 5).is_newer());
        assert!(!release(12, 0).is_newer());
        let (earlier, later) = ("slot a = 4\nslot b = none", "slot a = 4\nslot b = 5");
        assert!(holds(later, earlier) && !holds(earlier, later) && !holds("slot a = 5", earlier));
    }
}
