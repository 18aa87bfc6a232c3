//! Reading true boxes from a COCO JSON file, and pairing its images with picture files.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Display,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use super::{
    Error, Result, TrueBox,
    annotated_shapes::{Annotated, Extras},
    placement::left_out,
    set::{Category, GroundTruth, Id, Image},
    true_shape::{Field, TrueMask, TruePose},
};

/// The largest file that is read. The annotations of Objects365 take 5 GB, and COCO's 0.5 GB.
const MOST_MEGABYTES: u64 = 8000;

/// The parts of a COCO file that scoring needs.
#[derive(Deserialize)]
struct File {
    images: Vec<ImageEntry>,
    annotations: Vec<Annotation>,
    categories: Vec<Category>,
}

#[derive(Deserialize)]
struct ImageEntry {
    id: Id,
    file_name: String,
    width: Option<f64>,
    height: Option<f64>,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Id,
    category_id: Id,
    bbox: [f64; 4],
    area: Option<f64>,
    /// Tools write it as a number, a boolean or text.
    #[serde(default, alias = "is_crowd", alias = "isCrowd")]
    iscrowd: Value,
    #[serde(default)]
    segmentation: Field<TrueMask>,
    #[serde(default)]
    keypoints: Field<TruePose>,
    #[serde(default)]
    num_keypoints: Value,
}

impl Annotation {
    /// The annotation as a true box, or what is wrong with it.
    fn truth(&self, category: usize) -> Result<TrueBox, &'static str> {
        let is_crowd = match &self.iscrowd {
            Value::Null => Some(0.0),
            Value::Bool(is_crowd) => Some(f64::from(*is_crowd)),
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_f64(),
        };
        let is_crowd = is_crowd
            .filter(|it| [0.0, 1.0].contains(it))
            .ok_or("an `iscrowd` that is not 0 or 1")?;
        let rect @ [_, _, width, height] = self.bbox;
        if width < 0.0 || height < 0.0 {
            return Err("a `bbox` of negative size");
        }
        Ok(TrueBox {
            category,
            rect,
            area: self.area().unwrap_or(width * height),
            is_crowd: is_crowd == 1.0,
        })
    }

    /// Some tools write 0 for an area that they do not know.
    fn area(&self) -> Option<f64> {
        self.area.filter(|area| *area > 0.0)
    }

    /// What it has beyond its box, if it is the file's annotation with this number.
    fn extras(self, number: usize) -> Extras {
        let area = self.area();
        let pose = self.keypoints.with_stated_count(&self.num_keypoints);
        Extras { number, area, mask: self.segmentation, pose }
    }
}

/// Reads the annotations at `path`, and keeps those that describe one of `files`.
///
/// `others` were found beside those files but are not named as pictures. It is an error if one of them
/// is annotated, since it would be left out of the score.
pub(super) fn read(path: &Path, files: &[PathBuf], others: &[PathBuf]) -> Result<Annotated> {
    let refuse = |why: &dyn Display| {
        let help = "give --annotations (`ValidationSet::with_annotations`) a COCO file with `images`, \
                    `annotations` and `categories`";
        Error::dataset(format_args!("cannot read the annotations {}: {why}", path.display()), help)
    };
    let text = trt_io::read_text(path, MOST_MEGABYTES).map_err(|error| refuse(&error))?;
    let mut file: File = serde_json::from_str(&text).map_err(|error| refuse(&error))?;
    drop(text);
    file.categories.sort_by_key(|category| category.id.key());
    if let Some([a, b]) = file.categories.windows(2).find(|it| it[0].id.key() == it[1].id.key()) {
        return Err(refuse(&format_args!(
            "the categories {:?} and {:?} have one id",
            a.name, b.name
        )));
    }
    if let Some(why) = other_form(&file) {
        return Err(refuse(&format_args!("{why}, and not left, top, width and height in pixels")));
    }

    // Each entry is paired with the file whose path ends in its `file_name`.
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    files.iter().for_each(|file| by_name.entry(file.file_name()).or_default().push(file));
    let others: HashMap<_, _> = others.iter().map(|file| (file.file_name(), file)).collect();
    let mut namesakes = HashMap::<_, usize>::new();
    for entry in &file.images {
        *namesakes
            .entry(entry.file_name.rsplit(['/', '\\']).next().map(String::from))
            .or_default() += 1;
    }
    // Every entry by its id, with `None` for one that has no file.
    let mut images = BTreeMap::new();
    let mut taken = HashSet::new();
    // The names of the entries that have no file, by their stems.
    let mut absent = HashMap::new();
    for entry in file.images {
        let name = PathBuf::from(entry.file_name.replace('\\', "/").trim_start_matches("./"));
        let same = by_name.get(&name.file_name()).map_or(&[][..], Vec::as_slice);
        let exact: Vec<_> = same.iter().copied().filter(|file| file.ends_with(&name)).collect();
        // A file in another folder is that picture only if no other entry has its name.
        let is_unique =
            namesakes.get(&name.file_name().map(|it| it.to_string_lossy().into())) == Some(&1);
        let path = match if exact.is_empty() && is_unique { same } else { &exact } {
            [] => match others.get(&name.file_name()) {
                Some(other) => return Err(left_out(other)),
                None => {
                    absent.extend(stem_of(&name).map(|stem| (stem, name.clone())));
                    None
                }
            },
            [only] if !taken.insert(*only) => {
                return Err(refuse(&format_args!("two of its images are {}", only.display())));
            }
            [only] => Some((*only).clone()),
            [a, b, ..] => {
                let [name, a, b] = [&name, a, b].map(|path| path.display());
                return Err(refuse(&format_args!("{name} may be {a} or {b}")));
            }
        };
        let size =
            entry.width.zip(entry.height).map(|(width, height)| (width as u32, height as u32));
        // Some tools write zeros for a size that they do not know.
        let size = size.filter(|(width, height)| *width > 0 && *height > 0);
        let image = path.map(|path| Image {
            id: entry.id.clone(),
            path,
            truths: Vec::new(),
            shapes: Vec::new(),
            size,
            is_relative: false,
        });
        if images.insert(entry.id.key(), image.map(|image| (image, Vec::new()))).is_some() {
            return Err(refuse(&format_args!("{} has the id of another image", name.display())));
        }
    }
    // A picture whose entry differs only in case or extension was renamed, and must not be left out.
    for file in files.iter().filter(|file| !taken.contains(file)) {
        let listed = stem_of(file).and_then(|stem| absent.get(&stem));
        if let Some(listed) = listed.filter(|listed| listed.file_name() != file.file_name()) {
            return Err(Error::mismatch(
                format_args!("{} is annotated as {}", file.display(), listed.display()),
                "rename the picture, or correct its `file_name`",
            ));
        }
    }
    for (place, annotation) in file.annotations.into_iter().enumerate() {
        let category =
            file.categories.binary_search_by_key(&annotation.category_id.key(), |it| it.id.key());
        let truth =
            category.map_err(|_| "an unknown category_id").and_then(|it| annotation.truth(it));
        let truth =
            truth.map_err(|what| refuse(&format_args!("annotation {} has {what}", place + 1)))?;
        // A subset is often made by cutting the list of images alone.
        if let Some(Some((image, extras))) = images.get_mut(&annotation.image_id.key()) {
            image.truths.push(truth);
            extras.push(annotation.extras(place + 1));
        }
    }

    let listed = images.len();
    let (images, extras): (Vec<_>, _) = images.into_values().flatten().unzip();
    if images.is_empty() {
        let problem = format!("none of the {listed} images in {} is in the source", path.display());
        let help = "give --source (`ValidationSet::find`) the folder that holds its `file_name`s";
        return Err(Error::mismatch(problem, help));
    }
    if images.len() < listed.max(files.len()) {
        tracing::warn!(
            "only {} are scored: the annotations list {listed}, and the source has {}",
            trt_io::counted(images.len(), "image"),
            files.len()
        );
    }
    let truth = GroundTruth { images, categories: file.categories };
    Ok(Annotated { path: path.into(), truth, extras })
}

/// A file's name in lower case, without its extension.
fn stem_of(name: &Path) -> Option<String> {
    Some(name.file_stem()?.to_string_lossy().to_lowercase())
}

/// Says which other convention the file's boxes follow, if as a whole they cannot be COCO's left, top,
/// width and height in pixels.
fn other_form(file: &File) -> Option<&'static str> {
    let boxes = || file.annotations.iter().map(|annotation| annotation.bbox);
    let widths: BTreeMap<_, _> = file.images.iter().map(|it| (it.id.key(), it.width)).collect();
    // Each box's first number and width, in fractions of its picture's width.
    let across = |it: &Annotation| {
        let whole = widths.get(&it.image_id.key()).copied().flatten().filter(|it| *it > 0.0)?;
        Some([it.bbox[0] / whole, it.bbox[2] / whole])
    };
    let across = || file.annotations.iter().filter_map(across);
    let beyond = across().filter(|[x, width]| x + width > 1.1).count();
    if boxes().len() > 0 && boxes().flatten().all(|number| number <= 1.01) {
        Some("its boxes are in fractions")
    } else if beyond > 0 && boxes().all(|[a, b, c, d]| c > a && d > b) {
        Some("its boxes are pairs of corners")
    } else if beyond > 0 && across().all(|[x, width]| (x - 0.5).abs() + width / 2.0 <= 0.51) {
        Some("its boxes start with their centres")
    } else {
        None
    }
}
