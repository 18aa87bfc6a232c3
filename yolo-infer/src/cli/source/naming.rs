//! Names for each source's results: `detect.py`'s, unless they would meet another's.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

#[derive(Debug, Clone, Default)]
pub struct Names {
    /// Of the saved picture, and in the CSV file.
    pub file: OsString,
    /// Of labels, crops and saved video.
    pub stem: OsString,
    /// How many `_` stand between the stem and a crop's number.
    pub crop_gap: usize,
}

/// `paths` says for each source whether it has frames. The first to want a name gets it.
pub fn assign(paths: &[(&Path, bool)]) -> Vec<Names> {
    let bytes = |name: Option<&std::ffi::OsStr>| name.unwrap_or_default().as_bytes().to_vec();

    // Of `x/a.jpg` and `y/a.jpg`, the second is `y_a.jpg`.
    let wanted = paths.iter().map(|(path, _)| bytes(path.file_name())).collect();
    let files = unique(
        wanted,
        |_, _| true,
        |place, name, attempt| {
            let folder = bytes(paths[place].0.parent().and_then(Path::file_name));
            let number = if attempt > 1 || folder.is_empty() {
                (attempt + 1).to_string()
            } else {
                String::new()
            };
            [&folder[..], number.as_bytes(), b"_", name].concat()
        },
    );
    let files: Vec<_> = files.into_iter().map(OsString::from_vec).collect();

    // Of `a.jpg` and `a.png`, the second is `a.png`. So is `a.mp4` beside `a_1.jpg`.
    let wanted = files.iter().map(|file| bytes(Path::new(file).file_stem())).collect();
    let is_clear = |place: usize, (name, all): (&[u8], &BTreeSet<Vec<u8>>)| {
        !paths[place].1 || !has_numbered(all, &[name, b"_"].concat())
    };
    let stems = unique(wanted, is_clear, |place, _, attempt| {
        [files[place].as_bytes(), &b"~".repeat(attempt - 1)].concat()
    });

    let all: BTreeSet<_> = stems.iter().cloned().collect();
    let names = |(file, stem): (OsString, Vec<u8>)| {
        let is_free = |gap: &usize| {
            let start = [&stem[..], &b"_".repeat(*gap)].concat();
            !has_numbered(&all, &start) && (*gap == 0 || !all.contains(&start))
        };
        let crop_gap = (0..).find(is_free).unwrap_or_default();
        Names { file, stem: OsString::from_vec(stem), crop_gap }
    };
    files.into_iter().zip(stems).map(names).collect()
}

/// Whether any name is `start`, then a digit, then anything.
fn has_numbered(names: &BTreeSet<Vec<u8>>, start: &[u8]) -> bool {
    names.range([start, b"0"].concat()..[start, b":"].concat()).next().is_some()
}

/// Each keeps its wanted name if it is the first with it, and else takes the first `other` that
/// nobody wants.
fn unique(
    wanted: Vec<Vec<u8>>,
    is_clear: impl Fn(usize, (&[u8], &BTreeSet<Vec<u8>>)) -> bool,
    other: impl Fn(usize, &[u8], usize) -> Vec<u8>,
) -> Vec<Vec<u8>> {
    let mut all: BTreeSet<_> = wanted.iter().cloned().collect();
    let (mut claimed, mut attempts) = (HashSet::new(), std::collections::HashMap::new());
    let choose = |(place, name): (usize, Vec<u8>)| {
        if is_clear(place, (&name, &all)) && claimed.insert(name.clone()) {
            return name;
        }
        // Thousands may share both a name and a folder's name, so each goes on from the last.
        let attempt = attempts.entry(other(place, &name, 1)).or_insert(0);
        loop {
            *attempt += 1;
            let other = other(place, &name, *attempt);
            if is_clear(place, (&other, &all)) && all.insert(other.clone()) {
                return other;
            }
        }
    };
    wanted.into_iter().enumerate().map(choose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(paths: &str) -> String {
        let paths: Vec<_> =
            paths.split(' ').map(|path| (Path::new(path), path.ends_with("mp4"))).collect();
        let show = |names: Names| {
            format!(
                "{}:{}{}",
                names.file.display(),
                names.stem.display(),
                "_".repeat(names.crop_gap)
            )
        };
        assign(&paths).into_iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn results_never_share_a_name() {
        assert_eq!(named("a.jpg b.1.jpg"), "a.jpg:a b.1.jpg:b.1");
        assert_eq!(named("a.jpg a.png"), "a.jpg:a a.png:a.png");
        assert_eq!(named("a.jpg a.png a.png.jpg"), "a.jpg:a a.png:a.png~ a.png.jpg:a.png");
        assert_eq!(named("x/a.jpg y/a.jpg z/y/a.jpg"), "a.jpg:a y_a.jpg:y_a y3_a.jpg:y3_a");
        assert_eq!(named("x/a.jpg y/a.jpg y_a.jpg"), "a.jpg:a y3_a.jpg:y3_a y_a.jpg:y_a");
        assert_eq!(named("a.mp4 a_1.jpg"), "a.mp4:a.mp4 a_1.jpg:a_1");
        assert_eq!(named("1.jpg 12.jpg 1_2.jpg"), "1.jpg:1__ 12.jpg:12 1_2.jpg:1_2");
    }
}
