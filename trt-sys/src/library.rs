//! Loading TensorRT into the process.

use std::{
    env,
    error::Error,
    ffi::{CStr, OsStr, c_void},
    fmt,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use libloading::os::unix::{Library as Handle, RTLD_LAZY, RTLD_LOCAL};

use crate::{Flavor, LibraryError, Release, ffi, resources, search};

/// The environment variable that, set to 1, lets a release be used although its ABI was never
/// checked, and without a trial run.
pub const ALLOW_UNCHECKED: &str = "TRT_ALLOW_UNCHECKED_ABI";

/// The environment variable that makes a later TensorRT 8 use only the calls that 8.0 has. It lets
/// the Jetson Nano's code paths be tested on another machine.
const CONFINE: &str = "TRT_CONFINE_TO_8_0";

/// A loaded TensorRT. It is never unloaded.
pub struct Library {
    path: PathBuf,
    release: Release,
    interface: Release,
    /// The text of the ABI table through which it is called.
    table: String,
    needs_trial: bool,
    api: &'static ffi::Api,
    registry: Option<usize>,
    refitter: usize,
    parser: OnceLock<Result<Handle, LibraryError>>,
}

impl Library {
    /// The process's TensorRT. The first call finds and loads it, and later calls give the same
    /// library or the same error.
    ///
    /// `TRT_LIBRARY` names the library or its folder. Without it, the search goes through the
    /// loader's path, the system's folders and Python's packages.
    pub fn get() -> Result<&'static Self, LibraryError> {
        static LIBRARY: OnceLock<Result<Library, LibraryError>> = OnceLock::new();
        LIBRARY.get_or_init(find).as_ref().map_err(Clone::clone)
    }

    /// Whether the user has named the library to load, in `TRT_LIBRARY`.
    pub fn is_named() -> bool {
        search::chosen_place().is_some()
    }

    /// Every library that a search could try, in order. Nothing is loaded.
    ///
    /// Each is a file, or a bare name that the dynamic loader may or may not find. `TRT_LIBRARY`
    /// accepts either.
    ///
    /// ```no_run
    /// for candidate in trt_sys::Library::candidates() {
    ///     println!("{}", candidate.display());
    /// }
    /// ```
    pub fn candidates() -> Vec<PathBuf> {
        let places = search::chosen_place().into_iter().chain(search::usual_places());
        places.flat_map(|place| place.candidates()).collect()
    }

    /// Loads the library at `path` and calls it through `table`, with no search and no check of its
    /// release.
    ///
    /// `table` is the text of a file in this crate's `abi/releases` folder, or of one generated in
    /// the same way. This serves to test a table against a library. Programs use [`Self::get`],
    /// whose result this does not change. The library is never unloaded.
    ///
    /// # Safety
    /// `path` must be a TensorRT library, whose initialisers run when it is loaded. `table` must be
    /// generated from the headers of that release, or else calls go to the wrong functions.
    pub unsafe fn open_with_table(path: &Path, table: &str) -> Result<Self, LibraryError> {
        // SAFETY: the caller guarantees that `path` is TensorRT, as `new` requires, and that
        // `table` describes it, as `bind` requires.
        unsafe { Opened::new(path)?.bind(table, None) }
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Which release it is.
    pub fn release(&self) -> Release {
        self.release
    }

    /// The release whose calls are made: its own, or 8.0 under `TRT_CONFINE_TO_8_0=1`.
    pub fn interface(&self) -> Release {
        self.interface
    }

    /// Whether it is newer than every checked release. No call may then be made through
    /// [`Self::api`], other than `supports`, until it has passed a trial in another process.
    pub fn needs_trial(&self) -> bool {
        self.needs_trial
    }

    /// The error that says that it did not pass its trial, for this `reason`.
    pub fn failed_trial(&self, reason: String) -> LibraryError {
        LibraryError::FailedTrial { path: self.path.clone(), release: self.release, reason }
    }

    /// The ABI table of the calls that an engine supports, if the release `built` made its plan.
    ///
    /// A version-compatible plan from an older release may run on that release's runtime, which
    /// lacks the newer calls.
    pub fn table_for(&self, built: Release) -> &str {
        let number = |release: Release| (release.major, release.minor);
        let is_older = number(built) < number(self.interface);
        built.latest_table().filter(|_| is_older).unwrap_or(&self.table)
    }

    /// The handle through which [`ffi`] calls this library.
    pub fn api(&self) -> &'static ffi::Api {
        self.api
    }

    /// The address of the ONNX parser's entry point. The first call loads the parser.
    pub fn parser(&self) -> Result<usize, LibraryError> {
        self.in_parser(c"createNvOnnxParser_INTERNAL")
    }

    /// The address of the entry point that refits from an ONNX model, which is in the parser.
    pub fn model_refitter(&self) -> Result<usize, LibraryError> {
        self.in_parser(c"createNvOnnxParserRefitter_INTERNAL")
    }

    /// The address of the refitter's entry point, or zero if the library has none.
    pub fn refitter(&self) -> usize {
        self.refitter
    }

    fn in_parser(&self, symbol: &CStr) -> Result<usize, LibraryError> {
        let parser =
            self.parser.get_or_init(|| self.load_parser()).as_ref().map_err(Clone::clone)?;
        address(parser, symbol).ok_or_else(|| LibraryError::NoParser {
            release: self.release,
            reason: format!("the library beside {} has no {symbol:?}", self.path.display()),
        })
    }

    /// Registers NVIDIA's own plugins. Returns false if their library is not installed or will not
    /// load.
    pub fn register_stock_plugins(&self) -> bool {
        let path = self.stock_plugins();
        // SAFETY: `open` needs a library that is safe to load, and this one is part of the TensorRT
        // installation that is already loaded. `init_plugins` needs the address of
        // `initLibNvInferPlugins`, which is the symbol that is looked up.
        unsafe {
            let entry =
                open(&path).ok().and_then(|handle| address(&handle, c"initLibNvInferPlugins"));
            entry.is_some_and(|entry| self.api.init_plugins(entry).unwrap_or(false))
        }
    }

    /// The address of `getPluginRegistry`.
    pub fn registry(&self) -> Option<usize> {
        self.registry
    }

    /// The path of the library of NVIDIA's own plugins.
    fn stock_plugins(&self) -> PathBuf {
        self.path.with_file_name(format!("libnvinfer_plugin.so.{}", self.release.major))
    }

    /// Loads the ONNX parser.
    fn load_parser(&self) -> Result<Handle, LibraryError> {
        let stem = match self.release.flavor {
            Flavor::Standard => "libnvonnxparser",
            Flavor::Rtx => "libtensorrt_onnxparser_rtx",
        };
        // Only the one beside the library is known to be of the same release.
        let path = self.path.with_file_name(format!("{stem}.so.{}", self.release.major));
        let fail = |reason| LibraryError::NoParser { release: self.release, reason };
        if !self.api.supports(ffi::Feature::Builder) {
            return Err(fail(format!(
                "{} is the lean runtime, which cannot build",
                self.path.display()
            )));
        }
        resources::make_findable(&self.path);
        // SAFETY: `open` needs libraries that are safe to load. The parser and the plugin library
        // are both part of the TensorRT installation that is already loaded.
        let handle = unsafe {
            // The parser may link the plugin library, in a folder that the loader does not search.
            // Loading that library first lets a second try succeed.
            open(&path)
                .or_else(|reason| open(&self.stock_plugins()).map_or(Err(reason), |_| open(&path)))
        };
        handle.map_err(fail)
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.release, self.path.display())?;
        if self.interface != self.release {
            write!(f, ", confined to the calls of 8.0 by {CONFINE}")?;
        }
        if self.release.is_newer() {
            write!(f, ", which is newer than any release that trt has checked")?;
        }
        Ok(())
    }
}

/// Loads the first usable library. If there is none, the error is that of the first one that was
/// found but could not be used.
fn find() -> Result<Library, LibraryError> {
    let is_set = |name| env::var_os(name).is_some_and(|value| value == "1");
    let allow_unchecked = is_set(ALLOW_UNCHECKED);
    let mut searched = Vec::new();
    let mut first_error = None;
    // The parser and the plugins link to TensorRT by its major version, and get the first one that
    // was loaded. So once a library is refused, no other of that major version can be used.
    let mut refused = Vec::new();
    for place in search::places() {
        searched.push(place.describe());
        for candidate in place.candidates() {
            // SAFETY: the candidate must be TensorRT. It is the file that the user named, or has
            // one of TensorRT's file names and lies where the user installs software.
            let error = match unsafe { Opened::new(&candidate) } {
                Ok(opened) => {
                    let release = opened.release;
                    let family = (release.flavor, release.major);
                    let guess = || {
                        release.nearest_table().filter(|_| allow_unchecked || release.is_newer())
                    };
                    match release.table().or_else(|| release.table_between()).or_else(guess) {
                        _ if refused.contains(&family) => continue,
                        Some(own) => {
                            let oldest = release.oldest_8().filter(|_| is_set(CONFINE));
                            let table = oldest.and_then(Release::table).unwrap_or(own);
                            // SAFETY: the table must describe this library. It is from the headers
                            // of this release, or the releases on both sides agree on it, or it is
                            // the last of this major version, within which NVIDIA keeps the ABI.
                            // Otherwise the user has accepted the risk. 8.0's table fits every
                            // later TensorRT 8, as a test in release.rs shows.
                            let library = unsafe { opened.bind(table, oldest) }?;
                            let needs_trial = release.is_newer() && !allow_unchecked;
                            return Ok(Library { needs_trial, ..library });
                        }
                        None => refused.push(family),
                    }
                    LibraryError::Unchecked { path: opened.path, release }
                }
                Err(error) if is_absent(&candidate, &error) => continue,
                Err(error) => error,
            };
            first_error.get_or_insert(error);
        }
    }
    Err(first_error.unwrap_or(LibraryError::NotFound { searched }))
}

/// Whether the loader failed to find `candidate` itself, rather than a library that it needs.
fn is_absent(candidate: &Path, error: &LibraryError) -> bool {
    let own = format!("{}: ", candidate.display());
    candidate.is_relative()
        && matches!(error, LibraryError::Broken { reason, .. } if reason.starts_with(&own))
}

/// A library that is loaded and has told its version, but has no ABI table yet.
struct Opened {
    handle: Handle,
    path: PathBuf,
    /// The version as `getInferLibVersion` returns it.
    number: i32,
    release: Release,
}

impl Opened {
    /// Loads a library and asks for its version.
    ///
    /// # Safety
    /// `path` is safe to load, and its `getInferLibVersion`, if any, is TensorRT's.
    unsafe fn new(path: &Path) -> Result<Self, LibraryError> {
        let fail = |reason| LibraryError::Broken { path: path.into(), reason };
        // SAFETY: the caller guarantees that `path` is safe to load.
        let handle = unsafe { open(path) }.map_err(fail)?;
        // SAFETY: the caller guarantees that this symbol is TensorRT's, and every release declares
        // it with this signature.
        let version = unsafe { handle.get::<extern "C" fn() -> i32>(c"getInferLibVersion") }
            .map_err(|_| fail("it has no getInferLibVersion, so it is not TensorRT".into()))?;
        let number = version();
        let path = file_of(version.into_raw()).unwrap_or_else(|| path.into());
        // TensorRT-RTX counts from 1.0 with TensorRT 10's numbering; no other release is in
        // that range.
        let flavor =
            if (10_000..80_000).contains(&number) { Flavor::Rtx } else { Flavor::Standard };
        let release = Release::from_number(flavor, number.max(0).unsigned_abs());
        Ok(Self { handle, path, number, release })
    }

    /// Gives the library its ABI table. `interface` is the release whose calls are made, if that is
    /// not its own.
    ///
    /// # Safety
    /// `table` describes this library.
    unsafe fn bind(self, table: &str, interface: Option<Release>) -> Result<Library, LibraryError> {
        let entry = |name| address(&self.handle, name).unwrap_or(0);
        let runtime = entry(c"createInferRuntime_INTERNAL");
        let builder = entry(c"createInferBuilder_INTERNAL");
        let refitter = entry(c"createInferRefitter_INTERNAL");
        let registry = address(&self.handle, c"getPluginRegistry");
        let fail = |error: cxx::Exception| LibraryError::Broken {
            path: self.path.clone(),
            reason: error.what().into(),
        };
        // SAFETY: the addresses are this library's entry points, `open` keeps it loaded for good,
        // and the caller guarantees the table. `open_api` returns a non-null pointer or an error.
        // `into_raw` leaks the `Api`, so it lives for ever, as it must: TensorRT keeps pointers to
        // its logger and its error recorder.
        let api = unsafe {
            let api =
                &*ffi::open_api(table, self.number, runtime, builder).map_err(fail)?.into_raw();
            registry.map_or(Ok(()), |registry| api.watch_registry(registry)).map_err(fail)?;
            api
        };
        Ok(Library {
            path: self.path,
            release: self.release,
            interface: interface.unwrap_or(self.release),
            table: table.into(),
            needs_trial: false,
            api,
            registry,
            refitter,
            parser: OnceLock::new(),
        })
    }
}

/// Loads a library for the life of the process, since TensorRT leaves threads and exit handlers
/// behind that would crash if it were unloaded.
///
/// # Safety
/// Loading runs the library's initialisers, which must be sound.
pub(crate) unsafe fn open(path: &Path) -> Result<Handle, String> {
    // SAFETY: the caller guarantees that the initialisers are sound. With `RTLD_NODELETE`, dropping
    // the handle runs no finalisers.
    unsafe { Handle::open(Some(path), RTLD_LAZY | RTLD_LOCAL | libc::RTLD_NODELETE) }
        .map_err(|error| error.source().map_or_else(|| error.to_string(), ToString::to_string))
}

/// The address of a symbol, if the library exports it.
fn address(handle: &Handle, name: &CStr) -> Option<usize> {
    // SAFETY: `get` needs the right type for the symbol. It is taken as a plain address, which is
    // not read or called here.
    let symbol = unsafe { handle.get::<*mut c_void>(name) };
    symbol.ok().map(|symbol| symbol.into_raw().expose_provenance())
}

/// The real path of the library that holds the code at `address`. It tells which file the loader
/// chose for a bare name.
fn file_of(address: *mut c_void) -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` accepts any address. `info` is initialised even if the call fails, because
    // all zeroes are a valid `Dl_info`. A name that is not null is a C string that lasts while the
    // library is loaded, which is for ever.
    let name = unsafe {
        libc::dladdr(address, info.as_mut_ptr());
        let name = info.assume_init().dli_fname;
        (!name.is_null()).then(|| CStr::from_ptr(name))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}
