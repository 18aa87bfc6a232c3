//! Which of NVDEC's pictures of a live source may be shown, and at what times.
//!
//! A picture is predicted from others. If one of those was broken or never came, it would show
//! whatever the decoder's memory held before, which may be another source's pixels. So from the start
//! and from each broken picture, none is shown until a sound key frame is.

use std::collections::BTreeMap;

use crate::nvdec::Health;

/// No codec holds this many pictures back, so a packet from longer ago has given none.
const MOST_PENDING: usize = 64;

/// Follows the packets of one live source, which it numbers in the order of their decoding.
#[derive(Default)]
pub struct Continuity {
    /// For each packet whose picture is still to come, its time and whether it is a key frame.
    pending: BTreeMap<i64, (Option<f64>, bool)>,
    /// The number of the next packet.
    next: i64,
    /// The least number of a key frame that may end the wait.
    sound_from: i64,
    is_showing: bool,
    /// The time of the last picture.
    seconds: Option<f64>,
}

impl Continuity {
    /// Notes a packet that is about to be decoded, and returns its number.
    pub fn expect(&mut self, seconds: Option<f64>, is_key: bool) -> i64 {
        if self.pending.len() == MOST_PENDING {
            self.pending.pop_first();
        }
        self.pending.insert(self.next, (seconds, is_key));
        self.next += 1;
        self.next - 1
    }

    /// Notes that a new decoder takes the packets from here on.
    pub fn restart(&mut self) {
        (self.is_showing, self.sound_from) = (false, self.next);
    }

    /// The time at which to show the picture of this packet, or `None` if it must not be shown. With
    /// no time of its own, it comes a `period` after the last.
    pub fn time_of(&mut self, number: i64, health: Health, period: f64) -> Option<f64> {
        let (seconds, is_key) = self.pending.remove(&number).unwrap_or_default();
        let following = self.seconds.map_or(0.0, |last| last + period);
        self.seconds = seconds.or(Some(following));
        if health == Health::Broken {
            // The broken picture is this one, or one that was decoded before it.
            (self.is_showing, self.sound_from) = (false, self.sound_from.max(number + 1));
        } else if is_key && number >= self.sound_from {
            self.is_showing = true;
        }
        self.seconds.filter(|_| self.is_showing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which pictures are shown. `packets` has a `K` for each key frame, and `order` is that of the
    /// pictures, of which the one numbered `broken` is reported as such.
    fn shown(packets: &str, order: &[i64], broken: i64) -> Vec<i64> {
        let mut stream = Continuity::default();
        packets.chars().for_each(|kind| _ = stream.expect(None, kind == 'K'));
        let health = |number| if number == broken { Health::Broken } else { Health::Concealed };
        let is_shown = |number: &i64| stream.time_of(*number, health(*number), 1.0).is_some();
        order.iter().copied().filter(is_shown).collect()
    }

    #[test]
    fn nothing_that_may_be_predicted_from_a_broken_or_missing_picture_is_shown() {
        assert_eq!(shown("KPPPKP", &[0, 1, 2, 3, 4, 5], 2), [0, 1, 4, 5]);
        // A B-frame reports the damage of the P-frame that is shown after it.
        assert_eq!(shown("KPBPK", &[0, 2, 1, 3, 4], 2), [0, 4]);
        // B-frames that lead a key frame are predicted from before it, and it may be the broken one.
        assert_eq!(shown("KBBP", &[1, 2, 0, 3], -1), [0, 3]);
        assert_eq!(shown("KPKBPK", &[0, 1, 3, 2, 4, 5], 3), [0, 1, 5]);
    }

    #[test]
    fn a_picture_with_no_time_follows_the_last() {
        let mut stream = Continuity::default();
        let times = [None, None, Some(7.0), None].map(|seconds| {
            let number = stream.expect(seconds, true);
            stream.time_of(number, Health::Sound, 0.5).unwrap()
        });
        assert_eq!(times, [0.0, 0.5, 7.0, 7.5]);
    }
}
