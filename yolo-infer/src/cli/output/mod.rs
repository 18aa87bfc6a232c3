//! The folder of results.

mod draw;
mod labels;

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, Permissions},
    io::{self, Cursor, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use image::{ImageFormat, RgbImage, codecs::jpeg::JpegEncoder};
use yolo_infer::Detection;

use crate::{args::DetectArgs, failure::Failure, source::Picture};

/// Saves each picture's results. The folder is made when the first of them arrives.
pub struct Results<'a> {
    args: &'a DetectArgs,
    pictures: &'a [Picture],
    label_names: Vec<OsString>,
    folder: Option<PathBuf>,
    labels_saved: usize,
    labels_removed: usize,
}

impl<'a> Results<'a> {
    /// Refuses to save pictures over their originals, or labels over a dataset's own.
    pub fn check(args: &DetectArgs, pictures: &[Picture]) -> Result<(), Failure> {
        let Ok(folder) = args.project.join(&args.name).canonicalize() else { return Ok(()) };
        let holds = |path: io::Result<PathBuf>| path.is_ok_and(|path| path == folder);
        let is_inside = |picture: &Picture| {
            // By its name, or through a link.
            !picture.is_demo
                && (holds(picture.path.with_file_name(".").canonicalize())
                    || holds(picture.path.canonicalize().map(|file| file.with_file_name(""))))
        };
        if args.exist_ok && (args.save_txt || !args.nosave) && pictures.iter().any(is_inside) {
            let problem = format!(
                "the results would replace the source images, or their labels, in {}",
                folder.display()
            );
            return Err(Failure::new(problem, "choose another --project or --name"));
        }
        Ok(())
    }

    pub fn new(args: &'a DetectArgs, pictures: &'a [Picture]) -> Self {
        Self {
            args,
            pictures,
            label_names: label_names(pictures),
            folder: None,
            labels_saved: 0,
            labels_removed: 0,
        }
    }

    pub fn save(
        &mut self,
        index: usize,
        mut image: RgbImage,
        detections: &[Detection],
        names: &[String],
    ) -> Result<(), Failure> {
        if self.args.nosave && !self.args.save_txt {
            return Ok(());
        }
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => none.insert(make_folder(self.args)?),
        };
        if self.args.save_txt {
            let path = folder.join("labels").join(&self.label_names[index]);
            let text = labels::format(detections, image.dimensions(), self.args.save_conf);
            let written = match text.as_str() {
                // An earlier run's boxes must not pass for this one's.
                "" if path.exists() => fs::remove_file(&path).map(|()| self.labels_removed += 1),
                "" => Ok(()),
                text => replace(&path, text.as_bytes()),
            };
            written.map_err(Failure::writing(&path))?;
            self.labels_saved += usize::from(!text.is_empty());
        }
        if !self.args.nosave {
            draw::boxes(&mut image, detections, names);
            let mut path = folder.join(self.pictures[index].path.file_name().unwrap_or_default());
            // Not every format takes every size, but PNG does.
            let bytes = encode(&image, &path).or_else(|_| {
                path.add_extension("png");
                encode(&image, &path)
            });
            let bytes = bytes.map_err(Failure::writing(&path))?;
            replace(&path, &bytes).map_err(Failure::writing(&path))?;
        }
        Ok(())
    }

    pub fn summarize(&self) {
        let Some(folder) = &self.folder else { return };
        tracing::info!("Results saved to {}", folder.display());
        if self.labels_removed > 0 {
            tracing::warn!(
                "{} label files were removed, as their images now have no boxes",
                self.labels_removed
            );
        }
        if self.args.save_txt {
            tracing::info!(
                "{} labels saved to {}",
                self.labels_saved,
                folder.join("labels").display()
            );
        }
    }
}

/// `STEM.txt` for each picture. Of `a.jpg` and `a.png`, the second gets `a.png.txt`.
fn label_names(pictures: &[Picture]) -> Vec<OsString> {
    let stem = |picture: &Picture| picture.path.file_stem().unwrap_or_default().to_owned();
    let mut taken: HashSet<_> = pictures.iter().map(stem).collect();
    let mut unclaimed = taken.clone();
    let name = |picture: &Picture| {
        let mut name = stem(picture);
        let mut is_mine = unclaimed.remove(&name);
        while !is_mine {
            name.push(".");
            name.push(picture.path.extension().unwrap_or_default());
            is_mine = taken.insert(name.clone());
        }
        name.push(".txt");
        name
    };
    pictures.iter().map(name).collect()
}

/// Makes `PROJECT/NAME`, or the first of `NAME2`, `NAME3` and so on that is free.
fn make_folder(args: &DetectArgs) -> Result<PathBuf, Failure> {
    let first: PathBuf = args.project.join(&args.name).components().collect();
    let mut folder = first.clone();
    if let Some(parent) = first.parent() {
        fs::create_dir_all(parent).map_err(Failure::writing(parent))?;
    }
    // Making it is the test, so that two runs at once get a folder each.
    for number in 2_u64.. {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(Failure::writing(&folder)(error));
            }
            Err(_) if !args.exist_ok => {
                folder = first.clone();
                folder.as_mut_os_string().push(number.to_string());
            }
            _ => break,
        }
    }
    if args.save_txt {
        fs::create_dir_all(folder.join("labels")).map_err(Failure::writing(&folder))?;
    }
    Ok(folder)
}

/// In the format that the name asks for, or else as JPEG.
fn encode(image: &RgbImage, path: &Path) -> image::ImageResult<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    match ImageFormat::from_path(path) {
        Ok(format) if format != ImageFormat::Jpeg && format.writing_enabled() => {
            image.write_to(&mut bytes, format)?
        }
        _ => image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, 95))?,
    }
    Ok(bytes.into_inner())
}

/// Writes a file whole or not at all.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut options = tempfile::Builder::new();
    let mut file =
        options.permissions(Permissions::from_mode(0o666)).tempfile_in(path.with_file_name(""))?;
    file.as_file_mut().write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pictures_never_share_a_label_file() {
        let pictures = ["a.jpg", "a.png", "a.png.jpg", "b.1.jpg"]
            .map(|name| Picture { path: name.into(), is_demo: false });
        assert_eq!(label_names(&pictures), ["a.txt", "a.png.png.txt", "a.png.txt", "b.1.txt"]);
        assert_eq!(label_names(&pictures[..2]), ["a.txt", "a.png.txt"]);
    }
}
