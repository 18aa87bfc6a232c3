//! What a job tells of itself, and the hand-over of frames to viewers.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use super::Still;
use crate::{
    events::Ledger,
    zones::{RuleFile, SourceName},
};

/// The shortest time between two pictures of a source.
const BETWEEN_PICTURES: Duration = Duration::from_millis(60);
/// How long a request waits for a frame.
const PATIENCE: Duration = Duration::from_secs(1);
/// The frame rate is the mean over about this long.
const RATE_WINDOW: Duration = Duration::from_secs(2);
/// After this long with no frame, nothing is known to be in view.
const STALE: Duration = Duration::from_secs(5);
/// The most pixels across a picture.
const WIDEST: u32 = 1280;

/// The state of a job, for a live page. Its clones share it. The [module's page](super) has an example.
#[derive(Clone, Default)]
pub struct Board(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The job locks this for each frame, so nothing slow is done while it is held.
    state: Mutex<State>,
    arrived: Condvar,
    /// Pictures are made one at a time, so that all the viewers together take at most one core.
    drawing: Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    /// The streams, and the videos that are being read, by their place among the sources.
    pub views: BTreeMap<usize, View>,
    pub counting: Option<(Arc<RuleFile>, Arc<Ledger>)>,
}

/// One source.
#[derive(Clone)]
pub(super) struct View {
    pub name: SourceName,
    pub frames: u64,
    pub last: Option<(Instant, Sighting)>,
    /// When the present window of the rate began, and the frames until then.
    window: (Instant, u64),
    rate: f64,
    /// The place for the next picture, while anyone waits for it.
    wanted: std::sync::Weak<Order>,
    handed_over: Instant,
}

/// What a frame showed.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub objects: usize,
    pub dropped: u64,
    /// The name of each rule, and how many objects are in it.
    pub inside: Vec<(String, usize)>,
}

/// A picture that some viewers wait for, and share.
#[derive(Default)]
struct Order {
    still: OnceLock<Still>,
    jpeg: OnceLock<Option<Vec<u8>>>,
}

impl View {
    /// What its last frame showed, unless that is too long ago to hold.
    pub fn in_sight(&self) -> Option<&Sighting> {
        self.last.as_ref().filter(|(at, _)| at.elapsed() < STALE).map(|(_, seen)| seen)
    }

    /// Its frames in a second, of late.
    pub fn rate(&self) -> f64 {
        let (since, before) = self.window;
        let is_overdue = since.elapsed() > 2 * RATE_WINDOW;
        if is_overdue {
            (self.frames - before) as f64 / since.elapsed().as_secs_f64()
        } else {
            self.rate
        }
    }
}

impl Board {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_counting(&self, rules: Arc<RuleFile>, ledger: Arc<Ledger>) {
        self.state().counting = Some((rules, ledger));
    }

    pub(crate) fn add(&self, place: usize, name: SourceName) {
        let (now, wanted) = (Instant::now(), Default::default());
        let view = View {
            name,
            frames: 0,
            last: None,
            window: (now, 0),
            rate: 0.0,
            wanted,
            handed_over: now,
        };
        self.state().views.entry(place).or_insert(view);
    }

    pub(crate) fn remove(&self, place: usize) {
        self.state().views.remove(&place);
    }

    /// Notes a frame of a source, and calls `still` if a viewer waits for one.
    pub(crate) fn see(&self, place: usize, sighting: Sighting, still: impl FnOnce() -> Still) {
        let now = Instant::now();
        let mut state = self.state();
        let Some(view) = state.views.get_mut(&place) else { return };
        view.frames += 1;
        let (since, before) = view.window;
        if view.last.replace((now, sighting)).is_none() {
            view.window = (now, view.frames);
        } else if now - since >= RATE_WINDOW {
            view.rate = (view.frames - before) as f64 / (now - since).as_secs_f64();
            view.window = (now, view.frames);
        }
        if now - view.handed_over >= BETWEEN_PICTURES
            && let Some(order) = std::mem::take(&mut view.wanted).upgrade()
        {
            view.handed_over = now;
            drop(state);
            order.still.get_or_init(still);
            // With the lock held, a viewer cannot be between its look and its wait.
            let _state = self.state();
            self.0.arrived.notify_all();
        }
    }

    /// The next frame of a source as a JPEG file, unless none comes within a second.
    pub(super) fn picture(&self, place: usize) -> Option<Vec<u8>> {
        let mut state = self.state();
        let view = state.views.get_mut(&place)?;
        let order = view.wanted.upgrade().unwrap_or_default();
        view.wanted = Arc::downgrade(&order);
        drop(self.0.arrived.wait_timeout_while(state, PATIENCE, |_| order.still.get().is_none()));
        let still = order.still.get()?;
        let draw = || {
            let _turn = self.0.drawing.lock();
            still.jpeg(Some(WIDEST)).inspect_err(|why| tracing::debug!("no picture: {why}")).ok()
        };
        order.jpeg.get_or_init(draw).clone()
    }
}

impl fmt::Debug for Board {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Board").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use trt_media::source::{Kind, Origin, Source};

    use super::*;

    #[test]
    fn no_frame_is_taken_unless_a_viewer_still_waits() {
        let board = Board::default();
        board.add(0, SourceName::of(&Source::new(Origin::Csi(0), Kind::Live)));
        // This viewer gives up, since no frame comes.
        assert_eq!(board.picture(0), None);
        board.see(0, Sighting { objects: 0, dropped: 0, inside: vec![] }, || {
            panic!("nobody is looking")
        });
        assert_eq!(board.state().views[&0].frames, 1);
    }
}
