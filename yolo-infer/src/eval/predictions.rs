//! The file of predictions, which is a list of COCO's results.

use std::{
    env,
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::{Serialize, Serializer};
use trt_io::Replacement;

use super::{
    Error, Result,
    coco::{Prediction, Rect},
    set::{GroundTruth, Id},
    shapes::FoundShape,
};
use crate::output::rle::Rle;

#[derive(Serialize)]
pub(super) struct Entry<'a> {
    image_id: &'a Id,
    category_id: &'a Id,
    bbox: Rect,
    score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    segmentation: Option<&'a Rle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keypoints: Option<&'a [f64]>,
}

impl<'a> Entry<'a> {
    /// A prediction in the picture with this index.
    pub(super) fn new(
        truth: &'a GroundTruth,
        index: usize,
        prediction: &Prediction,
        shape: Option<&'a FoundShape>,
    ) -> Self {
        let (segmentation, keypoints) = match shape {
            Some(FoundShape::Mask(mask)) => (Some(mask), None),
            Some(FoundShape::Pose(points)) => (None, Some(points.as_flattened())),
            None => (None, None),
        };
        Self {
            image_id: &truth.images[index].id,
            category_id: &truth.categories[prediction.category].id,
            bbox: prediction.rect,
            score: prediction.score,
            segmentation,
            keypoints,
        }
    }
}

/// Saves some entries, whole or not at all.
pub(super) fn save<'a>(path: &Path, entries: impl Iterator<Item = Entry<'a>>) -> io::Result<()> {
    let mut file = BufWriter::new(Replacement::new(path)?);
    serde_json::Serializer::new(&mut file).collect_seq(entries)?;
    file.into_inner()?.commit().map(drop)
}

/// Entries that wait in a file with no name, because the masks of a large set take a gigabyte.
#[derive(Debug)]
pub(super) struct Spool {
    /// Where that file is made, at the first entry.
    pub folder: PathBuf,
    /// The entries, with commas between them.
    file: Option<File>,
    len: u64,
}

impl Spool {
    pub(super) fn new() -> Self {
        Self { folder: env::temp_dir(), file: None, len: 0 }
    }

    /// Adds all of some entries, or none.
    pub(super) fn add<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>>) -> Result<()> {
        self.write(entries).map_err(Error::writing(&self.folder))
    }

    fn write<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>>) -> io::Result<()> {
        let mut text = Vec::new();
        for entry in entries {
            text.extend((self.len > 0 || !text.is_empty()).then_some(b','));
            serde_json::to_writer(&mut text, &entry)?;
        }
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(&self.folder)?),
        };
        file.write_all_at(&text, self.len)?;
        self.len += text.len() as u64;
        Ok(())
    }

    /// Saves the entries so far, whole or not at all.
    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        const PIECE: usize = 1 << 20;
        let mut saved = Replacement::new(path)?;
        saved.write_all(b"[")?;
        if let Some(file) = &self.file {
            let mut piece = Vec::new();
            for start in (0..self.len).step_by(PIECE) {
                piece.resize((self.len - start).min(PIECE as u64) as usize, 0);
                file.read_exact_at(&mut piece, start)?;
                saved.write_all(&piece)?;
            }
        }
        saved.write_all(b"]")?;
        saved.commit().map(drop)
    }
}
