//! Running in a folder that already has results: which of them a job may replace, and which not.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fmt::Display,
    fs::{self, File},
    path::Path,
};

use trt_media::source::{
    Kind, Source,
    naming::{self, Pins, Subfolders},
};

use super::{Folder, MIRROR_MARK};
use crate::{
    job::{
        Identity, Settings,
        journal::{
            self,
            log::{Key, Log},
            logs_in, name_key, origin_key,
        },
        settings::DEFAULT_NAME,
        tree::Tree,
    },
    output::{
        crops::CropFolder,
        folder::{has_its_labels_in, holds},
    },
    pipeline::{Error, Result},
};

impl Folder {
    /// Checks the job against what is in the folder, and gives its sources their earlier names.
    pub(super) fn reuse(
        &mut self,
        settings: &Settings,
        job: &Identity,
        tree: &Tree,
        all: &mut [Source],
    ) -> Result<()> {
        // Another shard may be starting. It makes its log before any result, so looking for results
        // first means that none is seen without its log.
        let is_shown =
            |entry: fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        let has_results = fs::read_dir(&self.path).into_iter().flatten().flatten().any(is_shown);
        let mut logs = logs_in(&self.path, |_| true).map_err(Error::writing(&self.path))?;
        let origins = match logs.iter().any(|log| !log.entries.is_empty()) {
            true => all.iter().map(|source| origin_key(&source.origin)).collect(),
            false => Vec::new(),
        };
        if settings.resume && settings.shard.is_none() {
            self.adopt(job, &mut logs, &origins)?;
        }
        let subfolders = |source: &Source| tree.subfolder(source);
        let pins = find_pins(all, &origins, &logs, &subfolders);
        if !pins.is_empty() {
            naming::assign(all, &pins, &subfolders);
        }
        self.has_job = logs.iter().any(|log| log.path == job.log_in(&self.path));
        self.is_dataset = settings.save.labels && self.holds_dataset(all);
        let has_labels = settings.save.labels || self.path.join("labels").exists();
        if settings.keep_folders && settings.save.drawn && has_labels && self.holds_dataset(all) {
            return Err(Error::folder_taken(
                format_args!(
                    "{} holds a dataset, whose pictures the results could replace",
                    self.path.display()
                ),
                "add --nosave, or choose another --name (`Outputs::drawn`, `Settings::name`)",
            ));
        }

        // Streams are left out, since their results get new numbers and replace nothing.
        let ours =
            || all.iter().filter(|source| job.shard.has(source.place) && source.kind != Kind::Live);
        let is_labelled = |source: &Source| self.label_of(source, None).exists();
        if self.is_dataset && !(settings.resume && self.has_job) && ours().any(is_labelled) {
            return Err(Error::would_replace("the labels of the dataset", &self.path));
        }
        if !settings.exist_ok {
            // A run with streams has no log, by which its results would be known.
            let is_started = logs.iter().any(|log| job.is_of_sources(&log.path))
                || all.iter().any(|source| source.kind == Kind::Live);
            if !is_started && has_results && settings.name == Path::new(DEFAULT_NAME) {
                return Err(self.foreign("results"));
            }
            self.refuse_other_settings(settings, job, &logs)?;
            self.refuse_unlogged(settings, job, &logs, ours())?;
        }
        self.claim(settings, job, &logs, ours(), &origins)
    }

    /// Whether its labels lie beside pictures that are not a job's results.
    fn holds_dataset(&self, all: &[Source]) -> bool {
        let pictures = || all.iter().filter_map(|source| source.origin.path());
        let is_mirror = || {
            let is_in_images =
                |source: &Source| Path::new(&source.names.file).starts_with("images");
            self.path.join(journal::FOLDER).join(MIRROR_MARK).exists()
                && !self.path.join("labels").is_symlink()
                && (!self.path.join("images").exists() || all.iter().any(is_in_images))
                && !holds(&self.path, true, pictures())
        };
        // Another shard may be starting, so its mark is looked for after its pictures.
        has_its_labels_in(&self.path, pictures()) && !is_mirror()
    }

    /// Takes over the log of a job that has only grown, as when a shell's `*.jpg` finds more.
    fn adopt(&self, job: &Identity, logs: &mut [Log], origins: &[Key]) -> Result<()> {
        let own = job.log_in(&self.path);
        let origins = HashSet::<_>::from_iter(origins);
        let is_part = |log: &&mut Log| {
            let mut entries = log.entries.values();
            let is_alike = job.is_split_alike(&log.path) && job.changed(log).is_empty();
            is_alike && entries.len() > 0 && entries.all(|entry| origins.contains(&entry.origin))
        };
        let largest = logs.iter_mut().filter(is_part).max_by_key(|log| log.entries.len());
        let Some(log) = largest.filter(|_| !own.exists()) else { return Ok(()) };
        let failed = Error::writing(&own);
        let file = File::options().append(true).open(&log.path).map_err(&failed)?;
        journal::lock(&file, &self.path)?;
        fs::rename(log.path.with_extension("csv"), own.with_extension("csv")).map_err(&failed)?;
        fs::rename(&log.path, &own).map_err(&failed)?;
        log.path.clone_from(&own);
        Ok(())
    }

    /// Refuses to join a shard of these sources that has other settings, which would mix results.
    fn refuse_other_settings(
        &self,
        settings: &Settings,
        job: &Identity,
        logs: &[Log],
    ) -> Result<()> {
        // This shard's own log is checked when the journal is opened, with a message about resuming.
        let is_resumed = |log: &Log| settings.resume && log.path == job.log_in(&self.path);
        let counts = |log: &&Log| {
            job.is_of_family(&log.path) || job.is_of_sources(&log.path) && !log.entries.is_empty()
        };
        let others = logs.iter().filter(counts).filter(|log| !is_resumed(log));
        match others.map(|log| job.changed(log)).find(|changed| !changed.is_empty()) {
            Some(changed) => {
                Err(self.foreign(format_args!("results, with another {},", changed.join(" and "))))
            }
            None => Ok(()),
        }
    }

    /// Refuses to replace files that have these sources' names, but that no log accounts for.
    fn refuse_unlogged<'a>(
        &self,
        settings: &Settings,
        job: &Identity,
        logs: &[Log],
        ours: impl Iterator<Item = &'a Source> + Clone,
    ) -> Result<()> {
        // A run that was killed leaves results that its log does not have yet.
        let is_resplit = |log: &Log| job.is_of_sources(&log.path) && !job.is_of_family(&log.path);
        if self.has_job || logs.iter().any(is_resplit) {
            return Ok(());
        }
        let save = &settings.save;
        let videos = ours.clone().filter(|source| source.kind == Kind::Video);
        let last = self.last_frames(videos.map(|video| video.names.stem()))?;
        let crops = save.crops.then(|| CropFolder::open(self.path.join("crops")));
        let crops = crops.transpose().map_err(Error::writing(&self.path))?.unwrap_or_default();
        for source @ Source { names, .. } in ours {
            let name = name_key(&names.file, names.stem());
            let is_labelled = || match source.kind {
                Kind::Video => last[names.stem()].is_some(),
                _ => self.label_of(source, None).exists(),
            };
            let is_there = || {
                save.labels && is_labelled()
                    || save.drawn && self.drawn_of(source).exists()
                    || crops.has(names)
            };
            if !logs.iter().any(|log| log.entries.contains_key(&name)) && is_there() {
                return Err(self.foreign(format_args!("results for {}", names.file.display())));
            }
        }
        Ok(())
    }

    /// Finds the results of other jobs that this run would replace. With `exist_ok` it notes that in
    /// their logs, and otherwise it refuses.
    fn claim<'a>(
        &mut self,
        settings: &Settings,
        job: &Identity,
        logs: &[Log],
        ours: impl Iterator<Item = &'a Source>,
        origins: &[Key],
    ) -> Result<()> {
        let mut replaced = vec![Vec::new(); logs.len()];
        let is_alike = Vec::from_iter(logs.iter().map(|log| job.changed(log).is_empty()));
        for source @ Source { names, place, .. } in ours {
            let name = name_key(&names.file, names.stem());
            for (at, log) in logs.iter().enumerate() {
                let Some(entry) = log.entries.get(&name) else { continue };
                if entry.frames > 0 {
                    let most = self.earlier_frames.entry(*place).or_default();
                    *most = entry.frames.max(*most);
                }
                let is_same_source = journal::is_of(entry, source, origins[*place]);
                if is_same_source && (is_alike[at] || job.is_of_family(&log.path)) {
                    continue;
                }
                if !settings.exist_ok {
                    let what = format_args!("results for {}", names.file.display());
                    return Err(self.foreign(what));
                }
                // The job's own log gets a later line, or starts anew.
                if log.path != job.log_in(&self.path) {
                    replaced[at].push(name);
                }
            }
        }
        for (log, names) in logs.iter().zip(replaced).filter(|(_, names)| !names.is_empty()) {
            log.give_up(&names).map_err(Error::writing(&log.path))?;
        }
        Ok(())
    }

    /// The error for results that belong to another job.
    fn foreign(&self, what: impl Display) -> Error {
        Error::folder_taken(
            format_args!("{} has {what} that this job did not make", self.path.display()),
            "choose another --name, or pass --exist-ok to replace any of the same names \
             (`Settings::name`, `exist_ok`)",
        )
    }
}

/// The names that the logs have for these sources. `origins` has each source's origin key.
///
/// A source gets only a name that its own path could have given it.
fn find_pins(all: &[Source], origins: &[Key], logs: &[Log], subfolders: Subfolders) -> Pins {
    let mut oldest_first = Vec::from_iter(logs);
    oldest_first.sort_by_key(|log| log.time);
    // For each origin, the latest log that has it.
    let mut latest = HashMap::new();
    for (at, log) in oldest_first.iter().enumerate() {
        latest.extend(log.entries.values().map(|entry| (&entry.origin, at)));
    }
    // Links to one file share an origin, so it may have several names.
    let mut taken = HashSet::new();
    let mut take = |origin: &Key, [file, stem]: &[OsString; 2]| {
        let found = oldest_first[latest[origin]].entries.get_key_value(&name_key(file, stem));
        found.is_some_and(|(name, entry)| entry.origin == *origin && taken.insert(name))
    };

    let mut pins = Pins::new();
    for (source, origin) in all.iter().zip(origins).filter(|(_, key)| latest.contains_key(key)) {
        let names = [source.names.file.to_os_string(), source.names.stem().to_owned()];
        pins.extend(take(origin, &names).then_some((source.place, names)));
    }
    let is_sought =
        |pins: &Pins, place| latest.contains_key(&origins[place]) && !pins.contains_key(&place);
    let last = (0..origins.len()).rfind(|&place| is_sought(&pins, place));
    // A log has only digests, so the names that they stand for are found by trying.
    let mut namesakes = HashMap::new();
    for source in &all[..last.map_or(0, |last| last + 1)] {
        let place = source.place;
        let mut earlier = naming::earlier(source, &mut namesakes, subfolders).into_iter();
        if is_sought(&pins, place) {
            pins.extend(
                earlier.find(|names| take(&origins[place], names)).map(|names| (place, names)),
            );
        }
    }
    pins
}
