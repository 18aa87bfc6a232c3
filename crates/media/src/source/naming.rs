//! Names for the files that are made from each source, which never collide in one folder.
//!
//! A source keeps its own name where it can. Where sources in several folders have one name, each
//! is named after its whole path. That depends on no other source, so it stays the same when more
//! folders join. A source that is given a [subfolder](Subfolders) keeps its own name in that.
//!
//! ```
//! use trt_media::source::{self, Kind, Origin};
//!
//! let paths = ["day/a.jpg", "night/a.jpg", "night/b.jpg"];
//! let sources = source::named(paths.map(|path| (Origin::File(path.into()), Kind::Picture)).into());
//! let stems = Vec::from_iter(sources.iter().map(|source| source.names.stem()));
//! assert_eq!(stems, ["day_a", "night_a", "b"]);
//! ```

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap, HashSet},
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path, PathBuf},
};

use super::{Kind, Source, has_extension};
use crate::files;

/// The most bytes in a name that is made of a whole path. It leaves room for a hash and an ending
/// within the 255 bytes of a file's name.
const LONGEST: usize = 180;

/// What the files that are made from one source are called.
#[derive(Debug, Clone, Default)]
pub struct Names {
    /// The source's file name, with its extension. No other source has it. Like all of its names, it
    /// starts with its [subfolder](Subfolders) if it has one.
    pub file: Box<OsStr>,
    /// The [`stem`](Self::stem) and the [`crop_stem`](Self::crop_stem), unless both are `file`
    /// without its extension. They nearly always are, and a job may have millions of sources.
    unusual_stems: Option<Box<[OsString; 2]>>,
    /// How many `_` to put between `crop_stem` and a part's number, so that part 2 of `1.jpg` is
    /// not named like `12.jpg`.
    pub crop_gap: u32,
    /// For a picture in a format that cannot be written, how many `~` stand before the `.jpg` that
    /// is added to its name.
    converted: Option<u8>,
}

impl Names {
    /// The start of the name of a file that has an ending of its own, such as `STEM.txt` or
    /// `STEM.mp4`.
    ///
    /// A video may share it with a picture, since the files of its frames are numbered, as in
    /// `STEM_1.txt`.
    pub fn stem(&self) -> &OsStr {
        self.stems()[0]
    }

    /// The start of the names of numbered parts that are cut from it. It is [`stem`](Self::stem),
    /// unless a video shares that with a picture.
    pub fn crop_stem(&self) -> &OsStr {
        self.stems()[1]
    }

    fn stems(&self) -> [&OsStr; 2] {
        match self.unusual_stems.as_deref() {
            Some([stem, crop_stem]) => [stem, crop_stem],
            None => [OsStr::from_bytes(stem_of(self.file.as_bytes())); 2],
        }
    }

    /// The name for a saved copy of the picture. It is [`file`](Self::file), with `.jpg` added for
    /// HEIC and AVIF.
    pub fn drawn(&self) -> OsString {
        let ending = self.converted.map(|gap| "~".repeat(gap.into()) + ".jpg");
        files::with_ending(&self.file, &ending.unwrap_or_default())
    }
}

/// The file names and stems that some sources had in an earlier run and must keep, by each source's
/// index.
pub type Pins = HashMap<usize, [OsString; 2]>;

/// Gives the relative folder that a source's names start with, or `None` to name it as in one folder.
pub type Subfolders<'a> = &'a dyn Fn(&Source) -> Option<PathBuf>;

/// A file's name, which need not be UTF-8.
type Name = Vec<u8>;

fn bytes(name: Option<&OsStr>) -> Name {
    name.unwrap_or_default().as_bytes().to_vec()
}

fn stem_of(name: &[u8]) -> &[u8] {
    let extension = Path::new(OsStr::from_bytes(name)).extension();
    &name[..name.len() - extension.map_or(0, |it| it.len() + 1)]
}

/// A source's own name within its subfolder, if it has one.
fn in_subfolder(source: &Source, subfolders: Subfolders) -> Option<Name> {
    Some(subfolders(source)?.join(path_of(source).file_name()?).into_os_string().into_vec())
}

/// The path that a source is named after. A picture that has no extension gets `.jpg`.
fn path_of(source: &Source) -> Cow<'_, Path> {
    let mut path = source.origin.as_path();
    if source.kind == Kind::Picture && path.extension().is_none() {
        path.to_mut().set_extension("jpg");
    }
    path
}

/// A path's folders and its name, joined by `_`. It starts from `here` if the path is within that.
fn whole(path: &Path, here: &Path) -> Name {
    let parts = path.strip_prefix(here).unwrap_or(path).components().rev();
    let parts =
        parts.filter_map(|part| if let Component::Normal(it) = part { Some(it) } else { None });
    let mut name = Name::new();
    for part in parts.map(OsStr::as_bytes) {
        name = match name.len() {
            0 => part.into(),
            len if len + part.len() >= LONGEST => break,
            _ => [part.strip_prefix(b".").unwrap_or(part), b"_", &name].concat(),
        };
    }
    name
}

/// A name with a hash of the source before its extension.
fn marked(name: &[u8], source: &Source) -> Name {
    let stem = stem_of(name);
    let mark = files::digest(&[source.origin.identity().as_bytes()]);
    [stem, &b"-"[..], &mark.as_bytes()[..8], &name[stem.len()..]].concat()
}

/// Every file name and stem that a source may have had in an earlier run, for finding its [`Pins`].
///
/// Call it for the sources in order, with one `namesakes` that starts empty. That counts the
/// sources so far by their folder's name and their own.
pub fn earlier(
    source: &Source,
    namesakes: &mut HashMap<Name, usize>,
    subfolders: Subfolders,
) -> Vec<[OsString; 2]> {
    let files = match in_subfolder(source, subfolders) {
        Some(name) => vec![marked(&name, source), name],
        None => earlier_files(source, namesakes),
    };
    let stems = |file: &Name| [stem_of(file).into(), file.clone(), [&file[..], b"~"].concat()];
    let pairs = files.iter().flat_map(|file| stems(file).map(|stem| [file.clone(), stem]));
    pairs.map(|pair| pair.map(OsString::from_vec)).collect()
}

/// The file names that a source with no subfolder may have had.
fn earlier_files(source: &Source, namesakes: &mut HashMap<Name, usize>) -> Vec<Name> {
    let path = path_of(source);
    let plain = bytes(path.file_name());
    let folder = bytes(path.parent().and_then(Path::file_name));
    let whole = whole(&path, &env::current_dir().unwrap_or_default());
    let mut files = vec![marked(&plain, source), marked(&whole, source), whole];
    // Older releases used the last folder's name, with a number from the second namesake on.
    let in_folder = |number: &str| [&folder[..], number.as_bytes(), b"_", &plain].concat();
    let count = namesakes.entry(in_folder("")).or_default();
    *count += 1;
    files.extend((*count..*count + 3).map(|number| in_folder(&number.to_string())));
    files.extend([in_folder(""), plain]);
    files
}

/// Names all the sources anew, so that those in `pins` keep their names and the others avoid them.
pub fn assign(all: &mut [Source], pins: &Pins, subfolders: Subfolders) {
    let pinned = |part: usize| {
        HashMap::from_iter(
            pins.iter().map(|(&place, names)| (place, names[part].as_bytes().into())),
        )
    };
    let numbered = |_, name: &[u8], attempt: usize| {
        let start = name.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
        [&name[..start], format!("{}_", attempt + 1).as_bytes(), &name[start..]].concat()
    };
    let mut files = wanted_files(all, &pinned(0), subfolders);
    for (place, other) in changes(&files, &pinned(0), |_, _| true, numbered) {
        files[place] = other;
    }
    let has_frames = Vec::from_iter(all.iter().map(|source| source.kind != Kind::Picture));

    // Then the stems. Of `a.jpg` and `a.png`, the second gets `a.png` as its stem. Likewise `a.mp4`
    // beside `a_1.jpg`, whose stem would look like that of the video's first frame.
    let wanted = Vec::from_iter(files.iter().map(|file| stem_of(file)));
    let pictures = wanted.iter().zip(&has_frames).filter(|(_, has_frames)| !**has_frames);
    let like_frames: HashSet<_> = (pictures.filter_map(|(stem, _)| {
        let (start, number) = stem.split_at(stem.iter().rposition(|byte| *byte == b'_')?);
        number[1..].iter().all(u8::is_ascii_digit).then_some(start)
    }))
    .collect();
    let is_clear = |place: usize, name: &[u8]| !has_frames[place] || !like_frames.contains(name);
    let mut pinned_stems: HashMap<usize, Name> = pinned(1);
    // A video may have shared its stem with a picture, and does so again below.
    pinned_stems.retain(|&place, stem| !has_frames[place] || *stem != wanted[place]);
    let other_stems = changes(&wanted, &pinned_stems, is_clear, |place, _, attempt| {
        [&files[place][..], &b"~".repeat(attempt - 1)].concat()
    });
    let mut stems = wanted.clone();
    for (place, other) in &other_stems {
        stems[*place] = other;
    }

    // Last come the names that must avoid all of those: numbered parts, and added `.jpg`s.
    let taken: BTreeSet<_> = stems.iter().copied().collect();
    let of_videos = stems.iter().zip(&has_frames).filter(|(_, has_frames)| **has_frames);
    let mut of_videos: HashSet<_> = of_videos.map(|(stem, _)| *stem).collect();
    let jpegs: HashSet<_> = files.iter().filter_map(|file| file.strip_suffix(b".jpg")).collect();
    for (place, source) in all.iter_mut().enumerate() {
        let file = &files[place][..];
        let stem = stems[place];
        let own = wanted[place];
        let is_free = |gap: &u32| {
            let start = [stem, &b"_".repeat(*gap as usize)].concat();
            !has_numbered(&taken, &start) && (*gap == 0 || !taken.contains(&start[..]))
        };
        let crop_gap = (0..).find(is_free).unwrap_or_default();
        let shares = has_frames[place] && is_clear(place, own) && of_videos.insert(own);
        let owned = |name: &[u8]| OsString::from_vec(name.into());
        let file_name = owned(file);
        let both = [if shares { own } else { stem }, stem];
        let unusual_stems = (both != [own; 2]).then(|| Box::new(both.map(owned)));
        let is_unwritten = has_extension(file_name.as_ref(), &["avif", "heic", "heif", "hif"]);
        let is_free =
            |gap: &u8| !jpegs.contains(&[file, &b"~".repeat((*gap).into())[..]].concat()[..]);
        let converted = is_unwritten.then(|| (0..=u8::MAX).find(is_free)).flatten();
        source.names = Names { file: file_name.into(), unusual_stems, crop_gap, converted };
    }
}

/// The file name that each source would like: its own, or else its whole path, or if even that is
/// another's, one with a hash.
fn wanted_files(
    all: &[Source],
    pinned: &HashMap<usize, Name>,
    subfolders: Subfolders,
) -> Vec<Name> {
    let paths = Vec::from_iter(all.iter().map(path_of));
    // For each stem, the folder of the sources that have it, or `None` if they are in several.
    let mut folders = HashMap::new();
    for path in &paths {
        let folder = folders.entry(path.file_stem()).or_insert(Some(path.parent()));
        folder.take_if(|folder| *folder != path.parent());
    }
    let here = env::current_dir().unwrap_or_default();
    let is_whole = |path: &Path| folders[&path.file_stem()].is_none();
    let name = |(place, path): (usize, &Cow<Path>)| match pinned
        .get(&place)
        .cloned()
        .or_else(|| in_subfolder(&all[place], subfolders))
    {
        Some(name) => name,
        None if is_whole(path) => whole(path, &here),
        None => bytes(path.file_name()),
    };
    let names = Vec::from_iter(paths.iter().enumerate().map(name));

    // For each name, how many sources want it, and for how many of those it is their own or pinned
    // name.
    let mut counts = HashMap::<_, [usize; 2]>::new();
    let is_own = |place: usize| {
        pinned.contains_key(&place) || names[place] == bytes(paths[place].file_name())
    };
    for (place, name) in names.iter().enumerate() {
        let [wanting, owning] = counts.entry(name).or_default();
        *wanting += 1;
        *owning += usize::from(is_own(place));
    }
    let settle = |(place, name): (usize, &Name)| {
        let keeps = counts[name][usize::from(is_own(place))] == 1 || pinned.contains_key(&place);
        if keeps { name.clone() } else { marked(name, &all[place]) }
    };
    names.iter().enumerate().map(settle).collect()
}

/// Whether any name is `start`, then a digit, then anything.
fn has_numbered(names: &BTreeSet<&[u8]>, start: &[u8]) -> bool {
    let [first, end] = [b"0", b":"].map(|last| [start, last].concat());
    names.range(&first[..]..&end[..]).next().is_some()
}

/// Settles collisions. It returns the index of each source that does not get the name that it
/// wants, with the name that it gets.
///
/// A source keeps its pinned name, or its wanted one if it is the first to want it and that
/// `is_clear`. Otherwise it takes the first name from `other` that nobody wants. `other` gets the
/// index, the wanted name and the number of the attempt.
fn changes(
    wanted: &[impl AsRef<[u8]>],
    pinned: &HashMap<usize, Name>,
    is_clear: impl Fn(usize, &[u8]) -> bool,
    other: impl Fn(usize, &[u8], usize) -> Name,
) -> Vec<(usize, Name)> {
    let reserved: HashSet<_> = pinned.values().map(Vec::as_slice).collect();
    let all = wanted.iter().map(AsRef::as_ref).chain(reserved.iter().copied());
    let mut is_claimed: HashMap<_, _> = all.map(|name| (name, false)).collect();
    let mut given = HashSet::new();
    let mut attempts = HashMap::new();
    let choose = |(place, name): (usize, &[u8])| {
        let pin = pinned.get(&place);
        let first = pin.map_or(name, Vec::as_slice);
        let is_free = (pin.is_some() || !reserved.contains(first)) && is_clear(place, first);
        if let Some(claimed @ false) = is_claimed.get_mut(first).filter(|_| is_free) {
            *claimed = true;
            return (first != name).then(|| (place, first.into()));
        }
        // Thousands may want one name, so each counts on from the attempt at which the last one
        // stopped.
        let attempt = attempts.entry(other(place, name, 1)).or_insert(0);
        loop {
            *attempt += 1;
            let other = other(place, name, *attempt);
            let is_wanted = is_claimed.contains_key(&other[..]);
            if is_clear(place, &other) && !is_wanted && given.insert(other.clone()) {
                return Some((place, other));
            }
        }
    };
    wanted.iter().map(AsRef::as_ref).enumerate().filter_map(choose).collect()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

    use super::{super::Origin, *};

    fn sources<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<Source> {
        let kind = |path: &str| if path.ends_with("mp4") { Kind::Video } else { Kind::Picture };
        let found = paths.into_iter().map(|path| (Origin::File(path.into()), kind(path)));
        super::super::named(found.collect())
    }

    fn named(paths: &str) -> String {
        let show = |Source { names, .. }: &Source| {
            let gap = "_".repeat(names.crop_gap as usize);
            format!("{}:{}{gap}", names.drawn().display(), names.stem().display())
        };
        sources(paths.split(' ')).iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn results_never_share_a_name() {
        assert_eq!(named("x/a.jpg y/b.1.jpg"), "a.jpg:a b.1.jpg:b.1");
        assert_eq!(named("a.jpg a.png"), "a.jpg:a a.png:a.png");
        assert_eq!(named("a.jpg a.png a.png.jpg"), "a.jpg:a a.png:a.png~ a.png.jpg:a.png");
        assert_eq!(
            named("x/a.jpg ./y/a.png ../z/y/a.jpg"),
            "x_a.jpg:x_a y_a.png:y_a z_y_a.jpg:z_y_a"
        );
        assert!(named("x/a.jpg y/a.jpg y_a.jpg").ends_with("y_a.jpg:y_a"));
        assert_eq!(named("a.mp4 a_1.jpg"), "a.mp4:a.mp4 a_1.jpg:a_1");
        assert_eq!(named("a.mp4 a_2.mp4"), "a.mp4:a a_2.mp4:a_2");
        assert_eq!(named("a.jpg a.mp4"), "a.jpg:a a.mp4:a");
        assert_eq!(named("1.jpg 12.jpg 1_2.jpg"), "1.jpg:1__ 12.jpg:12 1_2.jpg:1_2");
        assert_eq!(
            named("a.heic a.heic.jpg b.AVIF"),
            "a.heic~.jpg:a a.heic.jpg:a.heic b.AVIF.jpg:b"
        );
    }

    #[test]
    fn names_stay_unique_and_pinned_names_stay_as_sources_join() {
        let mut rng = SmallRng::seed_from_u64(1);
        let own_folder = |source: &Source| Some(source.origin.path()?.parent()?.into());
        for subfolders in [&(|_: &Source| None) as Subfolders, &own_folder].repeat(2000) {
            let parts =
                [&["", "x/", "y/", "x_y/", "x/y/"][..], &["a", "y_a", "a.png"], &[".jpg", ".png"]];
            let count = rng.random_range(2..9);
            let mut path = || String::from_iter(parts.map(|part| *part.choose(&mut rng).unwrap()));
            let paths = BTreeSet::from_iter((0..count).map(|_| path()));
            let mut before = sources(paths.iter().step_by(2).map(String::as_str));
            assign(&mut before, &Pins::new(), subfolders);
            let pair = |source: &Source| {
                [source.names.file.to_os_string(), source.names.stem().to_owned()]
            };
            let pins = Pins::from_iter(before.iter().map(|it| (2 * it.place, pair(it))));
            let mut after = sources(paths.iter().map(String::as_str));
            assign(&mut after, &pins, subfolders);
            assert!(pins.iter().all(|(place, names)| pair(&after[*place]) == *names), "{paths:?}");
            let is_found =
                |it: &Source| earlier(it, &mut HashMap::new(), subfolders).contains(&pair(it));
            assert!(before.iter().all(is_found), "{paths:?}");
            for part in 0..2 {
                let distinct = BTreeSet::from_iter(after.iter().map(|it| pair(it)[part].clone()));
                assert_eq!(distinct.len(), paths.len(), "{paths:?}");
            }
        }
    }
}
