//! Reading a YOLO dataset's YAML file, or a text file of class names.

use std::{
    collections::BTreeMap,
    fmt::Display,
    path::{Path, PathBuf},
};

use trt_media::source::has_extension;

use super::{Error, Result, yaml::Document};
use crate::COCO_NAMES;

/// The largest file that is read. Even the names of ImageNet-21k take under 1 MB.
const MOST_MEGABYTES: u64 = 16;
const MOST_NAMES: usize = 100_000;
const LONGEST_NAME: usize = 1000;

/// A YOLO dataset's description, such as `data.yaml`: its class names, and where its pictures are.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # std::fs::create_dir(folder.path().join("images"))?;
/// # let file = folder.path().join("data.yaml");
/// std::fs::write(&file, "val: images\nnames: [cat, dog]")?;
///
/// let dataset = yolo_infer::eval::Dataset::read(&file)?;
/// assert_eq!(dataset.names, ["cat", "dog"]);
/// assert!(dataset.images("val")?[0].ends_with("images"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Dataset {
    file: PathBuf,
    /// It is empty for a text file of names.
    yaml: Document,
    /// The name of each class, in the order in which the dataset's label files number them.
    pub names: Vec<String>,
}

impl Dataset {
    /// Reads a YAML file whose `names` is a list or a map, or a text file with a name on each line.
    ///
    /// Like YOLOv5, it also looks for the file in `data/`. A `coco.yaml` or `coco128.yaml` that does
    /// not exist gives COCO's names.
    pub fn read(file: &Path) -> Result<Self> {
        let in_data = Path::new("data").join(file);
        let file = if !file.exists() && in_data.exists() { &in_data } else { file };
        let refuse = |why: &dyn Display| {
            Error::dataset(
                format_args!("cannot read the class names in {}: {why}", file.display()),
                "give --data (`Dataset::read`) a .yaml file with `names: [cat, dog]`, or a text file \
                 with a name on each line, saved as UTF-8",
            )
        };
        let of = |yaml, names| Ok(Self { file: file.into(), yaml, names });
        // Command lines that were written for YOLOv5 name these files of its checkout.
        if !file.exists() && (file.ends_with("coco.yaml") || file.ends_with("coco128.yaml")) {
            tracing::info!("There is no {}, so COCO's names are used", file.display());
            return of(Document::default(), COCO_NAMES.map(String::from).into());
        }
        let text = trt_io::read_text(file, MOST_MEGABYTES).map_err(|error| refuse(&error))?;
        // A file with YAML's syntax is not a list of names, whatever its extension is.
        let is_yaml = has_extension(file, &["yaml", "yml"])
            || text.lines().any(|line| line.starts_with("names:"))
            || text.trim_start().starts_with(['{', '[']);
        if !is_yaml {
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
            return of(Document::default(), checked(lines.collect()).map_err(|why| refuse(&why))?);
        }
        let yaml = Document::parse(&text).map_err(|error| refuse(&error))?;
        let names = names_in(&yaml).and_then(checked).map_err(|why| refuse(&why))?;
        of(yaml, names)
    }

    /// Whether it names images, and so numbers the classes as their labels do. A bare list of names
    /// is taken to be in the model's order.
    pub(crate) fn describes_images(&self) -> bool {
        ["train", "val", "test"].iter().any(|set| self.yaml.get(set).is_some())
    }

    /// Refuses a model whose names differ from the dataset's, since its class numbers would mean
    /// other things in the dataset's label files.
    pub(crate) fn check_order(&self, model_names: &[String]) -> Result<()> {
        if model_names == self.names {
            return Ok(());
        }
        Err(Error::mismatch(
            format_args!("{} numbers the classes otherwise than the model", self.file.display()),
            "leave out --data; or to rename the model's classes, give it a text file with a name on \
             each line (`DetectorBuilder::names`)",
        ))
    }

    /// How many numbers the keypoints add to each label and how many each has, if it is a dataset of poses.
    pub(super) fn keypoint_numbers(&self) -> Option<[usize; 2]> {
        let sides = self.yaml.get("kpt_shape")?.list()?;
        sides.iter().try_fold([1_usize; 2], |[all, _], side| {
            let side = side.text()?.parse().ok()?;
            Some([all.checked_mul(side)?, side])
        })
    }

    /// The folders or lists of pictures under the key `task`, which is `val`, `test` or `train`.
    ///
    /// A relative path is looked for beside the dataset's file and in the working directory. It is an
    /// error if both have it.
    pub fn images(&self, task: &str) -> Result<Vec<PathBuf>> {
        let refuse = |why: String| {
            let help = format!(
                "give it a whole `path:` and a `{task}:`, or name the images with --source \
                 (`ValidationSet::find`)"
            );
            Error::dataset(format_args!("{} {why}", self.file.display()), help)
        };
        if !self.file.exists() {
            let problem = format!("there is no {}", self.file.display());
            let help = "give its path, or name the images with --source (`ValidationSet::find`)";
            return Err(Error::dataset(problem, help));
        }
        let entries = self.yaml.get(task).map(|entry| entry.list().unwrap_or(vec![entry]));
        let entries = entries.unwrap_or_default().into_iter().map(|entry| entry.text());
        let entries =
            entries.collect::<Option<Vec<_>>>().filter(|all| (1..=1000).contains(&all.len()));
        let entries = entries.ok_or_else(|| refuse(format!("names no {task} images")))?;
        // YOLOv5 resolves `path` from its checkout. That is the working directory, or the folder above
        // this file if the file is in the checkout's `data/`.
        let folder = self.file.with_file_name("");
        let root = self.yaml.get("path").and_then(|path| path.text());
        let root = root.unwrap_or_default().replace('\\', "/");
        let roots =
            [folder.join(&root), root.clone().into(), folder.join("..").join(&root), folder];
        let find = |entry: &str| {
            let entry = entry.replace('\\', "/");
            let [near, here] = [0, 1].map(|root| roots[root].join(&entry));
            if let (Ok(one), Ok(other)) = (near.canonicalize(), here.canonicalize())
                && one != other
            {
                return Err(refuse(format!("may mean {} or {}", one.display(), other.display())));
            }
            // Roboflow writes `../valid/images` for a folder beside the file.
            let beside = entry.strip_prefix("../").map(|rest| roots[3].join(rest));
            let mut places = roots.iter().map(|root| root.join(&entry)).chain(beside);
            let missing = || refuse(format!("names {}, which is not there", near.display()));
            places.find(|path| path.exists()).ok_or_else(missing)
        };
        entries.into_iter().map(find).collect()
    }
}

/// The document's class names. As in YOLOv5, they decide how many classes there are, whatever `nc` says.
fn names_in(yaml: &Document) -> Result<Vec<&str>, String> {
    let names = yaml.get("names").ok_or("it has no `names`")?;
    let values = match (names.list(), names.entries()) {
        (Some(list), _) => list,
        (_, Some(entries)) => {
            let numbered =
                entries.into_iter().map(|(key, it)| Some((key.text()?.parse().ok()?, it)));
            let numbered = numbered.collect::<Option<BTreeMap<usize, _>>>();
            let numbered = numbered.filter(|all| all.keys().copied().eq(0..all.len()));
            numbered.ok_or("its names are not numbered 0, 1, 2 and so on")?.into_values().collect()
        }
        _ => return Err("its `names` is not a list or a map".into()),
    };
    let names = values.into_iter().enumerate();
    names.map(|(class, value)| value.text().ok_or(format!("class {class} has no name"))).collect()
}

/// Checks the number and the lengths of the names.
fn checked(names: Vec<&str>) -> Result<Vec<String>, String> {
    if !(1..=MOST_NAMES).contains(&names.len()) {
        return Err(format!("it has {} names, and must have from 1 to {MOST_NAMES}", names.len()));
    }
    match names.iter().position(|name| name.len() > LONGEST_NAME) {
        Some(class) => Err(format!("the name of class {class} has over {LONGEST_NAME} bytes")),
        None => Ok(names.into_iter().map(String::from).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(file: &str, bytes: &[u8]) -> Option<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(file), bytes).unwrap();
        Dataset::read(&folder.path().join(file)).ok().map(|dataset| dataset.names)
    }

    #[test]
    fn names_are_read_as_people_save_them() {
        let utf16 = "\u{feff}no\r\n7\r\nété chaud".encode_utf16().flat_map(u16::to_le_bytes);
        for (file, bytes) in [
            ("a.yaml", "nc: 9\nnames: [a]\nnames: [no, 7, 'été chaud']  # three".as_bytes()),
            ("a.YML", "\u{feff}names:\r\n  1: 7\r\n\r\n  '0': no\r\n  2: été chaud\r\n".as_bytes()),
            ("a.yaml", "download: |\n  import os\nnames:\n- no\n- 7\n- été chaud".as_bytes()),
            ("a.names", "\u{feff}no \r\n\r\n7\rété chaud\n\n".as_bytes()),
            ("a.yaml.txt", "path: x\nnames: [no, 7, été chaud]".as_bytes()),
            ("a.txt", &utf16.collect::<Vec<_>>()),
        ] {
            assert_eq!(names(file, bytes).unwrap(), ["no", "7", "été chaud"], "{bytes:?}");
        }
        for bad in ["", "[a]", "names: {1: a}", "names: []", "names: [[a]]", "names: [a"] {
            assert_eq!(names("a.yaml", bad.as_bytes()), None, "{bad}");
        }
        assert_eq!(names("a.txt", b"caf\xe9"), None);
    }
}
