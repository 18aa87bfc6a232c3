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
    /// Of labels and saved video.
    pub stem: OsString,
    /// The same, except for a video that shares it with a picture.
    pub crop_stem: OsString,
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
    let wanted: Vec<_> = files.iter().map(|file| bytes(Path::new(file).file_stem())).collect();
    let pictures = wanted.iter().zip(paths).filter(|(_, (_, has_frames))| !has_frames);
    let like_frames: HashSet<_> = (pictures.filter_map(|(stem, _)| {
        let (start, number) = stem.split_at(stem.iter().rposition(|byte| *byte == b'_')?);
        number[1..].iter().all(u8::is_ascii_digit).then(|| start.to_vec())
    }))
    .collect();
    let is_clear = |place: usize, name: &[u8]| !paths[place].1 || !like_frames.contains(name);
    let stems = unique(wanted.clone(), is_clear, |place, _, attempt| {
        [files[place].as_bytes(), &b"~".repeat(attempt - 1)].concat()
    });

    let all: BTreeSet<_> = stems.iter().cloned().collect();
    let of_videos = stems.iter().zip(paths).filter(|(_, (_, has_frames))| *has_frames);
    let mut of_videos: HashSet<_> = of_videos.map(|(stem, _)| stem.clone()).collect();
    let names = |(place, (file, stem)): (usize, (OsString, Vec<u8>))| {
        let is_free = |gap: &usize| {
            let start = [&stem[..], &b"_".repeat(*gap)].concat();
            !has_numbered(&all, &start) && (*gap == 0 || !all.contains(&start))
        };
        let (crop_gap, own) = ((0..).find(is_free).unwrap_or_default(), &wanted[place]);
        let shares = paths[place].1 && is_clear(place, own) && of_videos.insert(own.clone());
        let [stem, crop_stem] =
            [if shares { own.clone() } else { stem.clone() }, stem].map(OsString::from_vec);
        Names { file, stem, crop_stem, crop_gap }
    };
    files.into_iter().zip(stems).enumerate().map(names).collect()
}

/// Whether any name is `start`, then a digit, then anything.
fn has_numbered(names: &BTreeSet<Vec<u8>>, start: &[u8]) -> bool {
    names.range([start, b"0"].concat()..[start, b":"].concat()).next().is_some()
}

/// Each keeps its wanted name if it is the first with it, and else takes the first `other` that
/// nobody wants.
fn unique(
    wanted: Vec<Vec<u8>>,
    is_clear: impl Fn(usize, &[u8]) -> bool,
    other: impl Fn(usize, &[u8], usize) -> Vec<u8>,
) -> Vec<Vec<u8>> {
    let mut all: BTreeSet<_> = wanted.iter().cloned().collect();
    let (mut claimed, mut attempts) = (HashSet::new(), std::collections::HashMap::new());
    let choose = |(place, name): (usize, Vec<u8>)| {
        if is_clear(place, &name) && claimed.insert(name.clone()) {
            return name;
        }
        // Thousands may share both a name and a folder's name, so each goes on from the last.
        let attempt = attempts.entry(other(place, &name, 1)).or_insert(0);
        loop {
            *attempt += 1;
            let other = other(place, &name, *attempt);
            if is_clear(place, &other) && all.insert(other.clone()) {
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
        assert_eq!(named("a.mp4 a_2.mp4"), "a.mp4:a a_2.mp4:a_2");
        assert_eq!(named("a.jpg a.mp4 b/a.mp4"), "a.jpg:a a.mp4:a b_a.mp4:b_a");
        assert_eq!(named("1.jpg 12.jpg 1_2.jpg"), "1.jpg:1__ 12.jpg:12 1_2.jpg:1_2");
    }
}
