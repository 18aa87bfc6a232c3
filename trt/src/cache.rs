//! The folder that keeps what is slow to make: plans, and TensorRT-RTX's compiled kernels.

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use crate::{Plan, Result, files};

/// Where built plans and compiled kernels are kept between runs.
///
/// The default is `$TRT_CACHE_DIR`, `$XDG_CACHE_HOME/trt` or `~/.cache/trt`. Any of it may be
/// deleted at any time, and a cache that cannot be written only costs time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cache(Option<PathBuf>);

impl Default for Cache {
    fn default() -> Self {
        let variable = |name| env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let base = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        Self(variable("TRT_CACHE_DIR").or_else(|| Some(base()?.join("trt"))))
    }
}

impl Cache {
    /// A cache in this folder, which is made when needed.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(Some(folder.into()))
    }

    /// No cache.
    pub fn off() -> Self {
        Self(None)
    }

    /// Its folder.
    pub fn folder(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    /// The file for everything that `key` spells out.
    fn entry(&self, folder: &str, key: &str, extension: &str) -> Option<PathBuf> {
        let name = &files::sha256(key.as_bytes())[..32];
        Some(self.folder()?.join(folder).join(name).with_extension(extension))
    }

    /// The cached plan for `key`, or else the one from `build`.
    pub(crate) fn plan(&self, key: &str, build: impl FnOnce() -> Result<Plan>) -> Result<Plan> {
        let Some(path) = self.entry("plans", key, "plan") else { return build() };
        // Only its record vouches for the bytes.
        let cached = || Plan::read(&path).ok().filter(|plan| plan.record().is_some());
        if let Some(plan) = cached() {
            return Ok(plan);
        }
        let _one_builder = wait_for_other_builders(&path.with_extension("lock"));
        if let Some(plan) = cached() {
            return Ok(plan);
        }
        let plan = build()?;
        if let Err(error) = plan.save(&path) {
            tracing::warn!("the plan was not cached, so the next run builds it again: {error}");
        }
        Ok(plan)
    }

    pub(crate) fn kernels(&self, key: &str) -> Option<KernelFile> {
        self.entry("kernels", key, "bin").map(KernelFile)
    }
}

/// Takes the lock on one plan's build. The system frees it if this process dies.
fn wait_for_other_builders(path: &Path) -> Option<File> {
    fs::create_dir_all(files::folder_of(path)).ok()?;
    let file = File::options().create(true).append(true).open(path).ok()?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        tracing::info!("waiting for another process that is building the same plan");
        file.lock().ok()?;
    }
    Some(file)
}

/// Compiled kernels on disk: [`Self::MAGIC`], their SHA-256 in hexadecimal, then TensorRT's bytes.
#[derive(Debug)]
pub(crate) struct KernelFile(PathBuf);

impl KernelFile {
    const MAGIC: &[u8] = b"trt-kernels-1\n";

    /// TensorRT's bytes, if they are there and whole.
    pub(crate) fn read(&self) -> Option<Vec<u8>> {
        let file = fs::read(&self.0).ok()?;
        let (checksum, kernels) = file.strip_prefix(Self::MAGIC)?.split_at_checked(64)?;
        (files::sha256(kernels).as_bytes() == checksum).then(|| kernels.into())
    }

    pub(crate) fn write(&self, kernels: &[u8]) -> Result<()> {
        let parts = [Self::MAGIC, &files::sha256(kernels).into_bytes(), kernels];
        files::commit(files::stage(&self.0, &parts)?, &self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_kernels_never_reach_tensorrt() {
        let folder = tempfile::tempdir().unwrap();
        let file = Cache::at(folder.path()).kernels("key").unwrap();
        assert_eq!(file.read(), None);
        file.write(b"kernels").unwrap();
        assert_eq!(file.read().unwrap(), b"kernels");

        let whole = fs::read(&file.0).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for broken in [&flipped, &whole[..at]] {
                fs::write(&file.0, broken).unwrap();
                assert_eq!(file.read(), None, "at byte {at}");
            }
        }
    }
}
