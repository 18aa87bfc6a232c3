//! A Kalman filter for a box that moves and grows at a nearly constant speed.
//!
//! Time is in seconds and not in frames, so a frame that is dropped only makes a prediction less
//! certain. Every noise is a share of the box's size, so near and far objects behave alike.

/// The standard deviation of a detector's error.
const MEASURING: f32 = 0.05;
/// How far a box strays from its course in a second, as a standard deviation.
const STRAYING: f32 = 0.27;
/// How much its speed changes in a second, likewise.
const SWERVING: f32 = 1.0;
/// The standard deviations of the speeds at which a box that has been seen once moves, and grows.
const FIRST_SPEEDS: [f32; 2] = [15.0, 2.0];

/// A box's centre across and down, and its width and height. The four are taken to be independent.
#[derive(Debug, Clone)]
pub(super) struct Motion([Estimate; 4]);

/// One number and its speed, with their variances and their covariance.
#[derive(Debug, Clone, Copy)]
struct Estimate {
    value: f32,
    speed: f32,
    of_value: f32,
    of_both: f32,
    of_speed: f32,
}

impl Motion {
    /// A box with these edges, whose speed is unknown.
    pub fn new(edges: [f32; 4]) -> Self {
        let values = centred(edges);
        Self(std::array::from_fn(|index| {
            let size = size_along(values, index);
            Estimate {
                value: values[index],
                speed: 0.0,
                of_value: (2.0 * MEASURING * size).powi(2),
                of_both: 0.0,
                of_speed: (FIRST_SPEEDS[index / 2] * size).powi(2),
            }
        }))
    }

    /// Moves the box on by some seconds.
    pub fn predict(&mut self, seconds: f32) {
        let values = self.values();
        for (index, it) in self.0.iter_mut().enumerate() {
            let size = size_along(values, index);
            let swerved = (SWERVING * size).powi(2) * seconds;
            it.value += it.speed * seconds;
            it.of_value += (2.0 * it.of_both + (it.of_speed + swerved / 3.0) * seconds) * seconds;
            it.of_value += (STRAYING * size).powi(2) * seconds;
            it.of_both += (it.of_speed + swerved / 2.0) * seconds;
            it.of_speed += swerved;
        }
    }

    /// Takes in the edges that a detector has found.
    pub fn correct(&mut self, edges: [f32; 4]) {
        let found = centred(edges);
        for (index, it) in self.0.iter_mut().enumerate() {
            let total = it.of_value + (MEASURING * size_along(found, index)).powi(2);
            let (for_value, for_speed) = (it.of_value / total, it.of_both / total);
            let surprise = found[index] - it.value;
            it.value += for_value * surprise;
            it.speed += for_speed * surprise;
            it.of_speed -= for_speed * it.of_both;
            it.of_both *= 1.0 - for_value;
            it.of_value *= 1.0 - for_value;
        }
    }

    /// Keeps the box's size as it is. An object that goes behind another seems to shrink just before.
    pub fn stop_growing(&mut self) {
        self.0[2..].iter_mut().for_each(|it| it.speed = 0.0);
    }

    /// The left, top, right and bottom edges.
    pub fn edges(&self) -> [f32; 4] {
        let [x, y, width, height] = self.values();
        let (across, down) = (width.max(0.0) / 2.0, height.max(0.0) / 2.0);
        [x - across, y - down, x + across, y + down]
    }

    /// How far the box may be from its prediction, as a share of its size: the standard deviation of
    /// its centre, or as far as turning round in the last `seconds` would put it.
    pub fn doubt(&self, seconds: f32) -> f32 {
        let along = |index: usize| {
            let it = self.0[index];
            it.of_value.sqrt().max(2.0 * it.speed.abs() * seconds)
                / size_along(self.values(), index)
        };
        along(0).max(along(1))
    }

    fn values(&self) -> [f32; 4] {
        self.0.map(|it| it.value)
    }
}

fn centred([left, top, right, bottom]: [f32; 4]) -> [f32; 4] {
    [(left + right) / 2.0, (top + bottom) / 2.0, right - left, bottom - top]
}

/// The box's side that lies along one of its four values. It is at least a pixel.
fn size_along(values: [f32; 4], index: usize) -> f32 {
    values[2 + index % 2].max(1.0)
}
