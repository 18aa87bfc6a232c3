//! Where a source's bytes come from, how it is shown in messages, and reading it as a picture.

use std::{
    borrow::Cow,
    fmt,
    fs::File,
    io::{self, BufReader, Cursor, Read},
    path::{Path, PathBuf},
    sync::Mutex,
};

use trt_fetch::url;

use super::{MAX_BYTES, decode, pages};
use crate::{
    CancellationToken, Client, ReadError,
    memory::FrameMemory,
    pixels::{Picture, Pixels},
};

/// Where a source's bytes come from. Its `Debug` form hides passwords.
pub enum Origin {
    /// A picture's file that is built into the program.
    Embedded {
        /// What it is called in messages and file names.
        name: &'static str,
        /// The contents of the file.
        bytes: &'static [u8],
    },
    /// A picture's or a video's file.
    File(PathBuf),
    /// The URL of a picture, a video or a stream. It may hold a password.
    Url(String),
    /// A Video4Linux camera, by its device, such as `/dev/video0`.
    Camera(PathBuf),
    /// A Jetson's CSI camera, by its sensor's number.
    Csi(u8),
    /// A GStreamer pipeline that ends in no sink, or in OpenCV's `appsink`. It may hold a password.
    Gstreamer(String),
    /// Standard input, or another file that can be read only once.
    Pipe {
        /// What it is called in messages and file names.
        name: PathBuf,
        /// A temporary copy of it, for a video that cannot be decoded without seeking.
        copy: Option<File>,
        /// The pipe itself, until it is read. It is `None` if there is a copy.
        bytes: Box<Mutex<Option<Box<dyn Read + Send>>>>,
    },
}

impl Origin {
    /// Its name for people and for JSON, with `***` in place of any password.
    ///
    /// ```
    /// let camera = trt_media::source::Origin::Url("rtsp://admin:hunter2@door/1".into());
    /// assert_eq!(camera.title(), "rtsp://***@door/1");
    /// ```
    pub fn title(&self) -> Cow<'_, str> {
        match self {
            Self::Embedded { name, .. } => (*name).into(),
            // A line of a list that was meant to be a URL or a pipeline may have been taken for a
            // path.
            Self::File(path) if url::may_be_meant(&path.to_string_lossy()) && !path.exists() => {
                url::hide(&path.to_string_lossy()).into()
            }
            Self::File(path) | Self::Camera(path) | Self::Pipe { name: path, .. } => {
                trt_io::name_as_text(path.as_os_str())
            }
            Self::Csi(sensor) => format!("csi://{sensor}").into(),
            Self::Url(text) | Self::Gstreamer(text) => url::hide(text).into(),
        }
    }

    /// Text that tells it from every other origin.
    ///
    /// Unlike the [title](Self::title), it keeps a URL's keys and tokens. So store or show only a
    /// hash of it.
    pub fn identity(&self) -> Cow<'_, str> {
        match self {
            Self::Url(text) | Self::Gstreamer(text) => url::identity(text).into(),
            _ => self.title(),
        }
    }

    /// Its [title](Self::title) with control characters escaped, for use in a message.
    pub fn shown(&self) -> String {
        trt_io::printable(&self.title())
    }

    /// Removes its passwords from a message, such as a decoder's.
    pub(crate) fn hide_in(&self, message: &str) -> String {
        match self {
            Self::Url(text) | Self::Gstreamer(text) => url::hide_in(message, text),
            _ => message.into(),
        }
    }

    /// Whether it is a camera on this machine, to which [`Camera`](crate::video::Camera)'s settings
    /// apply.
    pub fn is_camera(&self) -> bool {
        matches!(self, Self::Camera(_) | Self::Csi(_))
    }

    /// Its path, if it is an ordinary file.
    pub fn path(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Takes its pipe, if it is one and has not been read.
    pub(crate) fn take_pipe(&self) -> Option<Box<dyn Read + Send>> {
        if let Self::Pipe { bytes, .. } = self { bytes.lock().ok()?.take() } else { None }
    }

    /// A path that stands for it, from which its [`Names`](super::Names) are made.
    pub(super) fn as_path(&self) -> Cow<'_, Path> {
        match self {
            Self::Embedded { name, .. } => Path::new(name).into(),
            Self::File(path) | Self::Pipe { name: path, .. } => path.into(),
            Self::Url(address) => {
                // All but the last part stands for a folder. That gets no dots, which could pass
                // for the start of an extension.
                let mut parts = url::parts(address);
                let name = (parts.len() > 1).then(|| parts.pop()).flatten();
                let folder: String = parts.join("_").replace('.', "_").chars().take(60).collect();
                Path::new(&folder).join(name.unwrap_or_default()).into()
            }
            Self::Camera(path) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                PathBuf::from(name.strip_prefix("video").unwrap_or(&name)).into()
            }
            Self::Csi(sensor) => PathBuf::from(format!("csi{sensor}")).into(),
            Self::Gstreamer(_) => Path::new("pipeline").into(),
        }
    }

    /// Reads it as a picture, and turns that upright as its EXIF data says.
    ///
    /// It may be JPEG, PNG, BMP, TIFF, WebP, HEIC or AVIF, which is told by its content and not by
    /// its name. A file that is damaged, or that holds several pictures, is refused.
    ///
    /// ```no_run
    /// use trt_media::{Client, source::Origin};
    ///
    /// let client = Client::new(std::time::Duration::from_secs(10));
    /// let picture = Origin::File("bus.jpg".into()).decode(&client)?;
    /// # Ok::<(), trt_media::ReadError>(())
    /// ```
    pub fn decode(&self, client: &Client) -> Result<Picture, ReadError> {
        match self.read(client, &FrameMemory::default(), false, &CancellationToken::new())? {
            Pixels::Picture(picture) => Ok(picture),
            _ => unreachable!("with no GPU, every file is decoded"),
        }
    }

    /// Like [`decode`](Self::decode), for a program that reads many pictures.
    ///
    /// The pixels go into `memory`, and `cancel` ends a wait for a URL or a pipe. With
    /// `gpu_decodes`, a file that a [`jpeg::Decoder`](crate::jpeg::Decoder) can take is only
    /// checked, and is returned as [`Pixels::Jpeg`]. Any other is a [`Pixels::Picture`].
    pub fn read(
        &self,
        client: &Client,
        memory: &FrameMemory,
        gpu_decodes: bool,
        cancel: &CancellationToken,
    ) -> Result<Pixels, ReadError> {
        decode::guarded(|| match self {
            Self::Embedded { bytes, .. } => decode::from(Cursor::new(*bytes), memory, gpu_decodes),
            // Opening a named pipe that a list names could block for ever.
            Self::File(path) if path.metadata().is_ok_and(|file| !file.is_file()) => {
                Err(ReadError::Unsupported("it is not a file".into()))
            }
            Self::File(path) => {
                let file = File::open(path).map_err(|error| match path.to_string_lossy() {
                    line if line.contains(" ! ") => {
                        let help = "a list runs a pipeline only if it is named .streams";
                        io::Error::new(error.kind(), format!("{error}; {help}"))
                    }
                    _ => error,
                })?;
                decode::from(BufReader::new(file), memory, gpu_decodes)
            }
            Self::Url(address) => {
                let client = client.clone();
                let address = address.clone();
                let open = move || Ok(client.get(&address)?);
                decode::from(all_of(open, cancel)?, memory, gpu_decodes)
            }
            _ => {
                let pipe =
                    self.take_pipe().ok_or_else(|| io::Error::other("it was read already"))?;
                let bytes = all_of(|| Ok(pipe), cancel)?;
                pages::check_pipe(bytes.get_ref())?;
                decode::from(bytes, memory, gpu_decodes)
            }
        })
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Origin").field(&self.title()).finish()
    }
}

/// Reads the bytes of one picture from a URL or a pipe, which may be slow or have no end.
fn all_of<R: Read>(
    open: impl FnOnce() -> Result<R, ReadError> + Send + 'static,
    cancel: &CancellationToken,
) -> Result<Cursor<Vec<u8>>, ReadError> {
    let token = cancel.clone();
    let read = move || {
        let mut reader = open()?;
        let mut bytes = Vec::new();
        while (&mut reader).take(1 << 14).read_to_end(&mut bytes)? > 0 {
            if token.is_cancelled() {
                return Err(ReadError::Cancelled);
            }
            // A multipart stream, such as a camera's Motion JPEG, starts with two dashes.
            if bytes.len() as u64 > MAX_BYTES || bytes.starts_with(b"--") {
                let why = "it does not end within 1 GiB; list streams in a .streams file";
                return Err(ReadError::OverLimit(why.into()));
            }
        }
        Ok(Cursor::new(bytes))
    };
    cancel.unless_cancelled(read).unwrap_or(Err(ReadError::Cancelled))
}
