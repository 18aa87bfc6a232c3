//! Where TensorRT may be installed.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::child;

/// The environment variable that names a library or its folder. No other place is then searched.
pub(crate) const OVERRIDE: &str = "TRT_LIBRARY";

/// The libraries to look for, the most preferred first. The unsupported versions come last, and are
/// listed so that the error can say that they were found.
const FILE_NAMES: &[&str] = &[
    "libnvinfer.so.11",
    "libnvinfer.so.10",
    "libnvinfer.so.8",
    "libtensorrt_rtx.so.1",
    "libnvinfer_lean.so.11",
    "libnvinfer_lean.so.10",
    "libnvinfer_lean.so.8",
    "libnvinfer.so",
    "libnvinfer.so.12",
    "libnvinfer.so.9",
    "libnvinfer.so.7",
];

/// The folders that NVIDIA's wheels make in `site-packages`.
const WHEEL_FOLDERS: &[&str] =
    &["tensorrt_libs", "tensorrt", "tensorrt_rtx_libs", "tensorrt_lean_libs"];

/// One place to look.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Place {
    /// The value of `TRT_LIBRARY`: a name for the loader, a file, or a folder with a library in it
    /// or in a usual subfolder.
    Override(PathBuf),
    /// Wherever the dynamic loader looks.
    Loader,
    /// A folder of libraries.
    Folder(PathBuf),
    /// A folder of Python packages, in which NVIDIA's wheels have subfolders.
    SitePackages(PathBuf),
}

impl Place {
    /// The files, or bare names, that the loader is to be asked for in this place.
    pub(crate) fn candidates(&self) -> Vec<PathBuf> {
        match self {
            Self::Loader => FILE_NAMES.iter().map(PathBuf::from).collect(),
            Self::Override(name) if FILE_NAMES.iter().any(|known| name.as_os_str() == *known) => {
                vec![name.clone()]
            }
            Self::Override(path) if path.is_file() => path.canonicalize().into_iter().collect(),
            Self::Override(folder) => {
                let below = ["", "lib"].iter().chain(WHEEL_FOLDERS);
                below.flat_map(|name| libraries_in(&folder.join(name))).collect()
            }
            Self::Folder(folder) => libraries_in(folder),
            Self::SitePackages(folder) => {
                WHEEL_FOLDERS.iter().flat_map(|name| libraries_in(&folder.join(name))).collect()
            }
        }
    }

    /// How the list of searched places shows this one.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Override(path) => format!("{} (from {OVERRIDE})", path.display()),
            Self::Loader => "the loader's path (LD_LIBRARY_PATH and ldconfig)".into(),
            Self::Folder(folder) | Self::SitePackages(folder) => folder.display().to_string(),
        }
    }
}

fn libraries_in(folder: &Path) -> Vec<PathBuf> {
    let paths = FILE_NAMES.iter().map(|name| folder.join(name)).filter(|path| path.exists());
    paths.filter_map(|path| std::path::absolute(path).ok()).collect()
}

/// The places to look, in order.
pub(crate) fn places() -> Box<dyn Iterator<Item = Place>> {
    match chosen_place() {
        Some(place) => Box::new([place].into_iter()),
        None => Box::new(usual_places()),
    }
}

/// An environment variable's value, unless it is unset or empty.
fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The place that the user named in `TRT_LIBRARY`.
pub(crate) fn chosen_place() -> Option<Place> {
    variable(OVERRIDE).map(Place::Override)
}

/// The places to search if the user named none. Python is started only if the iterator gets that
/// far.
pub(crate) fn usual_places() -> impl Iterator<Item = Place> {
    // JetPack and Debian use the first; RPMs and tarballs the others.
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let system = [&multiarch, "/usr/lib64", "/usr/local/tensorrt/lib", "/opt/tensorrt/lib"];
    let mut known = vec![Place::Loader];
    known.extend(system.map(|folder| Place::Folder(folder.into())));
    let user = variable("HOME").map(|home| home.join(".local"));
    let started_from = env::args_os().next().and_then(|program| environment_of(program.as_ref()));
    let prefixes = [started_from, variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), user];
    for place in prefixes.into_iter().flatten().flat_map(|prefix| environment(&prefix)) {
        if !known.contains(&place) {
            known.push(place);
        }
    }

    let seen = known.clone();
    let python = std::iter::once_with(python_path).flatten().map(Place::SitePackages);
    known.into_iter().chain(python.filter(move |place| !seen.contains(place)))
}

/// The virtual or conda environment that holds a program, such as `.venv/bin/python`. It need not be
/// activated, and a notebook's kernel or a cluster's worker seldom has it so.
fn environment_of(program: &Path) -> Option<PathBuf> {
    let prefix = std::path::absolute(program.parent()?.parent()?.join(".")).ok()?;
    let is_one = ["pyvenv.cfg", "conda-meta"].iter().any(|mark| prefix.join(mark).exists());
    is_one.then(|| prefix.components().collect())
}

/// The places in a virtual, conda or user environment.
fn environment(prefix: &Path) -> Vec<Place> {
    let lib = prefix.join("lib");
    let entries = fs::read_dir(&lib).into_iter().flatten().flatten();
    let mut sites: Vec<_> = entries.map(|entry| entry.path().join("site-packages")).collect();
    sites.retain(|site| site.is_dir());
    sites.sort();
    sites.into_iter().map(Place::SitePackages).chain([Place::Folder(lib)]).collect()
}

/// Where the `python3` on `PATH` finds installed packages.
fn python_path() -> Vec<PathBuf> {
    let mut python = Command::new("python3");
    python.args(["-c", "import sys; print('\\n'.join(sys.path))"]);
    let stdout = child::ask(python).unwrap_or_default();
    let paths = stdout.split(|byte| *byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
    // A relative entry means the working directory, from which it is not safe to load code.
    let installed = |path: &&Path| {
        path.is_absolute()
            && path.is_dir()
            && (path.ends_with("site-packages")
                || path.ends_with("dist-packages")
                || WHEEL_FOLDERS.iter().any(|name| path.join(name).is_dir()))
    };
    paths.filter(installed).map(PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn touch(root: &Path, file: &str) -> PathBuf {
        let path = root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "").unwrap();
        path
    }

    #[test]
    fn an_environment_offers_its_wheels_and_its_lib_folder() {
        let root = tempfile::tempdir().unwrap();
        let expected = [
            touch(root.path(), "lib/python3.12/site-packages/tensorrt_libs/libnvinfer.so.10"),
            touch(
                root.path(),
                "lib/python3.12/site-packages/tensorrt_rtx_libs/libtensorrt_rtx.so.1",
            ),
            touch(root.path(), "lib/libnvinfer.so.8"),
        ];
        let found: Vec<_> = environment(root.path()).iter().flat_map(Place::candidates).collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn the_override_takes_a_file_its_folder_or_an_unpacked_tarball() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let file = touch(&root, "lib/libnvinfer.so.10");
        for path in [file.clone(), root.join("lib"), root] {
            assert_eq!(Place::Override(path).candidates(), std::slice::from_ref(&file));
        }
    }
}
