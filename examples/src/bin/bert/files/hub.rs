//! A model on the Hugging Face Hub, in the cache and by the variables of Python's `huggingface_hub`.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::{
    download::{Client, Found, Remote, is_hash},
    stays_inside,
};
use crate::failure::{Failure, Result};

pub struct Hub {
    pub name: String,
    /// Its folder in the cache.
    folder: PathBuf,
    commit: String,
    /// `None` if only the cache can be used.
    client: Option<Client>,
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn path_in(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    path.strip_prefix("~").map_or(Some(path.clone()), |rest| Some(env::home_dir()?.join(rest)))
}

/// Whether it is like `owner/model` or `model`.
pub(super) fn is_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.splitn(2, '/').all(is_part)
}

impl Hub {
    /// Finds the commit that `revision` stands for. All files then come from that one.
    pub fn open(name: &str, revision: &str) -> Result<Self> {
        if !stays_inside(revision) || !revision.split('/').all(is_name) {
            return Err(Failure::new(
                format_args!("{revision:?} is not a revision"),
                "give a branch, a tag or a commit",
            ));
        }
        let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
        let home = home
            .ok_or_else(|| Failure::new("there is no home folder for the cache", "set HF_HOME"))?;
        let cache = path_in("HF_HUB_CACHE")
            .or_else(|| path_in("HUGGINGFACE_HUB_CACHE"))
            .unwrap_or(home.join("hub"));
        let saved_token =
            || fs::read_to_string(path_in("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let is_offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
        let mut hub = Self {
            name: name.into(),
            folder: cache.join(format!("models--{}", name.replace('/', "--"))),
            commit: revision.into(),
            client: (!is_offline).then(|| Client::new(variable("HF_TOKEN").or_else(saved_token))),
        };
        if revision.len() == 40 && is_hash(revision) {
            return Ok(hub);
        }

        let reference = hub.folder.join("refs").join(revision);
        let cached = fs::read_to_string(&reference)
            .ok()
            .map(|text| text.trim().to_owned())
            .filter(|text| is_hash(text));
        let asked = hub.client.as_ref().map(|client| client.look_up(&hub.url("config.json")));
        hub.commit = match (asked, cached) {
            (Some(Ok(Found::File(Remote { commit, .. }))), cached) => {
                if cached.as_ref() != Some(&commit) {
                    write(&reference, &commit)?;
                }
                commit
            }
            (Some(Ok(_)), _) => {
                let cause = format!("the Hub has no model {name} with a config.json at {revision}");
                return Err(Failure::new(cause, "check the name, or the path if it is a folder"));
            }
            (Some(Err(failure)), None) => return Err(failure.at(name)),
            (None, None) => return Err(hub.not_cached("config.json")),
            (failed, Some(cached)) => {
                if let Some(Err(failure)) = failed {
                    let reason = failure.to_string();
                    tracing::warn!(
                        "warning: using the cached {name}: {}",
                        reason.lines().next().unwrap_or_default()
                    );
                }
                hub.client = None;
                cached
            }
        };
        Ok(hub)
    }

    pub fn is_offline(&self) -> bool {
        self.client.is_none()
    }

    pub fn not_cached(&self, file: &str) -> Failure {
        Failure::new(
            format_args!(
                "{file} of {} is not in {}, and the Hub is not in use",
                self.name,
                self.folder.display()
            ),
            "run once with a network and without HF_HUB_OFFLINE, or pass a folder as --model",
        )
    }

    /// The path of a file in the cache, downloaded if need be. `None` if there is no such file.
    pub fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join("snapshots").join(&self.commit).join(file);
        let absent = self.absence_note(file);
        let Some(client) = self.client.as_ref().filter(|_| !path.exists() && !absent.exists())
        else {
            return Ok(Some(path).filter(|path| path.exists()));
        };
        let url = self.url(file);
        let remote = match client.look_up(&url).map_err(|failure| failure.at(&self.name))? {
            Found::File(remote) => remote,
            Found::NoSuchFile => {
                // The note only saves asking again.
                let _ = write(&absent, "");
                return Ok(None);
            }
            Found::Nothing => return Ok(None),
        };
        let blob = Path::new("blobs").join(&remote.hash);
        make_folder_of(&self.folder.join(&blob))?;
        client
            .download(&url, &remote, &self.folder.join(&blob), file)
            .map_err(|failure| failure.at(&self.name))?;

        make_folder_of(&path)?;
        let target = Path::new(&"../".repeat(2 + file.matches('/').count())).join(&blob);
        // Another process may have made the link, and some file systems have none.
        if symlink(target, &path).is_err() && !path.exists() {
            return Ok(Some(self.folder.join(blob)));
        }
        Ok(Some(path))
    }

    /// Where the cache notes that the model has no such file.
    pub fn absence_note(&self, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(&self.commit).join(file)
    }

    fn url(&self, file: &str) -> String {
        format!("/{}/resolve/{}/{file}", self.name, self.commit.replace('/', "%2F"))
    }
}

fn make_folder_of(path: &Path) -> Result<()> {
    path.parent()
        .map_or(Ok(()), |folder| fs::create_dir_all(folder).map_err(Failure::io("make", folder)))
}

fn write(path: &Path, text: &str) -> Result<()> {
    make_folder_of(path)?;
    fs::write(path, text).map_err(Failure::io("write", path))
}
