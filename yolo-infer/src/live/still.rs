//! A frame with its results, which becomes a picture on another thread.

use std::{io, sync::Arc};

use image::imageops;
use trt::cuda::Stream;
use trt_media::{files, memory::FrameMemory, pixels::Pixels};

use crate::{
    Detection,
    render::{self, Painter},
    zones::{Anchor, Rule},
};

pub(crate) struct Still {
    /// A frame of video, on the host or on a GPU.
    pub pixels: Arc<Pixels>,
    pub detections: Vec<Detection>,
    pub rules: Vec<Rule>,
    /// The points to mark on each box.
    pub anchors: Vec<Anchor>,
    pub painter: Arc<Painter>,
}

impl Still {
    /// Draws it, with square pixels. A frame that is over `widest` is shrunk to that width.
    pub fn jpeg(&self, widest: Option<u32>) -> io::Result<Vec<u8>> {
        let downloaded;
        let frame = match &*self.pixels {
            Pixels::Video(frame) => frame,
            Pixels::DeviceVideo(frame) => {
                let stream = Stream::new(frame.device());
                let on_host =
                    stream.and_then(|mut it| frame.download(&mut it, &FrameMemory::default()));
                downloaded = on_host.map_err(io::Error::other)?;
                &downloaded
            }
            _ => return Err(io::Error::other("the frame has no pixels")),
        };
        let mut picture = frame.to_picture();
        let thickness = self.painter.style().thickness_on(frame.format.size);
        self.rules.iter().for_each(|rule| render::draw_rule(&mut picture, rule, thickness));
        self.painter.draw(&mut picture, &self.detections);
        for (found, anchor) in
            self.detections.iter().flat_map(|found| self.anchors.iter().map(move |it| (found, it)))
        {
            render::canvas::disc(
                &mut picture,
                anchor.of(found),
                2.0 * thickness as f32,
                render::YELLOW,
            );
        }

        let ((width, height), (across, down)) = (frame.format.size, frame.format.aspect);
        let shown = f64::from(width) * f64::from(across) / f64::from(down);
        let new_width = shown.min(width.min(widest.unwrap_or(width)).into());
        let size = [new_width, f64::from(height) * new_width / shown]
            .map(|side| side.round().max(1.0) as u32);
        if size == [width, height] {
            return files::jpeg(&picture);
        }
        files::jpeg(&imageops::thumbnail(&picture, size[0], size[1]))
    }
}
