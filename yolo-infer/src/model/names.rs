//! Class names: COCO's, those in a model's metadata, and the check that they fit the model.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::Peekable,
    str::Chars,
};

use crate::{Error, Result};

/// The 80 classes of COCO, in the order in which YOLO models number them.
#[rustfmt::skip]
pub const COCO_NAMES: [&str; 80] = [
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat",
    "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack",
    "umbrella", "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball",
    "kite", "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket",
    "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair",
    "couch", "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote",
    "keyboard", "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator", "book",
    "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
];

/// How many names a model gets if nothing tells its number of classes.
const UNCOUNTED: usize = 1000;

/// The names in a model's metadata.
pub(super) fn of_model(metadata: &BTreeMap<String, String>) -> Result<Option<Vec<String>>> {
    let read = |text: &String| {
        let problem =
            format!("its own are not a list, or a map from 0, 1, 2 and so on: {text:.60}");
        parse(text).ok_or(Error::Names { problem })
    };
    metadata.get("names").map(read).transpose()
}

/// Whether `given` are mostly the model's `own` names, but in another order or number.
pub(super) fn are_renumbered(own: &[String], given: &[String]) -> bool {
    let plain = |name: &String| name.trim().to_lowercase().replace(['_', '-'], " ");
    let [own, given] = [own, given].map(|names| Vec::from_iter(names.iter().map(plain)));
    let known = BTreeSet::from_iter(&own);
    let shared = || given.iter().enumerate().filter(|(_, name)| known.contains(name));
    let is_moved = shared().any(|(class, name)| own.get(class) != Some(name));
    2 * shared().count() > given.len() && (is_moved || own.len() != given.len())
}

/// A name for each class. With none given, 80 classes get COCO's, as in `detect.py`, and others
/// `class0`, `class1` and so on.
pub(super) fn fit(given: Option<Vec<String>>, classes: Option<usize>) -> Result<Vec<String>> {
    match (given, classes) {
        (Some(names), Some(classes)) if names.len() != classes => {
            let problem = format!("there are {}, but it has {classes} classes", names.len());
            Err(Error::Names { problem })
        }
        (Some(names), _) => Ok(names),
        (None, Some(80)) => Ok(COCO_NAMES.map(String::from).into()),
        (None, _) => Ok(numbered(classes.unwrap_or(UNCOUNTED))),
    }
}

pub(super) fn numbered(classes: usize) -> Vec<String> {
    (0..classes).map(|n| format!("class{n}")).collect()
}

/// Reads a list or a map as Python prints it (ONNX metadata) or as JSON (an `.engine`'s prefix).
fn parse(text: &str) -> Option<Vec<String>> {
    let text = text.trim();
    let is_map = text.starts_with('{');
    let inside = if is_map {
        text[1..].strip_suffix('}')
    } else {
        text.strip_prefix('[')?.strip_suffix(']')
    };
    let mut chars = inside?.trim().chars().peekable();
    let mut names = BTreeMap::new();
    while chars.peek().is_some() {
        let index = if is_map { scalar(&mut chars, ':')?.parse().ok()? } else { names.len() };
        if names.insert(index, scalar(&mut chars, ',')?).is_some() {
            return None;
        }
    }
    names.keys().copied().eq(0..names.len()).then(|| names.into_values().collect())
}

/// Reads a quoted or bare value, and the `end` after it. A name such as 7 or `no` is bare, because the
/// dataset's YAML made it a number or a boolean.
fn scalar(chars: &mut Peekable<Chars>, end: char) -> Option<String> {
    while chars.next_if(|c| c.is_whitespace()).is_some() {}
    let Some(quote) = chars.next_if(|c| matches!(c, '\'' | '"')) else {
        return Some(chars.take_while(|c| *c != end).collect::<String>().trim().into());
    };
    let mut units = Vec::new();
    loop {
        let next = match chars.next()? {
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'x' => char::from_u32(hex(chars, 2)?)?,
                'U' => char::from_u32(hex(chars, 8)?)?,
                // These are UTF-16 units, and JSON spells some characters as a pair of them.
                'u' => {
                    units.push(hex(chars, 4)? as u16);
                    continue;
                }
                other => other,
            },
            c if c == quote => break,
            c => c,
        };
        units.extend_from_slice(next.encode_utf16(&mut [0; 2]));
    }
    chars
        .take_while(|c| *c != end)
        .all(char::is_whitespace)
        .then(|| String::from_utf16_lossy(&units))
}

/// Reads a number of exactly this many hexadecimal digits.
fn hex(chars: &mut Peekable<Chars>, digits: usize) -> Option<u32> {
    (0..digits).try_fold(0, |value, _| Some(value << 4 | chars.next()?.to_digit(16)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_python_and_json_write() {
        for text in [
            r#"{0: 'hot dog', 1: "o'neil, jr", 2: '猫\U0001f600', 3: 7}"#,
            r#"['hot\x20dog', 'o\'neil, jr', '猫😀', '7',]"#,
            r#"{"3":"7","0":"hot dog","1":"o'neil, jr","2":"\u732b\ud83d\ude00"}"#,
        ] {
            assert_eq!(parse(text).unwrap(), ["hot dog", "o'neil, jr", "猫😀", "7"], "{text}");
        }
        for text in ["", "{", "{1: 'a'}", "{0: 'a', 0: 'b'}", "['a' 'b']", "['a]", "{a: 'b'}"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn the_count_must_match_the_model() {
        let names = BTreeMap::from([("names".into(), "['a', 'b']".into())]);
        let own = |classes| fit(of_model(&names)?, Some(classes));
        assert_eq!(own(2).unwrap(), ["a", "b"]);
        assert!(own(3).unwrap_err().to_string().contains("there are 2, but it has 3"));
        assert_eq!(fit(None, Some(80)).unwrap()[79], "toothbrush");
        assert_eq!(fit(None, Some(2)).unwrap(), ["class0", "class1"]);
    }
}
