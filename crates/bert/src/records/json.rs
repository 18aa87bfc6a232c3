//! Reading a JSON list without parsing its items.

use std::{fmt, iter};

use serde::{
    Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{
    Result,
    files::limits::{RECORDS, check_records},
};

/// The items of a list, or `None` if this is no list.
pub fn list(json: &RawValue) -> Result<Option<Vec<&RawValue>>> {
    let mut count = 0;
    let items = json.deserialize_seq(Items(&mut count)).ok();
    check_records(count).map(|()| items)
}

/// Collects a list's items without parsing them, and counts them. It stops at one beyond the limit.
struct Items<'c>(&'c mut usize);

impl<'a> Visitor<'a> for Items<'_> {
    type Value = Vec<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let items = iter::from_fn(|| list.next_element().transpose()).take(RECORDS + 1);
        items.inspect(|_| *self.0 += 1).collect()
    }
}
