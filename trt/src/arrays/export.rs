//! Arrays in the forms that trtexec writes: JSON, text, and files of bare values.
//!
//! ```
//! use trt::{DataType, arrays::{Array, export}};
//!
//! let mask = Array { name: "mask".into(), data_type: DataType::U8, shape: vec![1, 2], bytes: vec![1, 0] };
//! assert_eq!(export::text(&mask, " ")?, "1 0");
//! assert_eq!(export::raw_name(&mask, "input"), "mask.input.1.2.uint8.raw");
//! # Ok::<(), trt::Error>(())
//! ```

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{Array, decode};
use crate::{
    DataType, Error, Result,
    destination::{self, Kind},
    tensor::Shape,
};

/// How [`destination`] recognises what [`json`] gave.
pub const OUTPUTS: Kind = Kind { name: "an export of outputs", start: b"[\n  { \"name\"" };

/// trtexec's name for each type that it has one for.
pub const TYPE_NAMES: [(&str, DataType); 11] = [
    ("fp32", DataType::F32),
    ("fp16", DataType::F16),
    ("bf16", DataType::Bf16),
    ("fp8", DataType::F8),
    ("fp4", DataType::F4),
    ("int64", DataType::I64),
    ("int32", DataType::I32),
    ("int8", DataType::I8),
    ("int4", DataType::I4),
    ("uint8", DataType::U8),
    ("bool", DataType::Bool),
];

/// trtexec's name for a type, or trt's if it has none.
pub fn type_name(data_type: DataType) -> String {
    let known = TYPE_NAMES.iter().find(|(_, named)| *named == data_type);
    known.map_or(data_type.to_string(), |(name, _)| (*name).into())
}

/// A shape as in `1x3x640x640`, or `scalar`.
pub fn shape(extents: &[usize]) -> String {
    Shape(extents).to_string()
}

fn joined(extents: &[usize], separator: &str) -> String {
    Vec::from_iter(extents.iter().map(usize::to_string)).join(separator)
}

/// An array's values with `separator` between them, each with all of its digits.
///
/// Those that are not finite are `NaN`, `Infinity` and `-Infinity`, as Python's JSON has them.
pub fn text(array: &Array, separator: &str) -> Result<String> {
    let show = |value: f64| match array.data_type {
        _ if value.is_infinite() => value.to_string().replace("inf", "Infinity"),
        DataType::F32 | DataType::F16 | DataType::Bf16 => (value as f32).to_string(),
        _ => value.to_string(),
    };
    let values = match (array.data_type, array.values()) {
        // An f64 does not hold every i64.
        (DataType::I64, _) => decode(&array.bytes, |bytes| i64::from_le_bytes(bytes).to_string()),
        (_, Some(values)) => values.into_iter().map(show).collect(),
        (_, None) => {
            let help = "end the model with a Cast, or use --dumpRawBindingsToFile";
            return Err(Error::unsupported(format!("printing {array}"), help));
        }
    };
    Ok(values.join(separator))
}

/// Arrays in the form of trtexec's `--exportOutput`.
pub fn json(arrays: &[Array]) -> Result<String> {
    let object = |array: &Array| {
        Ok(format!(
            "{{ \"name\" : {}\n  , \"dimensions\" : \"{}\"\n  , \"values\" : [ {} ]\n  }}\n",
            trt_io::json::to_string(&array.name),
            joined(&array.shape, "x"),
            text(array, ", ")?,
        ))
    };
    Ok(format!("[\n  {}]\n", arrays.iter().map(object).collect::<Result<Vec<_>>>()?.join(", ")))
}

/// The name that trtexec gives the file of an array's bytes. `role` is `input` or `output`.
///
/// The array's name comes from a model, so it is made plain and short, and cannot lead out of a folder.
pub fn raw_name(array: &Array, role: &str) -> String {
    let data_type = type_name(array.data_type);
    let whole = format!("{}.{role}.{}.{data_type}.raw", array.name, joined(&array.shape, "."));
    let plain = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"._-,".contains(&byte) { byte as char } else { '_' }
    };
    let mut name: String = whole.bytes().map(plain).collect();
    if name.len() > 150 {
        name.replace_range(73..name.len() - 73, "...");
    }
    name
}

/// Writes each array's bytes to its file, or none if any is refused.
///
/// Such a file has no mark of its kind. So one is replaced only if it is empty or has exactly the
/// array's size, and is not among those in `read`.
pub fn write_raw(files: &[(PathBuf, &Array)], read: &[&Path]) -> Result<()> {
    const RAW: Kind = Kind { name: "a file of bare values", start: b"" };
    for (index, (path, array)) in files.iter().enumerate() {
        let refuse =
            |why| Err(Error::io("write", path)(io::Error::new(ErrorKind::AlreadyExists, why)));
        destination::check(path, RAW, read)?;
        if files[..index].iter().any(|(other, _)| other == path) {
            return refuse("two tensors' names both give this name".into());
        }
        if fs::metadata(path).is_ok_and(|file| ![0, array.bytes.len() as u64].contains(&file.len()))
        {
            return refuse(format!("it exists, and is not the values of {array}"));
        }
    }
    destination::write(RAW, files.iter().map(|(path, array)| (&**path, array.bytes.clone())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn array(name: &str, data_type: DataType, bytes: &[u8]) -> Array {
        Array { name: name.into(), data_type, shape: vec![], bytes: bytes.into() }
    }

    #[test]
    fn values_keep_every_digit() {
        let floats =
            [0.1, 16_777_216.0, f32::NAN, f32::NEG_INFINITY].map(f32::to_le_bytes).concat();
        let shown = text(&array("y", DataType::F32, &floats), " ").unwrap();
        assert_eq!(shown, "0.1 16777216 NaN -Infinity");
        let wide = array("y", DataType::I64, &i64::MAX.to_le_bytes());
        assert_eq!(text(&wide, " ").unwrap(), i64::MAX.to_string());
        assert!(text(&array("y", DataType::F8, &[0]), " ").is_err());
    }

    #[test]
    fn a_files_name_is_plain_and_short() {
        let name = |tensor: &str| raw_name(&array(tensor, DataType::F16, &[]), "output");
        assert_eq!(name("../é:0"), "..____0.output..fp16.raw");
        let long = name(&"é".repeat(400));
        assert!(long.len() == 149 && long.ends_with(".output..fp16.raw"));
    }
}
