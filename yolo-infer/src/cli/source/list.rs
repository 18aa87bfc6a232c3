//! From what the user typed to a list of sources.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fmt::Display,
    fs::{self, File},
    io::{self, Cursor, Read, Seek},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{Kind, Origin, address, has_extension, search, sniff};
use crate::{Failure, Result, http::Client, text};

const STREAM_SCHEMES: [&str; 8] = ["rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "tcp", "udp"];

/// After so many pictures a host's other URLs are taken to be pictures too, so that a long list is
/// not fetched twice.
const ENOUGH_PICTURES: usize = 8;

pub struct Lister<'a> {
    client: &'a Client,
    /// How far below a folder to look.
    depth: usize,
    found: Vec<(Origin, Kind)>,
    left_out: usize,
    /// How many pictures each host has given.
    picture_hosts: HashMap<String, usize>,
    /// The places of URLs that did not answer.
    silent: Vec<usize>,
}

/// Where a name was met.
#[derive(Clone, Copy)]
enum Within<'a> {
    CommandLine,
    List { folder: &'a Path, of_streams: bool },
}

fn unreadable(name: &Path, why: impl Display) -> Failure {
    Failure::new(
        format_args!("cannot read the source {}: {why}", address::hide(&name.to_string_lossy())),
        "give an image, a video, a folder, a glob, a list, a URL, a camera's index or csi://N",
    )
}

impl<'a> Lister<'a> {
    /// Every source that `given` names, of which there is at least one.
    pub fn all(given: &[PathBuf], client: &'a Client) -> Result<Vec<(Origin, Kind)>> {
        Self::run(given, client, 1)
    }

    /// The picture files among them, from subfolders too.
    pub fn picture_files(given: &[PathBuf], client: &'a Client) -> Result<Vec<PathBuf>> {
        let file = |found| match found {
            (Origin::File(path), Kind::Picture) => Some(path),
            _ => None,
        };
        let files: Vec<_> =
            Self::run(given, client, usize::MAX)?.into_iter().filter_map(file).collect();
        if files.is_empty() {
            let problem = format!("there are no images in {}", given[0].display());
            let help = format!(
                "videos and URLs will not do here; give files named {}",
                sniff::PICTURES.join(", ")
            );
            return Err(Failure::new(problem, help));
        }
        Ok(files)
    }

    fn run(given: &[PathBuf], client: &'a Client, depth: usize) -> Result<Vec<(Origin, Kind)>> {
        let mut lister = Self {
            client,
            depth,
            found: Vec::new(),
            left_out: 0,
            picture_hosts: HashMap::new(),
            silent: Vec::new(),
        };
        for name in given {
            let before = lister.found.len();
            lister.add(name, Within::CommandLine)?;
            if lister.found.len() == before {
                return Err(nothing_in(name));
            }
        }
        // Among streams, it is a camera that is down.
        if lister.found.iter().any(|(_, kind)| *kind == Kind::Live) {
            lister.silent.iter().for_each(|&place| lister.found[place].1 = Kind::Live);
        }
        if lister.left_out > 0 && depth == 1 {
            let files = text::counted(lister.left_out, "file");
            tracing::info!("Leaving out {files} not named as images or videos");
        }
        Ok(lister.found)
    }

    fn add(&mut self, name: &Path, within: Within) -> Result<()> {
        let (word, is_typed) = (name.to_string_lossy(), matches!(within, Within::CommandLine));
        let is_index = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
        let found = match fs::metadata(name) {
            _ if word == "-" && is_typed => {
                return self.add_pipe("stdin".into(), Box::new(io::stdin()));
            }
            _ if is_camera(name) => (Origin::Camera(name.into()), Kind::Live),
            Ok(entry) if entry.is_dir() => {
                return self.add_files(name, search::folder(name, self.depth));
            }
            Ok(entry) if is_typed => return self.add_typed_file(name, entry.is_file()),
            Ok(_) => (Origin::File(name.into()), sniff::by_name(name).unwrap_or(Kind::Picture)),
            Err(_) if is_index => (Origin::Camera(format!("/dev/video{word}").into()), Kind::Live),
            Err(_) if address::scheme(&word).is_some() => return self.add_url(&word, within),
            Err(_) if word.contains(" ! ") || word.contains('!') && name.extension().is_none() => {
                (Origin::Gstreamer(word.trim().into()), sniff::of_pipeline(&word))
            }
            Err(error) => match within {
                Within::List { folder, .. } if folder.join(name).exists() => {
                    return self.add(&folder.join(name), within);
                }
                Within::CommandLine if search::is_pattern(name) => {
                    return self.add_files(name, search::matching(name));
                }
                Within::CommandLine if word.split(' ').next() == Some("screen") => {
                    let help =
                        "give it as a GStreamer pipeline: --source 'ximagesrc ! videoconvert'";
                    return Err(Failure::new("there is no source called screen", help));
                }
                Within::CommandLine => return Err(unreadable(name, error)),
                Within::List { .. } => match search::is_pattern(name)
                    .then(|| search::matching(name))
                {
                    Some(Ok(files)) if !files.is_empty() => return self.add_files(name, Ok(files)),
                    // It is reported in its turn, and keeps its place in a shard.
                    _ => (Origin::File(name.into()), Kind::Picture),
                },
            },
        };
        self.found.push(found);
        Ok(())
    }

    fn add_files(&mut self, name: &Path, files: io::Result<Vec<PathBuf>>) -> Result<()> {
        for file in files.map_err(|error| unreadable(name, error))? {
            match sniff::by_name(&file) {
                Some(kind) => self.found.push((Origin::File(file), kind)),
                None => self.left_out += 1,
            }
        }
        Ok(())
    }

    fn add_typed_file(&mut self, name: &Path, is_regular: bool) -> Result<()> {
        let mut file = File::open(name).map_err(|error| unreadable(name, error))?;
        if !is_regular {
            return self.add_pipe(name.into(), Box::new(file));
        }
        let head = head_of(&mut file, name)?;
        let kind = sniff::by_content(&head).or(sniff::by_name(name));
        if kind.is_none() && has_extension(name, &["txt", "streams"]) {
            return self.add_list(name, Cursor::new(head).chain(file));
        }
        self.found.push((Origin::File(name.into()), kind.unwrap_or(Kind::Picture)));
        Ok(())
    }

    fn add_pipe(&mut self, name: PathBuf, mut pipe: Box<dyn Read + Send>) -> Result<()> {
        let head = head_of(&mut pipe, &name)?;
        if head.is_empty() {
            return Err(unreadable(&name, "it is empty"));
        }
        let (kind, needs_seeking) = (sniff::by_content(&head), sniff::has_its_index_last(&head));
        let mut whole = Cursor::new(head).chain(pipe);
        let Some(kind) = kind else { return self.add_list(&name, whole) };
        let copy = || {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut whole, &mut file).and_then(|_| file.rewind()).map(|()| file)
        };
        let copy =
            (needs_seeking && kind == Kind::Video).then(copy).transpose().map_err(|error| {
                let problem =
                    format!("cannot keep a copy of the video in {}: {error}", name.display());
                Failure::new(problem, "give its file's name, or set TMPDIR to a folder with room")
            })?;
        let bytes = Mutex::new(copy.is_none().then(|| Box::new(whole) as _));
        self.found.push((Origin::Pipe { name, copy, bytes }, kind));
        Ok(())
    }

    fn add_list(&mut self, name: &Path, list: impl Read) -> Result<()> {
        let mut bytes = Vec::new();
        list.take(super::MAX_BYTES)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(name, error))?;
        let entries = text::entries(&bytes);
        if entries.iter().any(|entry| entry.contains(&0)) {
            return Err(unreadable(name, "it is not an image, a video or a list in UTF-8"));
        }
        let folder = name.with_file_name("");
        let within =
            Within::List { folder: &folder, of_streams: has_extension(name, &["streams"]) };
        for entry in &entries {
            let entry = match &entry[..] {
                [b'"', quoted @ .., b'"'] => quoted,
                bare => bare,
            };
            // `./` starts from the list, as in YOLO's datasets.
            let entry = Path::new(OsStr::from_bytes(entry));
            let beside = entry.strip_prefix(".").map(|rest| folder.join(rest));
            self.add(beside.as_deref().ok().filter(|path| path.exists()).unwrap_or(entry), within)?;
        }
        Ok(())
    }

    fn add_url(&mut self, url: &str, within: Within) -> Result<()> {
        let (scheme, parts) = (address::scheme(url).unwrap_or_default(), address::parts(url));
        let url = format!("{scheme}{}", &url[scheme.len()..]);
        if let Some(sensor) = url.strip_prefix("csi://") {
            let help = "give the camera's number, as in csi://0";
            let refuse =
                |_| Failure::usage(format_args!("{} is no camera", address::hide(&url)), help);
            self.found.push((Origin::Csi(sensor.parse().map_err(refuse)?), Kind::Live));
            return Ok(());
        }
        let host = parts.first().cloned().unwrap_or_default();
        let named = parts.iter().skip(1).last().and_then(|name| sniff::by_name(Path::new(name)));
        let kind = match (scheme.as_str(), within) {
            (scheme, _) if STREAM_SCHEMES.contains(&scheme) => Kind::Live,
            ("http" | "https", Within::List { of_streams: true, .. })
                if named != Some(Kind::Video) =>
            {
                Kind::Live
            }
            ("http" | "https", Within::List { .. })
                if named.is_some() || self.picture_hosts.get(&host) >= Some(&ENOUGH_PICTURES) =>
            {
                named.unwrap_or(Kind::Picture)
            }
            // A camera may serve an endless `video.jpg` or `live.ts`.
            ("http" | "https", _) => match (sniff::by_asking(self.client, &url), within) {
                (Ok(Kind::Picture), _) => {
                    *self.picture_hosts.entry(host).or_default() += 1;
                    Kind::Picture
                }
                (Ok(Kind::Live), _)
                    if has_extension(
                        Path::new(parts.last().unwrap_or(&host)),
                        &["mp4", "mov", "m4v", "mkv", "webm", "avi"],
                    ) =>
                {
                    Kind::Video
                }
                (Ok(kind), _) => kind,
                // A camera may want a digest, which ffmpeg can give.
                (Err(why), _)
                    if why.contains("401")
                        && named != Some(Kind::Picture)
                        && address::split_login(&url).is_some() =>
                {
                    named.unwrap_or(Kind::Live)
                }
                (Err(why), Within::CommandLine) => {
                    let problem = format!("cannot read the source {}: {why}", address::hide(&url));
                    return Err(Failure::new(
                        problem,
                        "check the address, its password and the network",
                    ));
                }
                (Err(_), _) => {
                    self.silent.push(self.found.len());
                    Kind::Picture
                }
            },
            _ => {
                return Err(unreadable(
                    Path::new(&url),
                    format_args!("{scheme}:// is not supported"),
                ));
            }
        };
        self.found.push((Origin::Url(url), kind));
        Ok(())
    }
}

fn head_of(file: &mut impl Read, name: &Path) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(sniff::HEAD).read_to_end(&mut head).map_err(|error| unreadable(name, error))?;
    Ok(head)
}

fn nothing_in(name: &Path) -> Failure {
    Failure::new(
        format_args!("there are no images in {}", name.display()),
        format_args!(
            "a folder's files must be named {} or, for video, {}; for its subfolders, give 'FOLDER/**/*'",
            sniff::PICTURES.join(", "),
            sniff::VIDEOS.join(", ")
        ),
    )
}

/// A name that a udev rule gives to a camera counts too.
fn is_camera(path: &Path) -> bool {
    let starts = |path: &Path, start: &[u8]| path.as_os_str().as_encoded_bytes().starts_with(start);
    let is_device = |path: &Path| starts(path, b"/dev/video") || starts(path, b"/dev/v4l/");
    is_device(path)
        || starts(path, b"/dev/") && path.canonicalize().is_ok_and(|target| is_device(&target))
}
