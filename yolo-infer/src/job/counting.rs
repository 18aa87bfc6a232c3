//! A counter for each rule on each video and stream of a job, and their events.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use chrono::{DateTime, Local, SecondsFormat};
use trt_media::{
    CancellationToken,
    files::digest,
    source::{Kind, Source},
};

use super::Settings;
use crate::{
    events::{Count, Event, Store},
    output::rounded,
    pipeline::{Error, Found, Moment, Result},
    track::Tracker,
    zones::{Counter, Passage, Rule, RuleFile, SourceName},
};

/// What one line or zone has counted on one source.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Counted {
    /// The source, with no password.
    pub source: String,
    /// The line or the zone.
    pub rule: Rule,
    /// Its counts.
    pub count: Count,
}

/// Reads the job's rules, if it counts, and checks them against all that is known before the model is open.
pub fn read_rules(settings: &Settings, sources: &[Source]) -> Result<Option<RuleFile>> {
    let Some(events) = &settings.events else { return Ok(None) };
    let mut kinds = HashSet::new();
    if settings.track.is_none() || !events.destinations.iter().all(|it| kinds.insert(it.kind())) {
        return Err(Error::settings(
            "counting needs a tracker, and takes one destination of each kind",
            "set `Settings::track`, and leave one MQTT topic and one webhook in `events::Settings`",
        ));
    }
    let names = Vec::from_iter(sources.iter().map(SourceName::of));
    let mut titles = HashSet::new();
    if let Some(twin) = names.iter().find(|name| !titles.insert(&name.title)) {
        return Err(Error::settings(
            format_args!("two sources are called {}, so their counts would be mixed", twin.title),
            "list each source once, or give each a process and an --events folder of its own",
        ));
    }
    RuleFile::open(&events.rules, settings.board.is_some(), names).map(Some)
}

pub struct Counting<'a> {
    pub file: Arc<RuleFile>,
    pub store: Store,
    /// The name of each class.
    classes: &'a [String],
    /// A digest of the settings that decide what a video's tracks are.
    job: String,
    /// The sources that have started and not ended, by their place.
    open: BTreeMap<usize, Counters>,
}

/// The counters of one source.
struct Counters {
    name: SourceName,
    /// The file's rules as they were when `all` was made.
    rules: Arc<[Rule]>,
    all: Vec<(Counter, Series)>,
    last: Moment,
}

/// The events of one counter. See [`Event::id`].
struct Series {
    name: String,
    events: u64,
}

impl<'a> Counting<'a> {
    pub fn new(file: RuleFile, store: Store, classes: &'a [String], job: String) -> Self {
        Self { file: file.into(), store, classes, job, open: BTreeMap::new() }
    }

    /// Takes a frame that `tracker` has seen, and gives its events for the caller to store.
    pub fn follow(
        &mut self,
        source: &Source,
        found: &Found,
        moment: Moment,
        tracker: &Tracker,
    ) -> Result<Vec<Event>> {
        self.store.check()?;
        let fresh = || Counters {
            name: SourceName::of(source),
            rules: [].into(),
            all: vec![],
            last: moment,
        };
        let counters = self.open.entry(source.place).or_insert_with(fresh);
        counters.last = moment;
        let (rules, mut events) = (self.file.rules(), Vec::new());
        if !Arc::ptr_eq(&rules, &counters.rules) {
            let mut old = std::mem::take(&mut counters.all);
            for rule in rules.iter().filter(|rule| counters.name.has(rule)) {
                if let Some(kept) = old.iter().position(|(counter, _)| counter.rule() == rule) {
                    counters.all.push(old.remove(kept));
                    continue;
                }
                let series = Series::new(source, &self.job, rule, moment);
                if source.kind == Kind::Video {
                    self.store.begin(&counters.name.title, &rule.name, &series.name)?;
                }
                counters.all.push((Counter::new(rule.clone(), self.classes), series));
            }
            // A video's exits must be those that any other pass over it gives.
            if source.kind == Kind::Live {
                events = counters.finish(old, self.classes);
            }
            counters.rules = rules;
        }
        for (counter, series) in &mut counters.all {
            for passage in
                counter.update(moment.seconds, found.pixels.size(), &found.detections, tracker)
            {
                let names =
                    [&counters.name.title, &counter.rule().name, &self.classes[passage.class]];
                events.push(series.event(&passage, names, moment));
            }
        }
        Ok(events)
    }

    /// The counters of a source that has had a frame.
    pub fn counters(&self, source: &Source) -> impl Iterator<Item = &Counter> {
        self.open.get(&source.place).into_iter().flat_map(|it| &it.all).map(|(counter, _)| counter)
    }

    /// Ends a source, and waits until its events are stored. Whatever is in a zone leaves it, unless the
    /// source is a video that was cut short, which a later pass may go on with.
    pub fn end(&mut self, place: usize, is_whole: bool) -> Result<()> {
        let Some(mut counters) = self.open.remove(&place) else { return Ok(()) };
        if is_whole || counters.last.dropped.is_some() {
            let all = std::mem::take(&mut counters.all);
            self.store.add(counters.finish(all, self.classes), None)?;
        }
        self.store.flush()
    }

    /// Ends every source, and gives the counts of those in `sources`.
    pub fn finish(
        mut self,
        sources: &[&Source],
        cancel: &CancellationToken,
    ) -> Result<Vec<Counted>> {
        Vec::from_iter(self.open.keys().copied())
            .into_iter()
            .try_for_each(|place| self.end(place, false))?;
        let (sum, rules) = (self.store.close(cancel)?, self.file.rules());
        let mut all = Vec::new();
        for name in sources.iter().map(|source| SourceName::of(source)) {
            for rule in rules.iter().filter(|rule| name.has(rule)) {
                let count = sum.tally.get(&name.title, &rule.name).cloned().unwrap_or_default();
                all.push(Counted { source: name.title.clone(), rule: rule.clone(), count });
            }
        }
        Ok(all)
    }
}

impl Counters {
    /// The exits of all that are in the zones of these counters.
    fn finish(&self, counters: Vec<(Counter, Series)>, classes: &[String]) -> Vec<Event> {
        let mut events = Vec::new();
        for (counter, mut series) in counters {
            let name = counter.rule().name.clone();
            for passage in counter.finish() {
                events.push(series.event(
                    &passage,
                    [&self.name.title, &name, &classes[passage.class]],
                    self.last,
                ));
            }
        }
        events
    }
}

impl Series {
    /// A video's series is named by all that decides its events, and a stream's at random.
    fn new(source: &Source, job: &str, rule: &Rule, first: Moment) -> Self {
        let content = match source.origin.path() {
            Some(_) if source.kind == Kind::Video => source.stamp(),
            _ => RandomState::new().hash_one(first.seconds.to_bits()),
        };
        let rule = Rule { source: Some(SourceName::of(source).title), ..rule.clone() };
        let all = trt_io::json::to_string(&(job, content, rule, first.frame));
        Self { name: digest(&[all.as_bytes()]), events: 0 }
    }

    /// The next event. `names` are those of its source, its rule and its class.
    fn event(&mut self, passage: &Passage, names: [&String; 3], moment: Moment) -> Event {
        self.events += 1;
        let [source, name, class] = names.map(String::clone);
        // Only a stream drops frames, and its seconds are Unix time.
        let time =
            moment.dropped.and(DateTime::from_timestamp_millis((moment.seconds * 1e3) as i64));
        Event {
            id: format!("{}-{}", self.name, self.events),
            event: passage.what,
            name,
            source,
            class,
            object: passage.object,
            r#box: passage.edges.map(|edge| rounded(edge, 2)),
            time: time
                .map(|it| it.with_timezone(&Local).to_rfc3339_opts(SecondsFormat::Millis, false)),
            seconds: time.is_none().then(|| rounded(moment.seconds, 3)),
            dwell: passage.dwell.map(|seconds| rounded(seconds, 3)),
            snapshot: None,
        }
    }
}
