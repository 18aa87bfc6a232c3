//! Finding pictures, videos and streams by name, and decoding a picture.
//!
//! [`Lister`] turns what a person types, such as a folder, a glob or a URL, into [`Origin`]s.
//! [`named`] makes [`Source`]s of those, each with [`Names`] for the files that are made from it.
//!
//! ```no_run
//! use std::time::Duration;
//! use trt_media::{
//!     Client,
//!     source::{self, Kind, Lister},
//! };
//!
//! fn main() -> trt_media::Result<()> {
//!     let client = Client::new(Duration::from_secs(10));
//!     let sources = source::named(Lister::all(&["photos/**/*".into()], &client)?);
//!     for source in sources.iter().filter(|source| source.kind == Kind::Picture) {
//!         match source.origin.decode(&client) {
//!             Ok(picture) => println!("{}: {:?}", source.origin.shown(), picture.dimensions()),
//!             Err(why) => eprintln!("{}: {why}", source.origin.shown()),
//!         }
//!     }
//!     Ok(())
//! }
//! ```

pub(crate) mod decode;
#[allow(unsafe_code, reason = "it calls libheif")]
mod heif;
mod lines;
mod list;
pub mod naming;
mod origin;
mod pages;
mod search;
mod shard;
pub mod sniff;

use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::OnceLock};

pub use list::Lister;
pub use naming::Names;
pub use origin::Origin;
pub use search::searched_folder;
pub use shard::{InvalidShard, Shard};

use crate::files;

/// The most bytes that are read into memory for one picture.
const MAX_BYTES: u64 = 1 << 30;
/// The most bytes in a URL.
pub(crate) const LONGEST_URL: usize = 8192;

/// A picture, a video or a stream, as one of a job's sources.
#[derive(Debug)]
pub struct Source {
    /// Where its bytes come from.
    pub origin: Origin,
    /// Whether it is a picture, a video or a live stream.
    pub kind: Kind,
    /// The names for the files that are made from it.
    pub names: Names,
    /// Its index among all of the job's sources, which decides its [`Shard`].
    pub place: usize,
    /// The number to give a stream's first frame. It is 0 unless the caller sets it, to count on
    /// from an earlier run.
    pub first_frame: u64,
    stamp: OnceLock<u64>,
}

// A job keeps one for each of its files, of which it may have millions.
const _: () = assert!(size_of::<Source>() <= 112);

impl Source {
    /// A source that stands alone. For several, [`named`] gives each names of its own.
    pub fn new(origin: Origin, kind: Kind) -> Self {
        named(vec![(origin, kind)]).remove(0)
    }

    /// A digest of the size and the modification time that its file had when this was first called.
    /// All sources that are not files have the same.
    ///
    /// Call it before the file is read, so that a change during the reading is noticed later.
    pub fn stamp(&self) -> u64 {
        *self.stamp.get_or_init(|| {
            let file = self.origin.path().and_then(|path| fs::metadata(path).ok());
            // Journals store the digest, so this text may not change.
            let text = file.map_or(String::new(), |file| {
                format!("{}.{}", file.len(), nanoseconds(file.mtime(), file.mtime_nsec()) as i64)
            });
            files::digest_as_number(&[text.as_bytes()])
        })
    }
}

/// A file's time as one number, from the seconds and the nanoseconds that its metadata gives.
pub fn nanoseconds(seconds: i64, fraction: i64) -> i128 {
    i128::from(seconds) * 1_000_000_000 + i128::from(fraction)
}

/// How a source is read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// One still picture.
    Picture,
    /// A video that ends. Every frame of it is read.
    Video,
    /// A camera or a stream that goes on until it is stopped. Only its newest frame matters.
    Live,
}

/// Makes sources of what a [`Lister`] found, numbered in order and with names that do not collide.
pub fn named(found: Vec<(Origin, Kind)>) -> Vec<Source> {
    let source = |(place, (origin, kind))| Source {
        origin,
        kind,
        names: Names::default(),
        place,
        first_frame: 0,
        stamp: OnceLock::new(),
    };
    let mut all = Vec::from_iter(found.into_iter().enumerate().map(source));
    naming::assign(&mut all, &Default::default(), &|_| None);
    all
}

/// Whether a path has one of the `known` extensions, in either case.
///
/// ```
/// assert!(trt_media::source::has_extension("a.JPG".as_ref(), &["jpg", "png"]));
/// ```
pub fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|ours| known.iter().any(|known| ours.eq_ignore_ascii_case(known)))
}
