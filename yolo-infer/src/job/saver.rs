//! Saving the label file, the crops and the drawn copy of one picture or frame.

use std::{
    fs, io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use trt_media::{files::save_picture, pixels::Pixels, source::Source};

use super::{Settings, Summary, folder::Folder};
use crate::{
    Detection,
    output::{
        crops::{CropFolder, Crops},
        labels,
    },
    pipeline::{Error, Found, Result},
    render::Painter,
};

/// Writes the files that need no particular order. All the saving threads share it.
pub struct Saver<'a> {
    pub settings: &'a Settings,
    /// The name of each class.
    pub classes: &'a [String],
    pub folder: Folder,
    pub crops: CropFolder,
    painter: Painter,
    labels_saved: AtomicUsize,
    labels_removed: AtomicUsize,
}

impl<'a> Saver<'a> {
    pub fn new(settings: &'a Settings, classes: &'a [String], folder: Folder) -> Result<Self> {
        let save = &settings.save;
        let failed = Error::writing(&folder.path);
        if save.labels {
            fs::create_dir_all(folder.path.join("labels")).map_err(&failed)?;
        }
        let crops = save.crops.then(|| CropFolder::open(folder.path.join("crops")));
        let crops = crops.transpose().map_err(failed)?.unwrap_or_default();
        let painter = Painter::new(classes, save.style);
        let (labels_saved, labels_removed) = Default::default();
        Ok(Self { settings, classes, folder, crops, painter, labels_saved, labels_removed })
    }

    /// Saves a picture's results. The inner error skips only this picture: its name is one that the
    /// file system refuses, or a dataset's true label is in the way.
    pub fn picture(&self, source: &Source, found: &mut Found) -> Result<Result<(), String>> {
        let saved = self.write_picture(source, found);
        if !self.settings.save.window {
            // The result may wait long for its turn, so its memory is given back now.
            found.pixels = Pixels::Gone(found.pixels.size());
        }
        match saved {
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {
                Ok(Err(format!("its results cannot be named: {error}")))
            }
            Err(error)
                if error.kind() == io::ErrorKind::AlreadyExists && self.folder.is_dataset =>
            {
                let label = self.folder.label_of(source, None);
                Ok(Err(format!(
                    "{} may be a true label; delete it to have it made anew",
                    label.display()
                )))
            }
            saved => saved.map(Ok).map_err(Error::writing(&self.folder.path)),
        }
    }

    fn write_picture(&self, source: &Source, found: &mut Found) -> io::Result<()> {
        let Found { pixels, detections, .. } = found;
        self.labels(source, None, detections, pixels.size())?;
        let Pixels::Picture(picture) = pixels else { return Ok(()) };
        if self.settings.save.crops {
            self.crops.start(source)?.save(picture, detections, self.classes)?;
        }
        if self.draws() {
            self.painter.draw(picture, detections);
        }
        if self.settings.save.drawn {
            save_picture(&self.folder.way_to_drawn(source)?, picture)?;
        }
        Ok(())
    }

    /// Saves the label file and the crops of the frame with this `number`, and draws on it.
    pub fn frame(
        &self,
        source: &Source,
        number: u64,
        pixels: &mut Pixels,
        detections: &[Detection],
        crops: &mut Crops,
    ) -> Result<()> {
        let failed = Error::writing(&self.folder.path);
        match self.labels(source, Some(number), detections, pixels.size()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(Error::would_replace("the labels of the dataset", &self.folder.path));
            }
            saved => saved.map_err(&failed)?,
        }
        let Pixels::Video(frame) = pixels else { return Ok(()) };
        if self.settings.save.crops && !detections.is_empty() {
            crops.save(&frame.to_picture(), detections, self.classes).map_err(&failed)?;
        }
        if self.draws() {
            self.painter.draw(frame, detections);
        }
        Ok(())
    }

    /// Ends a video of which `frames` were looked at, and returns the highest frame that may have a
    /// label file. If the video `is_done`, this removes the label files of an earlier, longer run.
    pub fn end_video(&self, source: &Source, frames: u64, is_done: bool) -> Result<u64> {
        let earlier = self.folder.earlier_frames.get(&source.place).copied().unwrap_or(0);
        if !is_done || !self.settings.save.labels || self.folder.is_dataset {
            return Ok(frames.max(earlier));
        }
        let remove = |frame| self.labels(source, Some(frame), &[], (1, 1));
        (frames + 1..=earlier).try_for_each(remove).map_err(Error::writing(&self.folder.path))?;
        Ok(frames)
    }

    /// Whether saving an image takes its pixels, and not only its size.
    pub fn needs_pixels(&self) -> bool {
        self.draws() || self.settings.save.crops
    }

    fn draws(&self) -> bool {
        self.settings.save.drawn || self.settings.save.window
    }

    /// Writes a label file, or removes an old one if there are no boxes. In a dataset it only adds.
    fn labels(
        &self,
        source: &Source,
        frame: Option<u64>,
        detections: &[Detection],
        size: (u32, u32),
    ) -> io::Result<()> {
        let save = &self.settings.save;
        if !save.labels {
            return Ok(());
        }
        let text = save.label_format.text(detections, size, self.classes);
        let path = self.folder.way_to_label(source, frame)?;
        if self.folder.is_dataset {
            labels::add(&path, &text)?;
        } else if labels::replace(&path, &text)? {
            self.labels_removed.fetch_add(1, Relaxed);
        }
        self.labels_saved.fetch_add((!detections.is_empty()).into(), Relaxed);
        Ok(())
    }

    pub fn summary(&self) -> Summary {
        Summary {
            folder: self.folder.path.clone(),
            labels_saved: self.labels_saved.load(Relaxed),
            labels_removed: self.labels_removed.load(Relaxed),
            ..Summary::default()
        }
    }
}
