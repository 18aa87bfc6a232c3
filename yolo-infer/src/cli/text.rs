//! Text files as people save them, and file names as text.

use std::{borrow::Cow, ffi::OsStr, fmt::Write, fs, io, path::Path};

use encoding_rs::{Encoding, UTF_8};

/// A file in UTF-8, or in what its byte-order mark says.
pub fn read(path: &Path) -> io::Result<String> {
    match UTF_8.decode(&fs::read(path)?) {
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
        _ => Err(io::Error::other("it is not UTF-8 text")),
    }
}

/// The lines of a list that are not blank or comments. They stay bytes, as file names are.
pub fn entries(list: &[u8]) -> Vec<Vec<u8>> {
    let decoded = Encoding::for_bom(list).map(|_| UTF_8.decode(list).0);
    let list = decoded.as_deref().map_or(list, str::as_bytes);
    let lines = list.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    lines
        .filter(|line| !matches!(line, [] | [b'#'] | [b'#', b' ' | b'#', ..]))
        .map(Vec::from)
        .collect()
}

/// A name, with `\xe9` for a byte that is not UTF-8, so that two names stay two.
pub fn of_name(name: &OsStr) -> Cow<'_, str> {
    name.to_str().map(Cow::from).unwrap_or_else(|| {
        let mut text = String::new();
        for chunk in name.as_encoded_bytes().utf8_chunks() {
            text += chunk.valid();
            chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
        }
        text.into()
    })
}

/// As in "1 image" and "2 images".
pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
