//! The frames that ffmpeg's decoder would give for a video, against which NVDEC's are checked.

use std::collections::BTreeMap;

use super::{
    packets::{Header, Packet},
    piped::Piped,
};
use crate::{nvdec::Declined, pixels::VideoFrame};

/// What is known of one video's frames.
pub struct Expected<'a> {
    /// The ffmpeg that decodes the first, while NVDEC starts. It is `None` once it has given it.
    sampler: Option<Piped<'a>>,
    /// That frame, until it is taken to be compared with NVDEC's.
    pub first: Option<VideoFrame>,
    /// Its time. ffmpeg leaves out earlier pictures, which are predicted from some that are missing.
    start: f64,
    /// The times of the packets whose pictures are still to come, and whether each is hidden.
    pending: BTreeMap<i64, bool>,
    /// The time of the last picture.
    last: i64,
}

impl<'a> Expected<'a> {
    pub fn new(sampler: Piped<'a>) -> Self {
        let pending = BTreeMap::new();
        Self { sampler: Some(sampler), first: None, start: 0.0, pending, last: i64::MIN }
    }

    /// Notes a packet that is about to be decoded, and returns its time.
    pub fn expect(&mut self, packet: &Packet) -> Result<i64, Declined> {
        let Some(time) = packet.time else { return Declined::because("its packets have no times") };
        if packet.is_corrupt {
            Declined::because("it may be damaged")
        } else if time <= self.last || self.pending.insert(time, packet.is_hidden).is_some() {
            Declined::because("its times are out of order")
        } else {
            Ok(time)
        }
    }

    /// Checks that the picture with this time is the next, and tells whether it is a frame.
    pub fn is_frame(&mut self, time: i64, header: &Header) -> Result<bool, Declined> {
        if let Some(mut sampler) = self.sampler.take() {
            let Ok(Some(first)) = sampler.next_frame() else {
                return Declined::because("ffmpeg does not decode its first frame");
            };
            self.start = first.seconds;
            self.first = Some(first);
        }
        self.last = time;
        while let Some((next, is_hidden)) = self.pending.pop_first() {
            let is_frame = !is_hidden && header.seconds(next) >= self.start;
            if next == time {
                return Ok(is_frame);
            } else if next > time || is_frame {
                break;
            }
        }
        Declined::because("NVDEC's pictures do not follow its times")
    }

    /// Whether some frame has not come.
    pub fn has_more(&self, header: &Header) -> bool {
        let is_frame =
            |(time, is_hidden): (&i64, &bool)| !is_hidden && header.seconds(*time) >= self.start;
        self.sampler.is_some() || self.first.is_some() || self.pending.iter().any(is_frame)
    }
}
