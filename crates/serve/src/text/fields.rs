//! Reading the body of a request. Each of its fields is obeyed, or else the request is refused.

use serde::Deserialize;
use trt_io::json::Object;

use super::{Failure, Input, Limits, Truncation, failure::invalid};

pub const FLAG: &str = "true or false";
pub const STRING: &str = "a string";
pub const STRINGS: &str = "a list of strings";
pub const COUNT: &str = "a whole number above zero";

/// One item, or a list of them.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Batch<T> {
    Many(Vec<T>),
    One(T),
}

impl<T> Batch<T> {
    pub fn into_list(self) -> Vec<T> {
        match self {
            Self::Many(items) => items,
            Self::One(item) => vec![item],
        }
    }
}

/// The body, if it is a JSON object.
pub fn object(body: &[u8]) -> Result<Object<'_>, Failure> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let refuse = |cause| Failure::Malformed(format!("the request {cause}\nhelp: send one object"));
    let json = serde_json::from_slice(body).map_err(|why| refuse(format!("is not JSON: {why}")))?;
    Object::of(json).map_err(|_| refuse("is not a JSON object".into()))
}

/// Refuses an object that has any other field than these.
pub fn only(object: &Object, fields: &[&str]) -> Result<(), Failure> {
    match object.keys().find(|key| !fields.contains(key)) {
        None => Ok(()),
        Some(unknown) => Err(invalid(
            format_args!("the request has a field {unknown:?}, which means nothing here"),
            format_args!("correct it or leave it out; the fields are [{}]", fields.join(", ")),
        )),
    }
}

/// The value of a field that must be there. `expected` describes it, as in "a string".
pub fn required<'a, T: Deserialize<'a>>(
    object: &Object<'a>,
    key: &str,
    expected: &str,
) -> Result<T, Failure> {
    object.parse(key, expected)?.ok_or_else(|| {
        invalid(format_args!("{key:?} is missing"), format_args!("give it as {expected}"))
    })
}

/// The object in a field, which may have only these `fields`. A missing one counts as empty.
pub fn nested<'a>(object: &Object<'a>, key: &str, fields: &[&str]) -> Result<Object<'a>, Failure> {
    let Some(json) = object.parse(key, "an object")? else { return self::object(b"{}") };
    let help = format!("give one with the fields [{}]", fields.join(", "));
    let nested =
        Object::of(json).map_err(|_| invalid(format!("{key:?} is not an object"), help))?;
    only(&nested, fields).map(|()| nested)
}

/// The texts or tokens to embed.
pub fn inputs(object: &Object, key: &str) -> Result<Vec<Input>, Failure> {
    let expected = "a string, a list of token ids, or a list of either";
    required(object, key, expected).map(Batch::into_list)
}

/// What `truncate` and `truncation_direction` ask for.
pub fn truncation(object: &Object, limits: &Limits) -> Result<Truncation, Failure> {
    let direction = object.parse("truncation_direction", "\"left\" or \"right\"")?;
    Ok(match object.parse("truncate", FLAG)?.unwrap_or(limits.auto_truncate) {
        true => direction.unwrap_or(Truncation::Usual),
        false => Truncation::Refuse,
    })
}

/// Refuses a request with no text, or with too many.
pub fn count(texts: usize, limits: &Limits) -> Result<usize, Failure> {
    match texts {
        0 => Err(Failure::Empty),
        _ if texts <= limits.texts => Ok(texts),
        _ => Err(Failure::TooMany(format!(
            "the request has {texts} texts\nhelp: send at most {} at once",
            limits.texts
        ))),
    }
}
