//! A model's files, in a folder or on the Hugging Face Hub.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use serde::de::DeserializeOwned;
use trt_fetch::HubModel;

use super::{limits::Limit, read_json};
use crate::{Error, ModelOptions, OnDownload, Result, Task};

/// A model's folder or one of its subfolders, on the disk or on the Hub.
#[derive(Clone)]
pub struct Source {
    root: Root,
    /// What goes before each file's name: nothing, or a subfolder and a slash.
    prefix: String,
}

#[derive(Clone)]
enum Root {
    Folder(PathBuf),
    Hub(Rc<HubModel>, Option<OnDownload>),
}

impl Source {
    /// The folder with this name if there is one, and otherwise the model on the Hub.
    pub fn open(name: &Path, revision: &str, options: &ModelOptions) -> Result<Self> {
        let shown = name.display();
        let is_file = name.extension().is_some_and(|end| {
            ["json", "txt", "onnx", "plan", "engine"].iter().any(|known| end == *known)
        });
        let root = match name.to_str().filter(|name| HubModel::is_name(name) && !is_file) {
            _ if name.is_dir() => Ok(Root::Folder(name.into())),
            _ if name.exists() => Err(Error::options(
                format_args!("{shown} is a file, not a model's folder"),
                "name the folder, or pass an ONNX model or a plan as `ModelOptions::weights`",
            )),
            Some(name) => {
                Ok(Root::Hub(HubModel::open(name, revision)?.into(), options.on_download.clone()))
            }
            None => Err(Error::options(
                format_args!("{shown} does not exist, and is not a Hugging Face name"),
                format_args!("check the path; a name is like {}", Task::Answer.default_model()),
            )),
        }?;
        Ok(Self { root, prefix: String::new() })
    }

    /// The folder that a file is in.
    pub fn beside(file: &Path) -> Self {
        Self { root: Root::Folder(trt_io::folder_of(file).into()), prefix: String::new() }
    }

    /// A subfolder that one of the model's files names. An empty name is this folder.
    pub fn within(&self, folder: &str) -> Result<Self> {
        let mut within = self.clone();
        for part in Path::new(folder).components() {
            match part {
                Component::CurDir => {}
                Component::Normal(name) => within.prefix += &format!("{}/", name.display()),
                _ => {
                    let cause = format!("{self} names the folder {folder}, which is outside it");
                    return Err(Error::invalid_model(
                        cause,
                        "move that folder into the model's own",
                    ));
                }
            }
        }
        Ok(within)
    }

    /// The name or the path by which the model was opened.
    pub fn name(&self) -> String {
        match &self.root {
            Root::Folder(folder) => folder.display().to_string(),
            Root::Hub(hub, _) => hub.name().into(),
        }
    }

    pub fn is_on_hub(&self) -> bool {
        matches!(self.root, Root::Hub(..))
    }

    /// The path of one of its files, downloaded if need be. `None` if it has no such file.
    pub fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        let file = format!("{}{file}", self.prefix);
        match &self.root {
            // A link that leads nowhere is a file that cannot be read, not one that is absent.
            Root::Folder(folder) => {
                Ok(Some(folder.join(file)).filter(|path| path.symlink_metadata().is_ok()))
            }
            Root::Hub(hub, on_download) => {
                Ok(hub.get(&file, Limit::of_model_file(&file).bytes, |progress| {
                    on_download.iter().for_each(|report| report(progress));
                })?)
            }
        }
    }

    /// The same as [`Self::get`], for a file whose absence would change the results.
    ///
    /// It fails if only the cache can be used, and that cannot tell whether the model has the file.
    pub fn get_for_sure(&self, file: &str) -> Result<Option<PathBuf>> {
        let found = self.get(file)?;
        if let (None, Root::Hub(hub, _)) = (&found, &self.root) {
            hub.confirm_absent(&format!("{}{file}", self.prefix))?;
        }
        Ok(found)
    }

    /// Reads the JSON in the file that [`Self::get`] finds.
    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        self.get(file)?.map(|path| read_json(&path)).transpose()
    }

    /// Reads the JSON in the file that [`Self::get_for_sure`] finds.
    pub fn json_for_sure<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        self.get_for_sure(file)?.map(|path| read_json(&path)).transpose()
    }

    /// Whether it has a file, without downloading that. `None` if the cache alone cannot tell.
    pub fn has(&self, file: &str) -> Result<Option<bool>> {
        match &self.root {
            Root::Folder(_) => Ok(Some(self.get(file)?.is_some())),
            Root::Hub(hub, _) => Ok(hub.has(&format!("{}{file}", self.prefix))?),
        }
    }

    /// Where a user can download one of its files, if it is on the Hub.
    pub fn url(&self, file: &str) -> Option<String> {
        match &self.root {
            Root::Folder(_) => None,
            Root::Hub(hub, _) => hub.url(&format!("{}{file}", self.prefix)),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Root::Folder(_) = self.root {
            f.write_str("the folder ")?;
        }
        f.write_str(&self.name())?;
        self.prefix.strip_suffix('/').map_or(Ok(()), |folder| write!(f, "/{folder}"))
    }
}
