//! What `--data` names: a dataset's YAML file, or a text file of class names.

use std::{
    collections::BTreeMap,
    fmt::Display,
    path::{Path, PathBuf},
};

use yaml_rust2::{Yaml, YamlLoader};
use yolo_infer::COCO_NAMES;

use crate::{Failure, Result, source::has_extension, text};

pub struct Dataset {
    file: PathBuf,
    yaml: Yaml,
    pub names: Vec<String>,
}

impl Dataset {
    pub fn read(file: &Path) -> Result<Self> {
        // YOLOv5 looks in its checkout's `data` too.
        let in_data = Path::new("data").join(file);
        let file = if !file.exists() && in_data.exists() { &in_data } else { file };
        let refuse = |why: &dyn Display| {
            Failure::new(
                format_args!("cannot read the class names in {}: {why}", file.display()),
                "give --data a .yaml file with `names: [cat, dog]`, or a text file with a name on \
                 each line, saved as UTF-8",
            )
        };
        let of = |yaml, names| Ok(Self { file: file.into(), yaml, names });
        // Command lines name these, which are in YOLOv5's checkout.
        if !file.exists() && (file.ends_with("coco.yaml") || file.ends_with("coco128.yaml")) {
            tracing::info!("There is no {}, so COCO's names are used", file.display());
            return of(Yaml::Null, COCO_NAMES.map(String::from).into());
        }
        let text = text::read(file).map_err(|error| refuse(&error))?;
        if !has_extension(file, &["yaml", "yml"]) {
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
            let names: Vec<_> = lines.map(String::from).collect();
            return if names.is_empty() {
                Err(refuse(&"it is empty"))
            } else {
                of(Yaml::Null, names)
            };
        }
        let documents = YamlLoader::load_from_str(&text).map_err(|error| refuse(&error))?;
        let yaml = documents.into_iter().next().unwrap_or(Yaml::Null);
        let names = names_in(&yaml).map_err(|why| refuse(&why))?;
        of(yaml, names)
    }

    /// The folders or lists of images for `task`.
    pub fn images(&self, task: &str) -> Result<Vec<PathBuf>> {
        let refuse = |why: String| {
            let help = format!("set its `path:` and `{task}:`, or name the images with --source");
            Failure::new(format_args!("{} {why}", self.file.display()), help)
        };
        if !self.file.exists() {
            let problem = format!("there is no {}", self.file.display());
            return Err(Failure::new(problem, "give its path, or name the images with --source"));
        }
        let entry = &self.yaml[task];
        let entries = entry.as_vec().map_or(std::slice::from_ref(entry), Vec::as_slice);
        let entries: Vec<_> = entries.iter().filter_map(scalar).collect();
        if entries.is_empty() {
            return Err(refuse(format!("names no {task} images")));
        }
        // YOLOv5 starts from its checkout, which is the working directory or holds `data/`.
        let (folder, root) = (self.file.with_file_name(""), scalar(&self.yaml["path"]));
        let root = root.unwrap_or_default().replace('\\', "/");
        let roots =
            [folder.join(&root), root.clone().into(), folder.join("..").join(&root), folder];
        let find = |entry: &String| {
            let entry = entry.replace('\\', "/");
            // Roboflow writes `../valid/images` for a folder beside the file.
            let beside = entry.strip_prefix("../").map(|rest| roots[3].join(rest));
            let mut places = roots.iter().map(|root| root.join(&entry)).chain(beside);
            places.find(|path| path.exists()).ok_or_else(|| {
                refuse(format!("names {}, which is not there", roots[0].join(&entry).display()))
            })
        };
        entries.iter().map(find).collect()
    }
}

/// YAML makes a name such as `7` or `true` something other than text.
fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}

fn names_in(yaml: &Yaml) -> Result<Vec<String>, String> {
    let values = match &yaml["names"] {
        Yaml::Array(list) => list.iter().collect(),
        Yaml::Hash(map) => {
            let numbered =
                map.iter().filter_map(|(key, name)| Some((scalar(key)?.parse().ok()?, name)));
            let numbered: BTreeMap<usize, _> = numbered.collect();
            if !numbered.keys().copied().eq(0..map.len()) {
                return Err("its names are not numbered 0, 1, 2 and so on".into());
            }
            numbered.into_values().collect()
        }
        _ => Vec::new(),
    };
    let name = |(class, value)| scalar(value).ok_or(format!("class {class} has no name"));
    let names = values.into_iter().enumerate().map(name).collect::<Result<Vec<_>, _>>()?;
    match yaml["nc"].as_i64() {
        _ if names.is_empty() => Err("it has no list or map of `names`".into()),
        Some(count) if count != names.len() as i64 => {
            Err(format!("`nc` is {count}, but there are {} names", names.len()))
        }
        _ => Ok(names),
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
            ("a.yaml", "nc: 3\nnames: [no, 7, 'été chaud']  # three".as_bytes()),
            ("a.YML", "\u{feff}names:\r\n  1: 7\r\n\r\n  '0': no\r\n  2: été chaud\r\n".as_bytes()),
            ("a.yaml", "download: |\n  import os\nnames:\n- no\n- 7\n- été chaud".as_bytes()),
            ("a.names", "\u{feff}no \r\n\r\n7\rété chaud\n\n".as_bytes()),
            ("a.txt", &utf16.collect::<Vec<_>>()),
        ] {
            assert_eq!(names(file, bytes).unwrap(), ["no", "7", "été chaud"], "{bytes:?}");
        }
        for bad in ["", "[a]", "names: {1: a}", "nc: 2\nnames: [a]", "names: [[a]]", "names: [a"] {
            assert_eq!(names("a.yaml", bad.as_bytes()), None, "{bad}");
        }
        assert_eq!(names("a.txt", b"caf\xe9"), None);
    }
}
