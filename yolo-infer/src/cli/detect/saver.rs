//! The files of one picture or frame.

use std::{
    fs, io,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use yolo_infer::Detection;

use crate::{
    Failure, Result,
    args::DetectArgs,
    output::{crops::Crops, csv, draw::Style, files, labels::Format},
    pixels::{Picture, Pixels, VideoFrame},
    source::{Kind, Source},
    text::counted,
};

/// Many threads share it.
pub struct Saver<'a> {
    pub args: &'a DetectArgs,
    pub classes: &'a [String],
    /// It is made only if something goes in it.
    pub folder: PathBuf,
    pub has_window: bool,
    style: Style,
    labels_saved: AtomicUsize,
    labels_removed: AtomicUsize,
}

impl<'a> Saver<'a> {
    pub fn new(args: &'a DetectArgs, classes: &'a [String], has_window: bool) -> Result<Self> {
        let save = &args.save;
        let folder = match save.writes_files() || args.resume {
            true => files::make_folder(&save.project, &save.name, args.reuses_folder())?,
            false => PathBuf::new(),
        };
        if save.save_txt {
            fs::create_dir_all(folder.join("labels")).map_err(Failure::writing(&folder))?;
        }
        let style = Style {
            thickness: save.line_thickness as i64,
            with_label: !save.hide_labels,
            with_confidence: !save.hide_conf,
        };
        let (labels_saved, labels_removed) = Default::default();
        Ok(Self { args, classes, folder, has_window, style, labels_saved, labels_removed })
    }

    /// A name that the file system will not take skips only its picture.
    pub fn picture(
        &self,
        source: &Source,
        pixels: &mut Pixels,
        detections: &[Detection],
    ) -> Result<Result<(), String>> {
        let mut save = || {
            self.labels(source, ".txt", detections, pixels.size())?;
            let Pixels::Picture(picture) = pixels else { return Ok(()) };
            if self.args.save.save_crop {
                self.crops(&mut Crops::default(), source, picture, detections)?;
            }
            if self.draws() {
                self.style.boxes(picture, detections, self.classes);
            }
            if self.args.save.nosave {
                Ok(())
            } else {
                files::save_picture(&self.drawn_path(source), picture)
            }
        };
        let saved = save();
        if !self.has_window {
            // It may wait long for its turn.
            *pixels = Pixels::Gone(pixels.size());
        }
        match saved {
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {
                Ok(Err(format!("its results cannot be named: {error}")))
            }
            saved => saved.map(Ok).map_err(Failure::writing(&self.folder)),
        }
    }

    /// Saves its labels and crops, and draws on it.
    pub fn frame(
        &self,
        source: &Source,
        (number, frame): (u64, &mut VideoFrame),
        detections: &[Detection],
        crops: &mut Crops,
    ) -> Result<()> {
        let failed = Failure::writing(&self.folder);
        self.labels(source, &format!("_{number}.txt"), detections, frame.format.size)
            .map_err(&failed)?;
        if self.args.save.save_crop && !detections.is_empty() {
            self.crops(crops, source, &frame.to_picture(), detections).map_err(&failed)?;
        }
        if self.draws() {
            self.style.boxes(frame, detections, self.classes);
        }
        Ok(())
    }

    pub fn needs_pixels(&self) -> bool {
        self.draws() || self.args.save.save_crop
    }

    fn draws(&self) -> bool {
        !self.args.save.nosave || self.has_window
    }

    pub fn drawn_path(&self, source: &Source) -> PathBuf {
        match source.kind {
            Kind::Picture => self.folder.join(&source.names.file),
            _ => self.folder.join(files::with_ending(&source.names.stem, ".mp4")),
        }
    }

    fn labels_path(&self, source: &Source, ending: &str) -> PathBuf {
        self.folder.join("labels").join(files::with_ending(&source.names.stem, ending))
    }

    fn labels(
        &self,
        source: &Source,
        ending: &str,
        detections: &[Detection],
        size: (u32, u32),
    ) -> io::Result<()> {
        let save = &self.args.save;
        if save.save_txt {
            let format = Format {
                with_confidence: save.save_conf,
                as_corners: save.save_format == 1,
                as_val: false,
            };
            let removed = format.save(&self.labels_path(source, ending), detections, size)?;
            self.labels_removed.fetch_add(removed.into(), Relaxed);
            self.labels_saved.fetch_add((!detections.is_empty()).into(), Relaxed);
        }
        Ok(())
    }

    fn crops(
        &self,
        crops: &mut Crops,
        source: &Source,
        picture: &Picture,
        detections: &[Detection],
    ) -> io::Result<()> {
        crops.save(&self.folder.join("crops"), &source.names, picture, detections, self.classes)
    }

    /// Whether the files are there that show a picture to be done, where no journal tells.
    pub fn has_files_of(&self, source: &Source) -> bool {
        let save = &self.args.save;
        let wanted = [
            (!save.nosave, self.drawn_path(source)),
            (save.save_txt && source.kind == Kind::Picture, self.labels_path(source, ".txt")),
            (save.save_csv, self.folder.join(csv::FILE)),
            (save.save_crop, self.folder.join("crops")),
        ];
        (wanted[0].0 || wanted[1].0)
            && wanted.iter().all(|(is_wanted, path)| !is_wanted || path.exists())
    }

    pub fn summarize(&self) {
        if self.args.save.writes_files() {
            tracing::info!("Results saved to {}", self.folder.display());
        }
        if let removed @ 1.. = self.labels_removed.load(Relaxed) {
            tracing::warn!(
                "removed {}, whose images now have no boxes",
                counted(removed, "label file")
            );
        }
        if self.args.save.save_txt {
            let labels = counted(self.labels_saved.load(Relaxed), "label");
            let more = if self.args.resume { "In this run, " } else { "" };
            tracing::info!("{more}{labels} saved to {}", self.folder.join("labels").display());
        }
    }
}
