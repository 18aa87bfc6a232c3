//! Reading the user's JSON one level at a time.
//!
//! Unlike `serde_json::Value`, this copies nothing that is not used, sees a key that is given twice,
//! and does not round a long number in an `id`.

use std::{fmt, iter};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The most members of an object.
const MEMBERS: usize = 20_000_000;

type Result<T, E = Unreadable> = std::result::Result<T, E>;

/// Why an object, or one of its values, cannot be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unreadable {
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub help: String,
}

impl Unreadable {
    /// An error with this cause and this remedy.
    pub fn new(cause: impl fmt::Display, help: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), help: help.to_string() }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\nhelp: {}", self.cause, self.help)
    }
}

impl std::error::Error for Unreadable {}

/// A record's `id`, to be repeated in its result.
///
/// It may be any JSON, and serialises exactly as it was written, except for white space.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct Id(Box<RawValue>);

impl Id {
    fn new(json: &RawValue) -> Self {
        let mut in_string = false;
        let mut is_escaped = false;
        let matters = |character: &char| {
            in_string ^= *character == '"' && !is_escaped;
            is_escaped = *character == '\\' && !is_escaped;
            in_string || !character.is_ascii_whitespace()
        };
        let compact = json.get().chars().filter(matters).collect();
        Self(RawValue::from_string(compact).expect("white space means nothing outside a string"))
    }
}

/// A result in JSON, after the `id` of its record if that has one.
#[derive(Debug, Serialize)]
pub struct WithId<'a, T> {
    /// The record's `id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<&'a Id>,
    /// An object, whose members follow it.
    #[serde(flatten)]
    pub result: T,
}

/// A JSON object whose values are parsed only when they are asked for.
///
/// Unlike `serde_json::Value`, it refuses a key that is given twice.
///
/// ```
/// let json = serde_json::from_str(r#"{"text": "A cat.", "size": 1, "size": 2}"#).unwrap();
/// let object = trt_io::json::Object::of(json)?;
/// assert_eq!(object.parse("text", "a string")?, Some("A cat."));
/// assert!(object.parse::<u32>("size", "a number").is_err());
/// # Ok::<(), trt_io::json::Unreadable>(())
/// ```
#[derive(Debug)]
pub struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Object<'a> {
    /// Splits `json` into its members, or fails if it is not an object.
    pub fn of(json: &'a RawValue) -> Result<Self> {
        let refuse =
            |_| Unreadable::new("it is not a JSON object", "give each record as an object");
        json.deserialize_map(Members).map_err(refuse)
    }

    /// Its keys, in the order in which they were written.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| &**key)
    }

    /// Whether it has this key, even with the value null.
    pub fn has(&self, key: &str) -> bool {
        self.keys().any(|found| found == key)
    }

    /// The value of `key`, as it was written.
    pub fn get(&self, key: &str) -> Result<Option<&'a RawValue>> {
        let mut values = self.0.iter().filter(|(found, _)| found == key).map(|(_, value)| *value);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(Unreadable::new(format_args!("{key:?} is given twice"), "give it once")),
        }
    }

    /// The value of `key`, or `None` if it is missing or null.
    ///
    /// `expected` describes a `T` for the error, as in "a string".
    pub fn parse<T: Deserialize<'a>>(&self, key: &str, expected: &str) -> Result<Option<T>> {
        let Some(json) = self.get(key)? else { return Ok(None) };
        Option::deserialize(json).map_err(|error| {
            // The JSON is well formed, so only a string's escapes can be at fault in this way.
            let cause = if error.is_data() {
                format!("{key:?} is not {expected}")
            } else {
                format!("{key:?} cannot be read: {error}")
            };
            Unreadable::new(cause, format_args!("give {expected}"))
        })
    }

    /// Its `id`, if it has one.
    pub fn id(&self) -> Result<Option<Id>> {
        Ok(self.get("id")?.map(Id::new))
    }
}

/// Collects an object's members without parsing their values.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Object<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    /// It stops at the limit, and serde_json then reports the unread members as an error.
    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Object<'a>, A::Error> {
        let members = iter::from_fn(|| map.next_entry().transpose()).take(MEMBERS);
        members.collect::<Result<_, _>>().map(Object)
    }
}
