//! Naming files, and saving pictures whole or not at all.
//!
//! These suit a job that writes many small files and is their only writer. None of them waits for
//! the disk. [`trt_io::replace`] does, and is safe with several writers.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Cursor, Write},
    ops::Deref,
    path::{Path, PathBuf},
};

use image::{ImageBuffer, ImageFormat, Rgb};
use libjpeg_turbo_rs::{PixelFormat, Subsampling};
use sha2::{Digest, Sha256};
use trt_io::Replacement;

/// A file name that is `stem` followed by `ending`. Unlike an extension, that replaces nothing.
///
/// ```
/// assert_eq!(trt_media::files::with_ending("a.1".as_ref(), ".txt"), "a.1.txt");
/// ```
pub fn with_ending(stem: &OsStr, ending: &str) -> OsString {
    OsString::from_iter([stem, ending.as_ref()])
}

/// A short hash for use in a file's name: the first 16 hexadecimal digits of the SHA-256 of the
/// parts, with a zero byte between each two.
pub fn digest(parts: &[&[u8]]) -> String {
    format!("{:016x}", digest_as_number(parts))
}

/// The number that a [`digest`] spells.
pub fn digest_as_number(parts: &[&[u8]]) -> u64 {
    let hash = Sha256::digest(parts.join(&0));
    u64::from_be_bytes(*hash.first_chunk().expect("it has 32 bytes"))
}

/// The hidden name that a file has while it is written.
///
/// It is always the same for one `path`, so a job that is run again overwrites what a killed one
/// left.
pub fn partial(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    path.with_file_name(format!(".{}.part", digest(&[name])))
}

/// Writes a file whole or not at all, by way of its [`partial`] name.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = Replacement::at(partial(path), path)?;
    file.write_all(bytes)?;
    file.commit_unsynced().map(drop)
}

/// Encodes a picture as a JPEG file of quality 95, with its colours at full resolution.
pub fn jpeg(picture: &ImageBuffer<Rgb<u8>, impl Deref<Target = [u8]>>) -> io::Result<Vec<u8>> {
    let (width, height) = (picture.width() as usize, picture.height() as usize);
    libjpeg_turbo_rs::compress(picture, width, height, PixelFormat::Rgb, 95, Subsampling::S444)
        .map_err(io::Error::other)
}

/// Saves a picture in the format of the path's extension, or as JPEG if that is not one that can be
/// written.
///
/// A picture that is too large for its format is saved as PNG, with `.png` added to its name.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let red = trt_media::pixels::picture((1, 1), vec![255, 0, 0].into());
/// trt_media::files::save_picture(&folder.path().join("red.png"), &red)?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn save_picture(
    path: &Path,
    picture: &ImageBuffer<Rgb<u8>, impl Deref<Target = [u8]>>,
) -> io::Result<()> {
    let encode = |path: &Path| match ImageFormat::from_path(path) {
        Ok(format) if format != ImageFormat::Jpeg && format.writing_enabled() => {
            let mut bytes = Cursor::new(Vec::new());
            picture.write_to(&mut bytes, format).map_err(io::Error::other)?;
            Ok(bytes.into_inner())
        }
        _ => jpeg(picture),
    };
    if let Ok(bytes) = encode(path) {
        return replace(path, &bytes);
    }
    // Not every format takes every size, but PNG does.
    let path = path.with_added_extension("png");
    replace(&path, &encode(&path)?)
}

#[cfg(test)]
mod tests {
    use image::RgbImage;
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn a_jpeg_of_any_size_keeps_the_colour_of_each_pixel() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..200 {
            let [width, height] = [(); 2].map(|()| rng.random_range(1..50));
            // Subsampled chroma would turn these stripes into one colour.
            let stripes = [[200, 60, 60], [60, 60, 200]].map(Rgb);
            let picture = RgbImage::from_fn(width, height, |x, _| stripes[x as usize % 2]);
            let back = image::load_from_memory(&jpeg(&picture).unwrap()).unwrap().into_rgb8();
            assert_eq!(back.dimensions(), (width, height));
            assert!(back.iter().zip(picture.iter()).all(|(a, b)| a.abs_diff(*b) < 16));
        }
    }

    #[test]
    fn a_picture_too_wide_for_jpeg_is_saved_as_png() {
        let folder = tempfile::tempdir().unwrap();
        save_picture(&folder.path().join("a.jpg"), &RgbImage::new(65_536, 1)).unwrap();
        assert_eq!(image::open(folder.path().join("a.jpg.png")).unwrap().width(), 65_536);
    }
}
