//! Reading the user's JSON objects, and writing JSON that is safe to print on a terminal.

mod object;

pub use object::{Id, Object, Unreadable, WithId};
use serde::Serialize;

/// Writes a value on one line, with every control character escaped and no newline at the end.
///
/// ```
/// assert_eq!(trt_io::json::to_string(&["a\u{9b}"]), r#"["a\u009b"]"#);
/// ```
///
/// # Panics
/// If JSON cannot hold the value, as when a map's keys are not text.
pub fn to_string(value: &impl Serialize) -> String {
    escape_controls(serde_json::to_string(value))
}

/// The same as [`to_string`], indented over many lines.
pub fn to_string_pretty(value: &impl Serialize) -> String {
    escape_controls(serde_json::to_string_pretty(value))
}

/// serde_json escapes only the C0 controls. DEL and the C1 controls can stand only within a string,
/// where an escape means the same.
fn escape_controls(json: serde_json::Result<String>) -> String {
    let json = json.expect("every key is text");
    // Every C1 control starts with the byte 0xc2. Most JSON has none, and needs no copy.
    if !json.as_bytes().contains(&0x7f) && !json.as_bytes().contains(&0xc2) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if ('\u{7f}'..='\u{9f}').contains(&c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_control_character_is_escaped_and_reads_back() {
        assert_eq!(to_string(&"\\\u{7f}\u{9b}\u{1b}é"), r#""\\\u007f\u009b\u001bé""#);
        let text: String = ('\0'..='\u{ff}').collect();
        let value = json!({ &text: [text] });
        for json in [to_string(&value), to_string_pretty(&value).replace('\n', "")] {
            assert!(!json.contains(char::is_control));
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
        }
    }
}
