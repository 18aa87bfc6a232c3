//! The models that are served, and loading, replacing and unloading them.
//!
//! A new version is warm before it takes the old one's place, and the old one stays until its last
//! request has ended. So a swap fails no request.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use super::{
    Backend, Config,
    config::FILE,
    layout::{self, Stamp},
    messages::IndexEntry,
    model::Model,
};
use crate::{Handle, Refusal, connections::lock};

type Served = BTreeMap<u64, Arc<Model>>;
/// The reasons why versions did not load. One that holds for the whole model has no version.
type Failures = Vec<(Option<u64>, String)>;

/// Its methods that change it block, and only one thread at a time may call them.
pub(super) struct Repository {
    root: PathBuf,
    backend: Box<dyn Backend>,
    handle: Handle,
    /// The models that are meant to be served, whether or not that worked.
    entries: Mutex<BTreeMap<String, Entry>>,
}

#[derive(Default)]
struct Entry {
    served: Served,
    failures: Failures,
    /// The model's folder as it was at the last attempt to load it, or `None` during the first.
    tried: Option<Stamp>,
}

impl Repository {
    pub fn new(root: PathBuf, backend: impl Backend, handle: Handle) -> Self {
        Self { root, backend: Box::new(backend), handle, entries: Mutex::default() }
    }

    fn folders(&self) -> Result<Vec<(String, PathBuf)>, Refusal> {
        layout::folders(&self.root).map_err(|error| {
            Refusal::internal(format_args!(
                "cannot list the repository: {error}\nhelp: check its folder"
            ))
        })
    }

    fn folder(&self, name: &str) -> Result<PathBuf, Refusal> {
        let folders = self.folders()?;
        let found = folders.iter().find(|(listed, _)| listed == name).map(|(_, path)| path.clone());
        found.ok_or_else(|| {
            let known = Vec::from_iter(folders.iter().map(|(name, _)| name));
            Refusal::not_found(format_args!(
                "there is no model {name:?}; the repository has {known:?}"
            ))
        })
    }

    /// A version of a model, or its newest if `version` is empty.
    pub fn find(&self, name: &str, version: &str) -> Result<Arc<Model>, Refusal> {
        let entries = lock(&self.entries);
        let Some(entry) = entries.get(name) else {
            let known = Vec::from_iter(entries.keys());
            return Err(Refusal::not_found(format_args!(
                "no model {name:?} is loaded; the server has {known:?}"
            )));
        };
        let is_meant =
            |number: u64| version.is_empty() || layout::version_number(version) == Some(number);
        if let Some((_, model)) = entry.served.iter().rfind(|(number, _)| is_meant(**number)) {
            return Ok(model.clone());
        }
        let is_relevant = |number: Option<u64>| number.map_or(entry.served.is_empty(), is_meant);
        Err(match entry.failures.iter().rfind(|(number, _)| is_relevant(*number)) {
            Some((_, reason)) => {
                Refusal::unavailable(format_args!("model {name:?} is unavailable: {reason}"))
            }
            None if entry.tried.is_none() => {
                Refusal::unavailable(format_args!("model {name:?} is loading"))
            }
            None => {
                let known = Vec::from_iter(entry.served.keys());
                Refusal::not_found(format_args!(
                    "model {name:?} has no version {version:?}; it serves {known:?}"
                ))
            }
        })
    }

    /// Every version of every model that is served.
    pub fn served(&self) -> Vec<Arc<Model>> {
        lock(&self.entries).values().flat_map(|entry| entry.served.values().cloned()).collect()
    }

    /// How many models are served, and how many could not be loaded at all.
    pub fn count(&self) -> (usize, usize) {
        let entries = lock(&self.entries);
        let tried = entries.values().filter(|entry| entry.tried.is_some());
        let failed = tried.clone().filter(|entry| entry.served.is_empty()).count();
        (tried.count() - failed, failed)
    }

    /// The state of every model, and of each version that is served or has failed.
    pub fn index(&self) -> Result<Vec<IndexEntry>, Refusal> {
        let row = |name: &str, version: Option<u64>, state: &str, reason: &str| IndexEntry {
            name: name.into(),
            version: version.map(|number| number.to_string()).unwrap_or_default(),
            state: state.into(),
            reason: reason.into(),
        };
        let folders = self.folders()?;
        let (entries, mut rows) = (lock(&self.entries), Vec::new());
        for (name, Entry { served, failures, tried }) in &*entries {
            rows.extend(served.keys().map(|number| row(name, Some(*number), "READY", "")));
            rows.extend(
                failures.iter().map(|(number, why)| row(name, *number, "UNAVAILABLE", why)),
            );
            rows.extend(tried.is_none().then(|| row(name, None, "LOADING", "")));
        }
        let others = folders.iter().filter(|(name, _)| !entries.contains_key(name));
        rows.extend(others.map(|(name, _)| row(name, None, "UNAVAILABLE", "unloaded")));
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(rows)
    }

    /// Serves a model as its folder now has it. If that fails, what was served goes on being served.
    pub fn load(&self, name: &str) -> Result<(), Refusal> {
        let folder = self.folder(name)?;
        let tried = Some(Stamp::of(&folder));
        let mut old = lock(&self.entries).entry(name.into()).or_default().served.clone();
        let (mut served, failures) = self
            .open(name, &folder, &old)
            .unwrap_or_else(|reason| (Served::new(), vec![(None, reason)]));
        let complaints = Vec::from_iter(failures.iter().map(|(version, reason)| {
            let version = version.map(|number| format!("version {number} of ")).unwrap_or_default();
            format!("{version}model {name:?} is unavailable: {reason}")
        }));
        complaints.iter().for_each(|complaint| tracing::warn!("{complaint}"));
        if !failures.is_empty() {
            for (number, model) in &old {
                served.entry(*number).or_insert_with(|| model.clone());
            }
        }
        old.retain(|number, model| !served.get(number).is_some_and(|it| Arc::ptr_eq(it, model)));
        lock(&self.entries).insert(name.into(), Entry { served, failures, tried });
        retire(old);
        complaints.first().map_or(Ok(()), |complaint| Err(Refusal::invalid(complaint)))
    }

    /// Opens the versions that the configuration chooses, apart from those in `old` that are unchanged.
    fn open(&self, name: &str, folder: &Path, old: &Served) -> Result<(Served, Failures), String> {
        let config = Config::of(folder)?;
        if let Some(other) = config.name.as_ref().filter(|other| *other != name) {
            return Err(format!(
                "{FILE} names it {other:?}\nhelp: give it its folder's name there, or none"
            ));
        }
        if !config.ignored.is_empty() {
            tracing::info!(
                "model {name:?}: these settings have no effect: {}",
                config.ignored.join(", ")
            );
        }
        let (mut served, mut failures) = (Served::new(), Failures::new());
        for (number, folder) in layout::versions(folder, &config.versions)? {
            let is_current =
                |it: &&Arc<Model>| it.config == config && it.stamp == Stamp::of(&folder);
            let open = || {
                let model =
                    Model::open(&*self.backend, &self.handle, (name, number), &folder, &config)?;
                tracing::info!("loaded version {number} of model {name:?}");
                Ok(Arc::new(model))
            };
            match old.get(&number).filter(is_current).cloned().map_or_else(open, Ok) {
                Ok(model) => drop(served.insert(number, model)),
                Err(reason) => failures.push((Some(number), reason)),
            }
        }
        Ok((served, failures))
    }

    /// Stops serving a model, and returns once its requests have ended and its memory is free.
    pub fn unload(&self, name: &str) -> Result<(), Refusal> {
        let Some(entry) = lock(&self.entries).remove(name) else {
            return self.folder(name).map(drop);
        };
        retire(entry.served);
        Ok(())
    }

    /// Loads the models that are new or have changed, and unloads those whose folders are gone.
    pub fn refresh(&self) -> Result<(), Refusal> {
        let folders = self.folders()?;
        let is_gone = |name: &String, _: &mut Entry| folders.iter().all(|(it, _)| it != name);
        let gone = Vec::from_iter(lock(&self.entries).extract_if(.., is_gone));
        gone.into_iter().for_each(|(_, entry)| retire(entry.served));
        for (name, folder) in &folders {
            let stamp = Some(Stamp::of(folder));
            let is_current = lock(&self.entries).get(name).is_some_and(|it| it.tried == stamp);
            if !is_current {
                // The failure is in the log and in the index.
                let _ = self.load(name);
            }
        }
        Ok(())
    }
}

/// Drops models that no new request can find, once those that found them have ended. That keeps the
/// slow freeing of a GPU's memory off the threads that answer requests.
fn retire(models: Served) {
    for (number, mut model) in models {
        while Arc::get_mut(&mut model).is_none() {
            thread::sleep(Duration::from_millis(2));
        }
        let name = model.name.clone();
        drop(model);
        tracing::info!("unloaded version {number} of model {name:?}");
    }
}
