//! Turning the names that a person gives into a list of sources.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    fmt::Display,
    fs::{self, File},
    io::{self, Cursor, Read, Seek},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use trt_fetch::url;

use super::{Kind, LONGEST_URL, Origin, has_extension, lines, search, sniff};
use crate::{Client, Error, Result};

/// A URL with one of these schemes is always a live stream.
const STREAM_SCHEMES: [&str; 8] = ["rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "tcp", "udp"];

/// A URL with one of these extensions is a video that ends, even if its server gives no length.
const VIDEO_FILES: [&str; 6] = ["mp4", "mov", "m4v", "mkv", "webm", "avi"];

/// Once a host has given this many pictures, its other URLs in a list are taken to be pictures
/// without asking, so that a long list is not downloaded twice.
const ENOUGH_PICTURES: usize = 8;

/// The most bytes that are copied from a pipe, for a video that cannot be decoded without seeking.
const MOST_COPIED: u64 = 64 << 30;

/// Finds the sources that names stand for. The [module's page](super) has an example.
///
/// | A name | What it gives |
/// | --- | --- |
/// | `bus.jpg`, `clip.mp4` | That picture or video, told apart by content |
/// | `photos`, `photos/**/*.jpg` | The files of a folder or a glob that are named as pictures or videos |
/// | `files.txt`, `cameras.streams` | The source on each line; only the second may have pipelines |
/// | `-` | The picture, video or list on standard input |
/// | `https://host/bus.jpg`, `rtsp://camera/door` | A download or a stream |
/// | `0`, `/dev/video2`, `csi://0` | A camera |
/// | `v4l2src ! videoconvert` | A GStreamer pipeline |
pub struct Lister<'a> {
    client: &'a Client,
    /// How many levels below a folder to look.
    depth: usize,
    found: Vec<(Origin, Kind)>,
    /// The files in folders that are not named as pictures or videos.
    left_out: Vec<PathBuf>,
    /// How many folders were not entered, since they lie below `depth`.
    subfolders: usize,
    /// How many hidden pictures and videos were passed over.
    hidden: usize,
    /// How many pictures each host has given.
    picture_hosts: HashMap<String, usize>,
    /// The indices in `found` of the listed URLs that did not answer.
    silent: Vec<usize>,
}

/// Where a name comes from, which decides how far it is trusted.
#[derive(Clone, Copy)]
enum Within {
    /// The caller gave it.
    Given,
    /// It is a line of a list. `of_streams` says whether that is a `.streams` file.
    List { of_streams: bool },
}

fn unreadable(name: &Path, why: impl Display) -> Error {
    Error::of_source(
        format_args!(
            "cannot read the source {}: {why}",
            trt_io::printable(&url::hide(&name.to_string_lossy()))
        ),
        "give an image, a video, a folder, a glob, a list, a URL, a camera's index or csi://N",
    )
}

impl<'a> Lister<'a> {
    /// Every source that the names stand for, in order. Each name must give at least one.
    ///
    /// It does not look in a folder's subfolders, and logs how many files it leaves out. `client`
    /// is for asking a web server what a URL leads to.
    pub fn all(given: &[PathBuf], client: &'a Client) -> Result<Vec<(Origin, Kind)>> {
        let lister = Self::run(given, client, 1)?;
        lister.say_what_is_left_out();
        Ok(lister.found)
    }

    /// Only the picture files that the names stand for, with those in subfolders, and then all the
    /// other files that it met.
    ///
    /// It fails if there is no picture, or if a name stands for something that is not a file.
    pub fn picture_files(given: &[PathBuf], client: &'a Client) -> Result<[Vec<PathBuf>; 2]> {
        let Self { found, left_out: mut others, .. } = Self::run(given, client, usize::MAX)?;
        let mut files = Vec::new();
        for found in found {
            match found {
                (Origin::File(path), Kind::Picture) => files.push(path),
                (Origin::File(path), _) => others.push(path),
                (other, _) => {
                    let problem = format!("{} is not a file", other.shown());
                    return Err(Error::of_source(problem, "URLs and streams will not do here"));
                }
            }
        }
        if files.is_empty() {
            let place = given.first().map_or(Path::new("an empty list"), PathBuf::as_path);
            let problem = format!("there are no images in {}", place.display());
            let help =
                format!("videos will not do here; give files named {}", sniff::PICTURES.join(", "));
            return Err(Error::of_source(problem, help));
        }
        Ok([files, others])
    }

    fn run(given: &[PathBuf], client: &'a Client, depth: usize) -> Result<Self> {
        let mut lister = Self {
            client,
            depth,
            found: Vec::new(),
            left_out: Vec::new(),
            subfolders: 0,
            hidden: 0,
            picture_hosts: HashMap::new(),
            silent: Vec::new(),
        };
        for name in given {
            let before = lister.found.len();
            lister.add(name, Within::Given)?;
            if lister.found.len() == before {
                return Err(nothing_in(name));
            }
        }
        // Among streams, a URL that does not answer is taken for a camera that is down.
        if lister.found.iter().any(|(_, kind)| *kind == Kind::Live) {
            lister.silent.iter().for_each(|&place| lister.found[place].1 = Kind::Live);
        }
        Ok(lister)
    }

    fn say_what_is_left_out(&self) {
        if !self.left_out.is_empty() {
            let endings = self.left_out.iter().filter_map(|file| file.extension());
            let endings =
                BTreeSet::from_iter(endings.map(|it| it.to_string_lossy().to_lowercase()));
            let some = String::from_iter(endings.iter().take(8).map(|it| format!(" .{it:.12}")));
            let some = trt_io::printable(&some);
            let files = trt_io::counted(self.left_out.len(), "file");
            tracing::info!("Leaving out {files} not named as images or videos:{some}");
        }
        if self.hidden > 0 {
            tracing::info!("Leaving out {}", trt_io::counted(self.hidden, "hidden file"));
        }
        if self.subfolders > 0 {
            let folders = trt_io::counted(self.subfolders, "subfolder");
            tracing::info!("Leaving out {folders}; to look in them, give 'FOLDER/**/*'");
        }
    }

    /// Adds what one name stands for. An existing file wins over any other meaning of its name.
    fn add(&mut self, name: &Path, within: Within) -> Result<()> {
        let word = name.to_string_lossy();
        let is_given = matches!(within, Within::Given);
        // A list of files may come from anyone, so none of its lines runs as a pipeline.
        let may_be_stream = !matches!(within, Within::List { of_streams: false });
        let is_pipeline = word.contains(" ! ") || word.contains('!') && name.extension().is_none();
        // In such a list a number is more likely a picture's id, unless that camera exists.
        let camera =
            word.bytes().all(|byte| byte.is_ascii_digit()).then(|| format!("/dev/video{word}"));
        let camera =
            camera.filter(|it| !word.is_empty() && (may_be_stream || Path::new(it).exists()));
        let found = match fs::metadata(name) {
            _ if word == "-" && is_given => {
                return self.add_pipe("stdin".into(), Box::new(io::stdin()));
            }
            _ if is_camera(name) => (Origin::Camera(name.into()), Kind::Live),
            Ok(entry) if entry.is_dir() => {
                return self.add_files(name, search::folder(name, self.depth));
            }
            Ok(entry) if is_given => return self.add_given_file(name, entry.is_file()),
            Ok(_) => (Origin::File(name.into()), sniff::by_name(name).unwrap_or(Kind::Picture)),
            Err(_) if camera.is_some() => {
                (Origin::Camera(camera.unwrap_or_default().into()), Kind::Live)
            }
            Err(_) if url::scheme(&word).is_some() => return self.add_url(&word, within),
            Err(_) if is_pipeline && may_be_stream => {
                (Origin::Gstreamer(word.trim().into()), sniff::of_pipeline(&word))
            }
            Err(error) => match within {
                Within::Given if search::is_pattern(name) => {
                    return self.add_files(name, search::matching(name));
                }
                Within::Given if word.split(' ').next() == Some("screen") => {
                    let help = "give it as a GStreamer pipeline: 'ximagesrc ! videoconvert'";
                    return Err(Error::of_source("there is no source called screen", help));
                }
                Within::Given => return Err(unreadable(name, error)),
                Within::List { .. } => {
                    match search::is_pattern(name).then(|| search::matching(name)) {
                        Some(Ok(found)) if !found.files.is_empty() => {
                            return self.add_files(name, Ok(found));
                        }
                        // A missing file stays in the list. It then fails in its turn, and the
                        // files after it keep their shards.
                        _ => (Origin::File(name.into()), Kind::Picture),
                    }
                }
            },
        };
        self.found.push(found);
        Ok(())
    }

    /// Adds the files of a folder or a glob that are named as pictures or videos.
    fn add_files(&mut self, name: &Path, found: io::Result<search::Found>) -> Result<()> {
        let found = found.map_err(|error| unreadable(name, error))?;
        self.subfolders += found.folders;
        self.hidden += found.hidden;
        for file in found.files {
            match sniff::by_name(&file) {
                Some(kind) => self.found.push((Origin::File(file), kind)),
                None => self.left_out.push(file),
            }
        }
        Ok(())
    }

    /// Adds a file that the caller named, which may be a picture, a video, a list or a pipe.
    fn add_given_file(&mut self, name: &Path, is_regular: bool) -> Result<()> {
        let mut file = File::open(name).map_err(|error| unreadable(name, error))?;
        if !is_regular {
            return self.add_pipe(name.into(), Box::new(file));
        }
        let head = head_of(&mut file, name)?;
        let kind = sniff::of_file(name, &head);
        if kind.is_none() && has_extension(name, &["txt", "streams"]) {
            return self.add_list(name, Cursor::new(head).chain(file));
        }
        self.found.push((Origin::File(name.into()), kind.unwrap_or(Kind::Picture)));
        Ok(())
    }

    /// Adds the picture, the video or the list that comes through a pipe.
    fn add_pipe(&mut self, name: PathBuf, mut pipe: Box<dyn Read + Send>) -> Result<()> {
        let head = head_of(&mut pipe, &name)?;
        if head.is_empty() {
            return Err(unreadable(&name, "it is empty"));
        }
        let kind = sniff::by_content(&head);
        let needs_seeking = sniff::has_its_index_last(&head);
        let mut whole = Cursor::new(head).chain(pipe);
        let Some(kind) = kind else { return self.add_list(&name, whole) };
        let copy = || {
            let mut file = tempfile::tempfile()?;
            match io::copy(&mut (&mut whole).take(MOST_COPIED), &mut file)? {
                MOST_COPIED => Err(io::Error::other("it is over the limit of 64 GiB")),
                _ => file.rewind().map(|()| file),
            }
        };
        let copy =
            (needs_seeking && kind == Kind::Video).then(copy).transpose().map_err(|error| {
                let problem =
                    format!("cannot keep a copy of the video in {}: {error}", name.display());
                Error::of_source(
                    problem,
                    "give its file's name, or set TMPDIR to a folder with room",
                )
            })?;
        let bytes = Box::new(Mutex::new(copy.is_none().then(|| Box::new(whole) as _)));
        self.found.push((Origin::Pipe { name, copy, bytes }, kind));
        Ok(())
    }

    /// Adds the source on each line of a list.
    fn add_list(&mut self, name: &Path, list: impl Read) -> Result<()> {
        let lines = lines::read(list).map_err(|error| unreadable(name, error))?;
        let folder = name.with_file_name("");
        let within = Within::List { of_streams: has_extension(name, &["streams"]) };
        for line in lines.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
            let entry = match line {
                [] => continue,
                [b'"', quoted @ .., b'"'] => quoted,
                bare => bare,
            };
            match locate(entry, &folder) {
                Some(path) => self.add(&path, within)?,
                None if line.starts_with(b"#") => {}
                None => self.add(Path::new(OsStr::from_bytes(entry)), within)?,
            }
        }
        Ok(())
    }

    /// Adds a `csi://` camera, a stream, or what a web server has.
    fn add_url(&mut self, address: &str, within: Within) -> Result<()> {
        if address.len() > LONGEST_URL {
            let problem = format!("a URL has over {LONGEST_URL} bytes");
            return Err(Error::invalid_source(problem, "give one source in each argument or line"));
        }
        let scheme = url::scheme(address).unwrap_or_default();
        // From here on, the scheme is in lower case.
        let address = format!("{scheme}{}", &address[scheme.len()..]);
        let kind = match scheme.as_str() {
            "csi" => {
                let sensor = address["csi://".len()..].parse().map_err(|_| {
                    let problem = format!("{} is no camera", url::hide(&address));
                    Error::invalid_source(problem, "give the camera's number, as in csi://0")
                })?;
                self.found.push((Origin::Csi(sensor), Kind::Live));
                return Ok(());
            }
            "http" | "https" => self.kind_on_the_web(&address, within)?,
            _ if STREAM_SCHEMES.contains(&scheme.as_str()) => Kind::Live,
            _ => return Err(unreadable(address.as_ref(), format!("{scheme}:// is not supported"))),
        };
        self.found.push((Origin::Url(address), kind));
        Ok(())
    }

    /// What an HTTP URL leads to. In a list its name may tell, and otherwise its server is asked.
    fn kind_on_the_web(&mut self, address: &str, within: Within) -> Result<Kind> {
        let parts = url::parts(address);
        let host = parts.first().cloned().unwrap_or_default();
        let named = parts.iter().skip(1).last().and_then(|name| sniff::by_name(Path::new(name)));
        if let Within::List { of_streams } = within {
            if of_streams && named != Some(Kind::Video) {
                return Ok(Kind::Live);
            }
            if named.is_some() || self.picture_hosts.get(&host) >= Some(&ENOUGH_PICTURES) {
                return Ok(named.unwrap_or(Kind::Picture));
            }
        }
        let is_video_file = has_extension(parts.last().unwrap_or(&host).as_ref(), &VIDEO_FILES);
        // The name alone is not trusted, since a camera may serve an endless `video.jpg` or `live.ts`.
        match sniff::by_asking(self.client, address) {
            Ok(Kind::Picture) => {
                *self.picture_hosts.entry(host).or_default() += 1;
                Ok(Kind::Picture)
            }
            Ok(Kind::Live) if is_video_file => Ok(Kind::Video),
            Ok(kind) => Ok(kind),
            // A camera may want digest authentication, which the client lacks and ffmpeg has.
            Err(why)
                if why.to_string().contains("401")
                    && named != Some(Kind::Picture)
                    && url::split_login(address).is_some() =>
            {
                Ok(named.unwrap_or(Kind::Live))
            }
            Err(why) if matches!(within, Within::Given) => {
                let problem = format!("cannot read the source {}: {why}", url::hide(address));
                Err(Error::of_source(problem, "check the address, its password and the network"))
            }
            Err(_) => {
                self.silent.push(self.found.len());
                Ok(Kind::Picture)
            }
        }
    }
}

/// The file or folder that a line of a list names, if there is one. `folder` is the list's own.
fn locate(line: &[u8], folder: &Path) -> Option<PathBuf> {
    let find = |line: &[u8]| {
        let path = Path::new(OsStr::from_bytes(line));
        // A path that starts with `./` is first looked for beside the list, as datasets expect.
        let first = path.strip_prefix(".").ok().map(|rest| folder.join(rest));
        first.into_iter().chain([path.into(), folder.join(path)]).find(|path| path.exists())
    };
    let from_windows =
        || Vec::from_iter(line.iter().map(|&it| if it == b'\\' { b'/' } else { it }));
    find(line).or_else(|| find(&line.contains(&b'\\').then(from_windows)?))
}

/// Reads as much of a file's start as is needed to tell its kind.
fn head_of(file: &mut impl Read, name: &Path) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(sniff::HEAD).read_to_end(&mut head).map_err(|error| unreadable(name, error))?;
    Ok(head)
}

fn nothing_in(name: &Path) -> Error {
    Error::of_source(
        format_args!("there are no images in {}", name.display()),
        format_args!(
            "a folder's files must be named {} or, for video, {}; for its subfolders, give 'FOLDER/**/*'",
            sniff::PICTURES.join(", "),
            sniff::VIDEOS.join(", ")
        ),
    )
}

/// Whether a path is a camera's device, or a link to one that a udev rule has made.
fn is_camera(path: &Path) -> bool {
    let starts = |path: &Path, start: &[u8]| path.as_os_str().as_encoded_bytes().starts_with(start);
    let is_device = |path: &Path| starts(path, b"/dev/video") || starts(path, b"/dev/v4l/");
    is_device(path)
        || starts(path, b"/dev/") && path.canonicalize().is_ok_and(|target| is_device(&target))
}
