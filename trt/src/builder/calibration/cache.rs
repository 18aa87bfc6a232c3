//! TensorRT's file of INT8 scales.

use std::{collections::BTreeMap, fmt, io, path::Path};

use crate::{Error, Onnx, Release, Result, files};

/// The scale of each tensor of a model in INT8, as a calibration found them.
///
/// Its file is TensorRT's calibration cache, which `trtexec --calib`, DeepStream and TAO read and
/// write. It does not depend on the GPU, so a workstation can calibrate for a Jetson.
///
/// ```
/// let cache = trt::CalibrationCache::parse("TRT-8601-EntropyCalibration2\nimages: 3c010204\n")?;
/// assert_eq!(cache.scales()["images"], 1.0 / 127.0);
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct CalibrationCache {
    /// The first line, which names the release and the calibrator that wrote it.
    header: String,
    scales: BTreeMap<String, f32>,
}

impl CalibrationCache {
    /// Reads a file of at most 64 MB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.display().to_string();
        match trt_io::read_text(path, 64) {
            Ok(text) => Self::parse_named(&text, &name),
            // It was read, and is too large or is not text.
            Err(error) if error.kind() == io::ErrorKind::Other => {
                Err(Error::CalibrationCache { name, problem: error.to_string() })
            }
            Err(error) => Err(Error::io("read", path)(error)),
        }
    }

    /// Reads the text of such a file.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_named(text, "the text")
    }

    /// One scale for every tensor of a model. That is enough to time it in INT8, but its results
    /// then mean nothing.
    pub fn uniform(model: &Onnx, scale: f32) -> Self {
        let inputs = model.inputs().iter().map(|input| input.name.clone());
        let names = inputs.chain(model.graph().node_names()).filter(|name| !name.is_empty());
        Self::new(names.map(|name| (name, scale)).collect())
    }

    /// Each tensor's scale, which is its largest useful magnitude divided by 127. TensorRT gives
    /// infinity to a tensor such as an attention mask.
    pub fn scales(&self) -> &BTreeMap<String, f32> {
        &self.scales
    }

    /// Writes the file. If this fails, `path` keeps what it held.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if let Some(name) = self.scales.keys().find(|name| name.contains(['\n', '\r'])) {
            let what = format!("the tensor name {name:?} in a calibration cache");
            return Err(Error::unsupported(what, "rename the tensor"));
        }
        files::commit(files::stage(path, &[self.to_string().as_bytes()])?, path).map(drop)
    }

    /// TensorRT takes a cache only if the header names the program's own calibrator, and trtexec's
    /// is the second entropy calibrator.
    pub(super) fn new(scales: BTreeMap<String, f32>) -> Self {
        let version = crate::release().map_or(0, Release::number);
        Self { header: format!("TRT-{version}-EntropyCalibration2"), scales }
    }

    fn parse_named(text: &str, name: &str) -> Result<Self> {
        let refuse = |problem| Error::CalibrationCache { name: name.into(), problem };
        let lines = (1..).zip(text.lines().map(str::trim_end));
        let mut lines = lines.filter(|(_, line)| !line.is_empty());
        let Some((_, header)) = lines.next().filter(|(_, line)| line.starts_with("TRT-")) else {
            return Err(refuse("it does not start as in TRT-8601-EntropyCalibration2".into()));
        };
        let mut scales = BTreeMap::new();
        for (number, line) in lines {
            let (tensor, bits) = line.rsplit_once(": ").unwrap_or_default();
            let scale = u32::from_str_radix(bits, 16).ok().map(f32::from_bits);
            // A file that was cut inside a number would otherwise give a tiny scale.
            let is_whole = |scale: &f32| *scale == 0.0 || bits.len() == 8;
            let Some(scale) = scale.filter(is_whole).filter(|it| *it >= 0.0) else {
                let problem =
                    format!("line {number} is not a name and a scale, as in `x: 3c010204`");
                return Err(refuse(problem));
            };
            if scales.insert(tensor.to_owned(), scale).is_some_and(|other| other != scale) {
                return Err(refuse(format!("line {number} gives {tensor:?} a second scale")));
            }
        }
        if scales.is_empty() {
            return Err(refuse("it has no scales".into()));
        }
        Ok(Self { header: header.into(), scales })
    }
}

/// The text of its file.
impl fmt::Display for CalibrationCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.header)?;
        self.scales
            .iter()
            .try_for_each(|(name, scale)| writeln!(f, "{name}: {:08x}", scale.to_bits()))
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const TEXT: &str = "TRT-8503-EntropyCalibration2\n(Unnamed Layer* 3) [Shuffle]_output: 3d000000\n\
                        a: b: 00000000\nonnx::Conv_7: 3f800000\n";

    #[test]
    fn a_file_as_people_save_it_gives_the_same_scales() {
        let clean = CalibrationCache::parse(TEXT).unwrap();
        assert_eq!(Vec::from_iter(clean.scales().values().copied()), [0.03125, 0.0, 1.0]);
        assert_eq!(clean.to_string(), TEXT);
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let wide = format!("\u{feff}{TEXT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = ["\r\n", "\r", " \t\n\n"].map(|end| TEXT.replace('\n', end));
        let others = [format!("\u{feff}{TEXT}"), TEXT.trim().into(), TEXT.replace("00000000", "0")];
        for bytes in texts.into_iter().chain(others).map(String::into_bytes).chain([wide]) {
            std::fs::write(&path, bytes).unwrap();
            assert_eq!(CalibrationCache::read(&path).unwrap(), clean);
        }
    }

    #[test]
    fn a_wrong_line_is_named() {
        for line in ["x", "x: 3c01", "x: 0.5", "x: 7fc00000", "x: bf800000", "a: b: 3f800000"] {
            let error = CalibrationCache::parse(&format!("{TEXT}{line}")).unwrap_err();
            assert!(error.to_string().contains("line 5"), "{error}");
        }
        assert!(CalibrationCache::parse(&format!("{TEXT}mask: 7f800000")).is_ok());
        assert!(["", "{}", "TRT-8503-x\n"].iter().all(|it| CalibrationCache::parse(it).is_err()));
    }

    #[test]
    fn damaged_text_is_refused_or_reads_back_the_same() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..5000 {
            let mut bytes = TEXT.as_bytes()[..rng.random_range(1..=TEXT.len())].to_vec();
            let at = rng.random_range(0..bytes.len());
            bytes[at] = rng.random();
            if let Ok(cache) = CalibrationCache::parse(&String::from_utf8_lossy(&bytes)) {
                assert_eq!(CalibrationCache::parse(&cache.to_string()).unwrap(), cache);
            }
        }
    }
}
