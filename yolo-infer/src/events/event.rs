//! One line of `events.jsonl`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::zones::What;

/// A crossing, an entry or an exit, as it is stored and sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// It is the same whenever this event is sent, and no other has it. Going over a video again with
    /// the same model, settings and rule gives the same ids.
    ///
    /// It is the name of a *series*, which is one rule on one video or on one run of a stream, then a
    /// dash, and the event's number in that series.
    pub id: String,
    /// What the object did.
    pub event: What,
    /// The name of the line or the zone.
    pub name: String,
    /// The video or the stream, with no password.
    pub source: String,
    /// The name of the object's class.
    pub class: String,
    /// The id that the tracker gave the object, which starts again from 1 in each run.
    pub object: u64,
    /// The left, top, right and bottom edges of its box, in pixels.
    pub r#box: [f64; 4],
    /// For a stream, when the frame arrived, as RFC 3339 in the local time zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// For a video, the time from its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    /// For an exit, the seconds that the object was in the zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dwell: Option<f64>,
    /// Its picture's path within the folder of events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
}

impl Event {
    /// Its series, and its number in that.
    pub(super) fn place(&self) -> (&str, u64) {
        let (series, number) = self.id.rsplit_once('-').unwrap_or_default();
        (series, number.parse().unwrap_or(0))
    }
}

/// As in "person #3 left yard after 4.5 s".
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let did = match self.event {
            What::In => "went in at",
            What::Out => "went out at",
            What::Enter => "entered",
            What::Exit => "left",
        };
        write!(f, "{} #{} {did} {}", self.class, self.object, self.name)?;
        self.dwell.map_or(Ok(()), |seconds| write!(f, " after {seconds:.1} s"))
    }
}
