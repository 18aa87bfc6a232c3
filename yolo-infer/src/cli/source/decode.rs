//! Decoding one picture.

use std::io::{BufRead, Cursor, Seek};

use image::{ColorType, DynamicImage, ImageDecoder, ImageError, ImageReader, Limits, RgbImage};

use crate::spare;

/// A larger picture is refused before memory is allocated for it.
pub const MAX_PIXELS: u64 = 250_000_000;

/// The upright picture, or why there is none.
pub fn from(mut file: impl BufRead + Seek) -> Result<RgbImage, String> {
    if !file.fill_buf().map_err(|error| error.to_string())?.starts_with(&[0xff, 0xd8]) {
        return decode(file);
    }
    let mut jpeg = Vec::new();
    file.read_to_end(&mut jpeg).map_err(|error| error.to_string())?;
    if reaches_its_end(&jpeg) {
        return decode(Cursor::new(jpeg));
    }
    // The decoder makes up what is missing. Some cameras leave out only the end marker, and then
    // the picture does not depend on what follows the data.
    let data = &jpeg[..jpeg.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
    let followed_by = |filler| decode(Cursor::new([data, &[filler; 256], &[0xff, 0xd9]].concat()));
    let image = followed_by(0)?;
    if followed_by(0xa5).is_ok_and(|other| other == image) {
        Ok(image)
    } else {
        Err("it is truncated".into())
    }
}

/// Whether a JPEG's markers lead to its end marker.
fn reaches_its_end(mut jpeg: &[u8]) -> bool {
    while let Some(at) = jpeg.iter().position(|byte| *byte == 0xff) {
        let skip = match jpeg[at + 1..] {
            [0xd9, ..] => return true,
            // A segment has a length, and may hold a thumbnail with markers of its own.
            [0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => 1,
        };
        jpeg = jpeg.get(at + skip..).unwrap_or_default();
    }
    false
}

fn decode(file: impl BufRead + Seek) -> Result<RgbImage, String> {
    let mut reader =
        ImageReader::new(file).with_guessed_format().map_err(|error| error.to_string())?;
    if reader.format().is_none_or(|format| !format.reading_enabled()) {
        return Err("it is not a JPEG, PNG, BMP, TIFF or WebP image".into());
    }
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * 8);
    reader.limits(limits);
    let damaged =
        |error: ImageError| format!("it cannot be decoded: {}", error.to_string().trim_end());
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!("it is {width}x{height}, and the limit is {MAX_PIXELS} pixels"));
    }
    let orientation = decoder.orientation().map_err(damaged)?;
    let buffer = spare::take(3 * width as usize * height as usize);
    let mut image = if decoder.color_type() == ColorType::Rgb8 {
        let mut picture = RgbImage::from_raw(width, height, buffer).expect("it has that size");
        decoder.read_image(&mut picture).map_err(damaged)?;
        picture.into()
    } else {
        drop(buffer);
        DynamicImage::from_decoder(decoder).map_err(damaged)?
    };
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::PICTURE;

    #[test]
    fn a_jpeg_may_lack_its_end_marker_but_not_its_data() {
        let read = |bytes: &[u8]| from(Cursor::new(bytes));
        let (whole, len) = (read(PICTURE).unwrap(), PICTURE.len());
        assert!(read(&PICTURE[..len - 2]).unwrap() == whole);
        assert!(read(&[PICTURE, b"\xff\xda a trailer"].concat()).unwrap() == whole);
        for kept in [len / 10, len / 2, len - 200] {
            let zeroed = [&PICTURE[..kept], &vec![0; len - kept]].concat();
            assert!(read(&PICTURE[..kept]).is_err() && read(&zeroed).is_err(), "{kept} bytes");
        }
    }
}
