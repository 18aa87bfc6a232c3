//! Decoding one picture on the CPU.

use std::{
    io::{BufRead, Cursor, Seek, SeekFrom},
    panic::{AssertUnwindSafe, catch_unwind},
};

use image::{
    ColorType, DynamicImage, ImageDecoder, ImageError, ImageReader, Limits, RgbImage,
    metadata::Orientation,
};
use zune_jpeg::{
    JpegDecoder,
    errors::DecodeErrors,
    zune_core::{bytestream::ZCursor, options::DecoderOptions},
};

use super::{MAX_BYTES, heif, pages, sniff};
use crate::{
    ReadError::{self, Damaged, Decoder, OverLimit, Unsupported},
    jpeg::{Jpeg, is_motion_jpeg, rare_feature, reaches_its_end},
    memory::FrameMemory,
    pixels::{self, MAX_PIXELS, Picture, Pixels, checked},
};

/// Decodes a file of any format, and turns it upright. With `gpu_decodes`, a JPEG file that the
/// GPU can decode is only read.
pub fn from(
    mut file: impl BufRead + Seek,
    memory: &FrameMemory,
    gpu_decodes: bool,
) -> Result<Pixels, ReadError> {
    let head = file.fill_buf()?;
    let is_heif = sniff::is_heif(head);
    match head {
        [] => return Err(Damaged("it is empty".into())),
        [0xff, 0xd8, ..] => {}
        _ if is_heif => {}
        _ => {
            pages::check(&mut file)?;
            return decode(file, memory).map(Pixels::Picture);
        }
    }
    if file.seek(SeekFrom::End(0)).is_ok_and(|len| len > MAX_BYTES) {
        return Err(OverLimit("it is over the limit of 1 GiB".into()));
    }
    let bytes = memory.read(file)?;
    if is_heif {
        return heif::decode(&bytes, memory).map(Pixels::Picture);
    }
    if is_motion_jpeg(&bytes) {
        return Err(Unsupported(
            "it is a video in Motion JPEG; give it as a file named .mjpeg".into(),
        ));
    }
    let plain = if gpu_decodes { Jpeg::new(bytes) } else { Err(bytes) };
    plain.map(Pixels::Jpeg).or_else(|bytes| jpeg(&bytes, memory).map(Pixels::Picture))
}

/// Runs a decoder, and turns its panic into an error, so that one bad file fails only itself.
pub fn guarded<T>(decode: impl FnOnce() -> Result<T, ReadError>) -> Result<T, ReadError> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(Decoder("its decoder failed on it".into())))
}

/// Decodes a JPEG file. One that is damaged within is refused, since the rest of its picture would
/// be shifted or grey.
pub fn jpeg(jpeg: &[u8], memory: &FrameMemory) -> Result<Picture, ReadError> {
    if reaches_its_end(jpeg) {
        return strictly(jpeg, memory);
    }
    // The file is truncated, or else lacks only its end marker, as those of some cameras do. The
    // decoder makes up what is missing, so the file is decoded with two different fillers after it.
    // If the pictures are the same, nothing was missing.
    let data = &jpeg[..jpeg.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
    let followed_by =
        |filler| decode(Cursor::new([data, &[filler; 256], &[0xff, 0xd9]].concat()), memory);
    let image = followed_by(0).ok();
    let image = image.filter(|image| followed_by(0xa5).is_ok_and(|other| *other == **image));
    image.ok_or_else(|| Damaged("it is truncated".into()))
}

/// Decodes a JPEG file with zune-jpeg's strict mode. The `image` crate uses the same decoder, but
/// lets it pass over damage in silence.
fn strictly(jpeg: &[u8], memory: &FrameMemory) -> Result<Picture, ReadError> {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let damaged = |error: DecodeErrors| match rare_feature(jpeg) {
        Some(what) => Unsupported(format!(
            "it is a JPEG file with {what}; convert it, as with `djpeg -bmp -outfile out.bmp FILE`"
        )),
        None => Damaged(format!("it is damaged: {}", error.to_string().trim_end())),
    };
    // Many cameras leave stray bytes between the headers, which do no harm.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(jpeg), options.set_strict_mode(false));
    decoder.decode_headers().map_err(damaged)?;
    decoder.set_options(decoder.options().set_strict_mode(true));
    let (width, height) = decoder.dimensions().ok_or_else(|| Damaged("it has no size".into()))?;
    let size = checked((width as u32, height as u32))?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    let mut picture = zeros(size, memory);
    decoder.decode_into(&mut picture).map_err(damaged)?;
    Ok(match orientation {
        None | Some(Orientation::NoTransforms) => picture,
        Some(orientation) => {
            let image = RgbImage::from_raw(size.0, size.1, picture.to_vec());
            drop(picture);
            upright(image.expect("it has that size").into(), orientation, memory)
        }
    })
}

/// Decodes a file with the `image` crate, and turns it upright.
fn decode(file: impl BufRead + Seek, memory: &FrameMemory) -> Result<Picture, ReadError> {
    let mut reader = ImageReader::new(file).with_guessed_format()?;
    if reader.format().is_none_or(|format| !format.reading_enabled()) {
        return Err(Unsupported(
            "it is not a JPEG, PNG, BMP, TIFF, WebP, AVIF or HEIC image".into(),
        ));
    }
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * 8);
    reader.limits(limits);
    let damaged = |error: ImageError| match error {
        ImageError::Unsupported(what) => Unsupported(format!(
            "it cannot be decoded: {what}; convert it, as with `ffmpeg -i FILE out.png`"
        )),
        _ => Damaged(format!("it cannot be decoded: {}", error.to_string().trim_end())),
    };
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let size = checked(decoder.dimensions())?;
    let orientation = decoder.orientation().map_err(damaged)?;
    if decoder.color_type() == ColorType::Rgb8 && orientation == Orientation::NoTransforms {
        let mut picture = zeros(size, memory);
        return decoder.read_image(&mut picture).map(|()| picture).map_err(damaged);
    }
    Ok(upright(DynamicImage::from_decoder(decoder).map_err(damaged)?, orientation, memory))
}

/// A black picture to decode into. A decoder may skip what a damaged file lacks, and the buffer's
/// last picture must not show there.
fn zeros(size: (u32, u32), memory: &FrameMemory) -> Picture {
    let mut picture = pixels::blank(size, memory);
    picture.fill(0);
    picture
}

/// Turns an image upright, and copies it as RGB into pooled memory.
fn upright(mut image: DynamicImage, orientation: Orientation, memory: &FrameMemory) -> Picture {
    image.apply_orientation(orientation);
    let image = image.into_rgb8();
    let mut picture = pixels::blank(image.dimensions(), memory);
    picture.copy_from_slice(&image);
    picture
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PICTURE;

    #[test]
    fn a_jpeg_may_lack_its_end_marker_but_not_its_data() {
        let read = |bytes: &[u8]| jpeg(bytes, &FrameMemory::default()).map(|it| it.to_vec());
        let whole = read(PICTURE).unwrap();
        let len = PICTURE.len();
        assert!(read(&PICTURE[..len - 2]).unwrap() == whole);
        assert!(read(&[PICTURE, b"\xff\xda a trailer"].concat()).unwrap() == whole);
        assert!(read(&[&PICTURE[..20], b"stray bytes", &PICTURE[20..]].concat()).unwrap() == whole);
        for kept in [100, len / 10, len / 2, len - 200] {
            let zeroed = [&PICTURE[..kept], &vec![0; len - kept]].concat();
            assert!(read(&PICTURE[..kept]).is_err() && read(&zeroed).is_err(), "{kept} bytes");
        }
    }
}
