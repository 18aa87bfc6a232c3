//! MOTChallenge's text files, which have a line for each box.
//!
//! A line is `frame,id,left,top,width,height,confidence`, and perhaps more. Frames count from 1, and
//! boxes are in pixels.
//!
//! ```
//! use yolo_infer::track::{Tracker, mot};
//!
//! # let folder = tempfile::tempdir()?;
//! let (input, output) = (folder.path().join("det.txt"), folder.path().join("tracks.txt"));
//! std::fs::write(&input, "1,-1,10,20,30,40,0.9\n")?;
//! mot::track(&input, 30.0, Tracker::default(), &output)?;
//! assert_eq!(std::fs::read_to_string(output)?, "1,1,10.00,20.00,30.00,40.00,0.900,-1,-1,-1\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use trt_io::{Replacement, printable};

use super::Tracker;
use crate::{
    Detection,
    pipeline::{Error, Result},
};

/// The largest file of detections that is read.
const MOST_MEGABYTES: u64 = 500;
/// Pairing takes time and memory for each box of a frame, times each object that is remembered.
const MOST_IN_A_FRAME: usize = 2000;
/// No picture has a longer side.
const MOST_PIXELS: f32 = 1e6;

/// Reads a file of detections, by their frame. Its lines may be in any order. Their ids are ignored, and
/// their class is 0.
pub fn read(path: &Path) -> Result<BTreeMap<u32, Vec<Detection>>> {
    let refuse = |problem: String, help| {
        Error::input(format_args!("cannot read {}: {problem}", path.display()), help)
    };
    let text = trt_io::read_text(path, MOST_MEGABYTES)
        .map_err(|why| refuse(why.to_string(), "give the path of a text file of detections"))?;
    let form = "give a line of frame,-1,left,top,width,height,confidence for each box, with a \
                confidence from 0 to 1";
    parse(&text).map_err(|problem| refuse(problem, form))
}

fn parse(text: &str) -> Result<BTreeMap<u32, Vec<Detection>>, String> {
    let mut frames = BTreeMap::<_, Vec<_>>::new();
    for (number, line) in (1..).zip(text.lines()) {
        // A spreadsheet writes an empty row as its separators.
        if line.starts_with('#')
            || line.chars().all(|it| matches!(it, ',' | ';') || it.is_whitespace())
        {
            continue;
        }
        let (frame, found) = parse_line(line).map_err(|why| format!("line {number} {why}"))?;
        let boxes = frames.entry(frame).or_default();
        boxes.push(found);
        if boxes.len() > MOST_IN_A_FRAME {
            return Err(format!("frame {frame} has over {MOST_IN_A_FRAME} boxes by line {number}"));
        }
    }
    Ok(frames)
}

fn parse_line(line: &str) -> Result<(u32, Detection), String> {
    let separator = [';', '\t', ',', ' '].into_iter().find(|it| line.trim().contains(*it));
    let mut fields = line
        .trim_start_matches(' ')
        .split(separator.unwrap_or(','))
        .map(|field| field.trim().trim_matches('"'));
    let mut next = |name: &str, suits: fn(f64) -> bool| {
        let field = fields.next().ok_or_else(|| format!("has no {name}"))?;
        let number = field.parse().ok().filter(|number| suits(*number));
        number.ok_or_else(|| format!("has \"{:.40}\" as its {name}", printable(field)))
    };
    let frame = next("frame", |it| it.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(&it))?;
    next("id", |it| it.fract() == 0.0)?;
    let is_place = |it: f64| it.abs() <= MOST_PIXELS.into();
    let is_side = |it: f64| (0.0..=MOST_PIXELS.into()).contains(&it);
    let (left, top) = (next("left edge", is_place)?, next("top edge", is_place)?);
    let (width, height) = (next("width", is_side)?, next("height", is_side)?);
    let confidence = next("confidence", |it| (0.0..=1.0).contains(&it))?;
    let edges = [left, top, left + width, top + height].map(|edge| edge as f32);
    Ok((frame as u32, Detection::new(0, confidence as f32, edges)))
}

/// Tracks the detections in a file whose frames came `per_second`, and saves the tracks at `output`.
/// It returns how many objects there were.
pub fn track(input: &Path, per_second: f64, mut tracker: Tracker, output: &Path) -> Result<u64> {
    if !(per_second > 0.0 && per_second.is_finite()) {
        let problem = format!("a video cannot have {per_second} frames a second");
        return Err(Error::settings(problem, "give its true rate"));
    }
    check_place(output, &[input])?;
    let frames = read(input)?;
    let mut writer = Writer::create(output)?;
    let (mut last, mut objects) = (0, 0);
    for (frame, mut detections) in frames {
        // A frame with no lines was looked at too. One of them tells the tracker as much as all.
        if frame - last > 1 {
            tracker.update(f64::from(frame - 1) / per_second, &mut Vec::new());
        }
        tracker.update(f64::from(frame) / per_second, &mut detections);
        writer.add(frame.into(), &detections)?;
        objects = detections.iter().filter_map(|found| found.id).fold(objects, u64::max);
        last = frame;
    }
    writer.finish().map(|()| objects)
}

/// A file of tracks that is being written. It gets its name only at [`finish`](Self::finish).
pub struct Writer {
    file: BufWriter<Replacement>,
    path: PathBuf,
}

impl Writer {
    /// Starts the file, and any missing folders. It replaces no file but one that a `Writer` wrote.
    pub fn create(path: &Path) -> Result<Self> {
        check_place(path, &[])?;
        let file = Replacement::new(path).map_err(|why| unwritable(path, why))?;
        Ok(Self { file: BufWriter::new(file), path: path.into() })
    }

    /// The name that the file will get.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds the detections of one frame that have an id.
    pub fn add(&mut self, frame: u64, detections: &[Detection]) -> Result<()> {
        for &Detection { id, confidence, left, top, right, bottom, .. } in detections {
            let Some(id) = id else { continue };
            let place = format!("{left:.2},{top:.2},{:.2},{:.2}", right - left, bottom - top);
            writeln!(self.file, "{frame},{id},{place},{confidence:.3},-1,-1,-1")
                .map_err(|why| unwritable(&self.path, why))?;
        }
        Ok(())
    }

    /// Completes the file.
    pub fn finish(self) -> Result<()> {
        let file = self.file.into_inner().map_err(io::Error::from);
        file.and_then(Replacement::commit).map(drop).map_err(|why| unwritable(&self.path, why))
    }
}

/// Refuses a path that a [`Writer`] must not, or cannot, make its file, such as one that is `read`.
pub(crate) fn check_place(path: &Path, read: &[&Path]) -> Result<()> {
    trt::destination::check_name(path, read).map_err(|error| match error {
        trt::Error::Io { error, .. } => unwritable(path, error),
        other => other.into(),
    })?;
    if path.exists() && !is_ours(path).map_err(|why| unwritable(path, why))? {
        Err(unwritable(path, "it exists, and holds no tracks from yolo-infer"))
    } else {
        Ok(())
    }
}

/// Whether a file is empty, or starts with a line as a [`Writer`] writes it, with an id and with so many
/// decimals.
fn is_ours(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(200).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let Some(line) = start.lines().next() else { return Ok(true) };
    let decimals = |field: &str| field.split_once('.').map_or(0, |(_, digits)| digits.len());
    Ok(line.ends_with(",-1,-1,-1")
        && line.split(',').nth(1).is_some_and(|id| id.parse::<u64>().is_ok_and(|id| id > 0))
        && line.split(',').map(decimals).eq([0, 0, 2, 2, 2, 2, 3, 0, 0, 0]))
}

fn unwritable(path: &Path, why: impl Display) -> Error {
    let problem = format!("cannot write the tracks to {}: {why}", path.display());
    Error::input(problem, "give --save-mot another file")
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const FILE: &str = "2,-1,10,20,30.5,40,0.5,-1,-1,-1\n\n 1.0e0, -1 ,\"-5\",6,7,8,1\n,,,\n";

    #[test]
    fn lines_may_be_in_any_order_and_a_bad_one_is_named() {
        let frames = parse(FILE).unwrap();
        assert_eq!(frames[&1], [Detection::new(0, 1.0, [-5.0, 6.0, 2.0, 14.0])]);
        assert_eq!(frames[&2], [Detection::new(0, 0.5, [10.0, 20.0, 40.5, 60.0])]);
        for separator in [";", "\t"] {
            assert_eq!(parse(&FILE.replace(',', separator)).unwrap(), frames);
        }
        assert_eq!(parse("# From NumPy\n1 -1 -5 6 7 8 1").unwrap()[&1], frames[&1]);
        for (line, why) in [
            ("1;-1;1,5;2;3;4;1", "has \"1,5\" as its left edge"),
            ("1,-1,1,2,3,4", "has no confidence"),
            ("1,-1,1,2,3,4,87", "has \"87\" as its confidence"),
            ("1,-1,1,2,-3,4,1", "has \"-3\" as its width"),
            ("1,-1,nan,2,3,4,1", "has \"nan\" as its left edge"),
            ("1.5,-1,1,2,3,4,1", "has \"1.5\" as its frame"),
            ("frame,id,x,y,w,h,score", "has \"frame\" as its frame"),
        ] {
            assert_eq!(parse(&format!("{FILE}{line}")).unwrap_err(), format!("line 5 {why}"));
        }
        assert!(parse(&"1,-1,1,2,3,4,1\n".repeat(2001)).unwrap_err().contains("over 2000 boxes"));
    }

    #[test]
    fn a_garbled_file_gives_an_error_or_true_boxes() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..3000 {
            let mut text = Vec::from(FILE);
            for _ in 0..3 {
                text[rng.random_range(0..FILE.len())] = b"09e-.,\n\"x"[rng.random_range(0..9)];
            }
            for found in
                parse(str::from_utf8(&text).unwrap()).iter().flat_map(|it| it.values()).flatten()
            {
                assert!(found.left <= found.right && found.top <= found.bottom);
                assert!(found.bottom.is_finite() && (0.0..=1.0).contains(&found.confidence));
            }
        }
    }
}
