//! True boxes from COCO JSON.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use super::{Category, Id, Image, Labelled, coco::Truth};
use crate::{Failure, Result, text};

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
    #[serde(default)]
    iscrowd: Value,
}

/// Those of `files` that `path` describes.
pub fn read(path: &Path, files: &[PathBuf]) -> Result<Labelled> {
    let refuse = |why: &dyn Display| {
        let help = "give --annotations a COCO file with `images`, `annotations` and `categories`";
        Failure::new(format_args!("cannot read the annotations {}: {why}", path.display()), help)
    };
    let text = text::read(path).map_err(|error| refuse(&error))?;
    let mut file: File = serde_json::from_str(&text).map_err(|error| refuse(&error))?;
    file.categories.sort_by(|a, b| a.id.cmp(&b.id));

    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    files.iter().for_each(|file| by_name.entry(file.file_name()).or_default().push(file));
    let mut images = BTreeMap::new();
    for entry in file.images {
        let name = PathBuf::from(entry.file_name.replace('\\', "/").trim_start_matches("./"));
        let same = by_name.get(&name.file_name()).map_or(&[][..], Vec::as_slice);
        let exact: Vec<_> = same.iter().copied().filter(|file| file.ends_with(&name)).collect();
        let path = match if exact.is_empty() { same } else { &exact } {
            [] => None,
            [only] => Some((*only).clone()),
            [a, b, ..] => {
                return Err(refuse(&format_args!(
                    "{} may be {} or {}",
                    name.display(),
                    a.display(),
                    b.display()
                )));
            }
        };
        let size =
            entry.width.zip(entry.height).map(|(width, height)| (width as u32, height as u32));
        let image = path.map(|path| Image {
            id: entry.id.clone(),
            path,
            truths: Vec::new(),
            size,
            is_relative: false,
        });
        if images.insert(entry.id, image).is_some() {
            return Err(refuse(&format_args!("{} has the id of another image", name.display())));
        }
    }
    for (place, annotation) in file.annotations.into_iter().enumerate() {
        let category =
            file.categories.binary_search_by(|category| category.id.cmp(&annotation.category_id));
        let unknown =
            |what| refuse(&format_args!("annotation {} has an unknown {what}", place + 1));
        let category = category.map_err(|_| unknown("category_id"))?;
        let (rect, is_crowd) =
            (annotation.bbox, annotation.iscrowd == 1 || annotation.iscrowd == true);
        let truth =
            Truth { category, rect, area: annotation.area.unwrap_or(rect[2] * rect[3]), is_crowd };
        // A subset is often made by cutting the list of images alone.
        if let Some(Some(image)) = images.get_mut(&annotation.image_id) {
            image.truths.push(truth);
        }
    }

    let (listed, images): (_, Vec<_>) = (images.len(), images.into_values().flatten().collect());
    if images.is_empty() {
        let problem = format!("none of the {listed} images in {} is in the source", path.display());
        return Err(Failure::new(problem, "give --source the folder that holds its `file_name`s"));
    }
    if images.len() < listed.max(files.len()) {
        tracing::warn!(
            "only {} are scored: the annotations list {listed}, and the source has {}",
            text::counted(images.len(), "image"),
            files.len()
        );
    }
    Ok(Labelled { images, categories: file.categories })
}

/// The category of each of the model's classes: by name, or else in order.
pub fn match_classes(labelled: &Labelled, classes: &[String]) -> Result<Vec<Option<usize>>> {
    let categories = &labelled.categories;
    let mut counts = vec![0; categories.len()];
    labelled
        .images
        .iter()
        .flat_map(|image| &image.truths)
        .for_each(|truth| counts[truth.category] += 1);
    let plain = |name: &str| name.trim().to_lowercase().replace(['_', '-'], " ");
    let names: Vec<_> = categories.iter().map(|category| plain(&category.name)).collect();
    // Roboflow adds an empty category, which may have the name of a real one.
    let named = |class: &String| {
        let class = plain(class);
        (0..names.len()).filter(|&index| names[index] == class).max_by_key(|&index| counts[index])
    };
    let by_name: Vec<_> = classes.iter().map(named).collect();
    let is_missed = |index: &usize| counts[*index] > 0 && !by_name.contains(&Some(*index));
    let missed: Vec<_> =
        (0..names.len()).filter(is_missed).map(|index| categories[index].name.as_str()).collect();
    let some = missed[..missed.len().min(5)].join(", ");
    let is_in_order =
        by_name.iter().enumerate().all(|(class, found)| found.is_none_or(|found| found == class));
    if !missed.is_empty() && classes.len() == names.len() && is_in_order {
        tracing::warn!(
            "the model has no class named {some}, so classes and categories are paired in order"
        );
        return Ok((0..classes.len()).map(Some).collect());
    }
    if by_name.iter().all(Option::is_none) {
        return Err(Failure::new(
            format_args!(
                "none of the model's {} classes is among the {} categories, such as {some}",
                classes.len(),
                names.len()
            ),
            "name the model's classes with --data, or pass --single-cls",
        ));
    }
    if !missed.is_empty() {
        tracing::warn!(
            "{} of the categories score 0, as the model lacks them: {some}",
            missed.len()
        );
    }
    Ok(by_name)
}
