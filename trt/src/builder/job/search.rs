//! Tells TensorRT where to look for kernels, and keeps their timings.

use std::{io, path::Path};

use trt_sys::ffi;

use super::Job;
use crate::{Error, Flavor, Result, TacticSource, builder::memory, files, fit};

/// The tactic sources that need another of NVIDIA's libraries, each with that library's file names.
///
/// On TensorRT 8 they cost a gigabyte of memory and are often not installed. So a network without
/// plugins is first built without them, and uses them only if that fails.
const VENDOR_SOURCES: [(TacticSource, &[&str]); 3] = [
    (TacticSource::Cublas, fit::CUBLAS),
    (TacticSource::CublasLt, fit::CUBLAS),
    (TacticSource::Cudnn, fit::CUDNN),
];

/// The largest timing cache that is read. It is far more than the timings of many models take.
const TIMINGS_LIMIT: u64 = 1 << 30;

impl<'a> Job<'a> {
    /// Sets how hard, and where, the builder looks for kernels.
    pub(super) fn set_search(&mut self) -> Result<()> {
        let options = &self.builder.options;
        let release = self.library.interface();
        let usual = || memory::workspace(release, memory::shared(self.builder.device.as_ref()));
        if let Some(bytes) = options.workspace.or_else(usual) {
            self.set(|build| build.set_workspace(bytes))?;
        }
        if let Some(level) = options.optimization_level {
            self.set(|build| build.set_level(level.into()))?;
        }
        if let Some(runs) = options.timing_iterations {
            self.set(|build| build.set_timing_runs(runs.cast_signed()))?;
        }
        if options.detailed_layers {
            self.set(ffi::Build::keep_layer_details)?;
        }
        for (&source, &on) in &options.tactic_sources {
            if !self.set_source(source, on)? && on {
                return Err(Error::unsupported(
                    format!("the tactic source {source:?} on {release}"),
                    "leave it off",
                ));
            }
        }
        self.timing_cache().map_or(Ok(()), |path| self.load_timings(path))
    }

    /// Turns a tactic source on or off. Returns false if this release does not have it.
    fn set_source(&mut self, source: TacticSource, on: bool) -> Result<bool> {
        let source = match source {
            TacticSource::Cublas => ffi::TacticSource::Cublas,
            TacticSource::CublasLt => ffi::TacticSource::CublasLt,
            TacticSource::Cudnn => ffi::TacticSource::Cudnn,
            TacticSource::EdgeMaskConvolutions => ffi::TacticSource::EdgeMaskConvolutions,
            TacticSource::JitConvolutions => ffi::TacticSource::JitConvolutions,
        };
        self.call("choosing tactic sources", |build| build.set_tactic_source(source, on))
    }

    /// Turns on or off those of [`VENDOR_SOURCES`] that the user has not chosen and that are
    /// installed. Returns whether more of them are on than before.
    pub(super) fn set_vendor_sources(&mut self, on: bool) -> Result<bool> {
        let chosen = &self.builder.options.tactic_sources;
        let before = self.vendor_sources.len();
        self.vendor_sources.clear();
        for (source, names) in VENDOR_SOURCES.into_iter().filter(|it| !chosen.contains_key(&it.0)) {
            let on = on && fit::load_any(names).is_some();
            if self.set_source(source, on)? && on {
                self.vendor_sources.push(source);
            }
        }
        Ok(self.vendor_sources.len() > before)
    }

    /// The timing cache's file, except on TensorRT-RTX, which does not time kernels.
    pub(super) fn timing_cache(&self) -> Option<&'a Path> {
        self.builder
            .timing_cache
            .as_deref()
            .filter(|_| self.library.release().flavor != Flavor::Rtx)
    }

    /// Gives the builder the timings in `path`, or an empty cache if that file does not exist yet.
    fn load_timings(&mut self, path: &Path) -> Result<()> {
        let bytes = match files::read_plain(path, TIMINGS_LIMIT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(Error::io("read", path))?,
        };
        // SAFETY: the bytes must be empty or written by TensorRT. The user named this file as a
        // timing cache, which is trusted as a plan is (see the crate's notes on safety), and
        // TensorRT checks its header.
        let taken =
            self.call("reading the timing cache", |build| unsafe { build.use_timings(&bytes) })?;
        // TensorRT 8.5 accepts any file as an empty cache, which would then be saved over that
        // file. So the file must also start with the same magic as a cache that TensorRT writes.
        let own = self.call("reading the timing cache", |build| build.save_timings())?;
        let starts_alike = own.as_ref().is_some_and(|own| own.bytes().get(..4) == bytes.get(..4));
        if taken && (bytes.is_empty() || starts_alike) {
            return Ok(());
        }
        let what =
            format!("{}, which is not a timing cache of this GPU and TensorRT,", path.display());
        Err(Error::unsupported(what, "name another file, or delete this one if it is an old cache"))
    }

    /// Replaces the file at `path` with the timings that the builder has now.
    pub(super) fn save_timings(&mut self, path: &Path) -> Result<()> {
        let memory = self.call("saving the timing cache", |build| build.save_timings())?;
        let Some(memory) = memory.as_ref() else { return Ok(()) };
        let is_read_only = |error: &io::Error| {
            use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
            matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) && path.exists()
        };
        match files::stage(path, &[memory.bytes()]).and_then(|file| files::commit(file, path)) {
            // Timings that are handed out read-only, as in a container's image, are only an input.
            Err(Error::Io { error, .. }) if is_read_only(&error) => {
                tracing::warn!("the timing cache {} was only read: {error}", path.display());
                Ok(())
            }
            saved => saved.map(drop),
        }
    }
}
