//! The attributes of a plugin's node.

use std::collections::BTreeMap;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use trt_sys::plugin::{Field, FieldKind};

use super::PluginResult;

/// The attributes of a node, as far as [`Plugin::ATTRIBUTES`](super::Plugin::ATTRIBUTES) names them.
///
/// Asking for one that the node lacks, or has with another type, is an error that names it.
/// TensorRT's parser keeps only the low 32 bits of an integer, and gives a tensor of `f32` or `i32` as
/// a flat list.
#[derive(Debug, Clone)]
pub struct Attributes {
    pub(super) declared: &'static [&'static str],
    pub(super) values: BTreeMap<String, Value>,
}

/// An attribute's value, as a plan keeps it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Value {
    Ints(Vec<i64>),
    /// As bits, since JSON has no infinity.
    Floats(Vec<u32>),
    Text(String),
    Other,
}

impl Attributes {
    pub(super) fn read(declared: &'static [&'static str], fields: &[Field]) -> Self {
        let values = fields.iter().map(|field| (field.name.clone(), Value::of(field))).collect();
        Self { declared, values }
    }

    /// Whether the node has this attribute.
    ///
    /// # Panics
    /// If the plugin does not list the name, since the answer would then always be no. The same holds
    /// for the other methods.
    pub fn has(&self, name: &str) -> bool {
        assert!(self.declared.contains(&name), "{name:?} is not in the plugin's ATTRIBUTES");
        self.values.contains_key(name)
    }

    /// An integer.
    pub fn int(&self, name: &str) -> PluginResult<i64> {
        only(name, self.ints(name)?)
    }

    /// A list of integers.
    pub fn ints(&self, name: &str) -> PluginResult<Vec<i64>> {
        match self.value(name)? {
            Value::Ints(ints) => Ok(ints.clone()),
            other => Err(other.is_not(name, "integers")),
        }
    }

    /// A float.
    pub fn float(&self, name: &str) -> PluginResult<f32> {
        only(name, self.floats(name)?)
    }

    /// A list of floats.
    pub fn floats(&self, name: &str) -> PluginResult<Vec<f32>> {
        match self.value(name)? {
            Value::Floats(bits) => Ok(bits.iter().copied().map(f32::from_bits).collect()),
            other => Err(other.is_not(name, "floats")),
        }
    }

    /// A string.
    pub fn text(&self, name: &str) -> PluginResult<&str> {
        match self.value(name)? {
            Value::Text(text) => Ok(text),
            other => Err(other.is_not(name, "text")),
        }
    }

    fn value(&self, name: &str) -> PluginResult<&Value> {
        let value = self.has(name).then(|| &self.values[name]);
        Ok(value.ok_or_else(|| format!("the node has no attribute {name:?}"))?)
    }
}

fn only<T: Copy>(name: &str, values: Vec<T>) -> PluginResult<T> {
    match values[..] {
        [value] => Ok(value),
        _ => Err(format!("attribute {name:?} has {} values, not one", values.len()).into()),
    }
}

fn numbers<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

impl Value {
    fn of(field: &Field) -> Self {
        let bytes = field.bytes;
        match field.kind {
            FieldKind::F32 => Self::Floats(numbers(bytes).collect()),
            FieldKind::I64 => Self::Ints(numbers(bytes).collect()),
            FieldKind::I32 => Self::Ints(numbers::<i32>(bytes).map(i64::from).collect()),
            // From 8.5 on the parser ends a string with a zero, so one inside it reveals a list.
            FieldKind::Text => str::from_utf8(bytes.strip_suffix(b"\0").unwrap_or(bytes))
                .ok()
                .filter(|text| !text.contains('\0'))
                .map_or(Self::Other, |text| Self::Text(text.into())),
            _ => Self::Other,
        }
    }

    fn is_not(&self, name: &str, wanted: &str) -> Box<dyn std::error::Error + Send + Sync> {
        let held = match self {
            Self::Ints(_) => "integers",
            Self::Floats(_) => "floats",
            Self::Text(_) => "text",
            Self::Other => "a kind of value that a plugin cannot read",
        };
        format!("attribute {name:?} holds {held}, not {wanted}").into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(kind: FieldKind, bytes: &[u8]) -> Attributes {
        Attributes::read(&["a", "b"], &[Field { name: "a".into(), kind, bytes }])
    }

    #[test]
    fn text_is_the_same_with_and_without_its_zero() {
        for bytes in [&b"caf\xc3\xa9"[..], b"caf\xc3\xa9\0"] {
            assert_eq!(one(FieldKind::Text, bytes).text("a").unwrap(), "café");
        }
        assert_eq!(one(FieldKind::Text, b"").text("a").unwrap(), "");
        assert!(one(FieldKind::Text, b"two\0strings\0").text("a").is_err());
        assert!(one(FieldKind::Text, b"caf\xe9").text("a").is_err());
    }

    #[test]
    fn numbers_need_no_alignment() {
        let bytes = [&[0][..], &(-2_i32).to_ne_bytes(), &7_i32.to_ne_bytes()].concat();
        assert_eq!(one(FieldKind::I32, &bytes[1..]).ints("a").unwrap(), [-2, 7]);
        assert_eq!(one(FieldKind::I64, &(1_i64 << 40).to_ne_bytes()).int("a").unwrap(), 1 << 40);
        assert_eq!(one(FieldKind::F32, &0.5_f32.to_ne_bytes()).float("a").unwrap(), 0.5);
    }

    #[test]
    fn a_refusal_names_the_attribute() {
        let attributes = one(FieldKind::I32, &[0; 8]);
        let why = |error: Box<dyn std::error::Error + Send + Sync>| error.to_string();
        assert_eq!(why(attributes.int("a").unwrap_err()), r#"attribute "a" has 2 values, not one"#);
        assert_eq!(
            why(attributes.float("a").unwrap_err()),
            r#"attribute "a" holds integers, not floats"#
        );
        assert_eq!(why(attributes.int("b").unwrap_err()), r#"the node has no attribute "b""#);
    }

    #[test]
    #[should_panic = "not in the plugin's ATTRIBUTES"]
    fn an_unlisted_name_is_not_taken_for_an_absent_one() {
        one(FieldKind::Other, &[]).has("c");
    }
}
