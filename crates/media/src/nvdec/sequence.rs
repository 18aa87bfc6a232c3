//! What NVDEC's parser says of a run of pictures, and whether those can be decoded.

use std::ffi::c_int;

use super::{Declined, cuvid::*};
use crate::yuv::{YuvMatrix, YuvRange};

/// The codecs that are given to NVDEC.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Codec {
    H264,
    Hevc,
    Av1,
}

impl Codec {
    pub(super) fn number(self) -> c_int {
        match self {
            Self::H264 => cudaVideoCodec_H264,
            Self::Hevc => cudaVideoCodec_HEVC,
            Self::Av1 => cudaVideoCodec_AV1,
        }
    }
}

/// The format of pictures that are progressive, in 4:2:0 and of an even size.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sequence {
    /// The size that is decoded, of which neither side is over [`LONGEST_SIDE`].
    pub(super) coded: (u32, u32),
    /// The top left corner of the part that is shown. It is even.
    pub(super) corner: (u32, u32),
    /// The size of the part that is shown, which lies within the coded size.
    pub(super) size: (u32, u32),
    /// Whether a sample has 10 bits, and not 8.
    pub(super) is_deep: bool,
    /// The width of the whole picture to its height, as a player shows it.
    shape: (u32, u32),
    pub matrix: Option<YuvMatrix>,
    pub range: YuvRange,
}

/// No GPU decodes a longer side, and it keeps every offset in a surface within an `i32`.
const LONGEST_SIDE: u32 = 8192;

impl Sequence {
    pub(super) fn of(format: &CUVIDEOFORMAT) -> Result<Self, Declined> {
        let depth = format.bit_depth_luma_minus8;
        if format.progressive_sequence == 0 {
            return Declined::because("it is interlaced");
        } else if format.chroma_format != cudaVideoChromaFormat_420
            || !matches!(depth, 0 | 2)
            || format.bit_depth_chroma_minus8 != depth
        {
            return Declined::because("it is not 4:2:0 in 8 or 10 bits");
        }
        let coded @ (width, height) = (format.coded_width, format.coded_height);
        let [left, top, right, bottom] = format.display_area.map(c_int::cast_unsigned);
        let fits = |start, end, side| start < end && end <= side && side <= LONGEST_SIDE;
        if !fits(left, right, width) || !fits(top, bottom, height) {
            return Declined::because(format_args!("it is {width}x{height}"));
        } else if [width, height, left, top, right, bottom].iter().any(|side| side % 2 == 1) {
            return Declined::because("it has an odd size");
        }
        // The first byte has the video format in three bits, and then the flag for the full range.
        let [flags, _primaries, _transfer, matrix] = format.video_signal_description;
        let range = if flags & 8 == 0 { YuvRange::Limited } else { YuvRange::Full };
        if depth == 2 && range == YuvRange::Full {
            // ffmpeg rounds those in a way of its own.
            return Declined::because("it has 10 bits in the full range");
        }
        Ok(Self {
            coded,
            corner: (left, top),
            size: (right - left, bottom - top),
            is_deep: depth == 2,
            shape: format.display_aspect_ratio.map(c_int::unsigned_abs).into(),
            matrix: matrix_numbered(matrix)?,
            range,
        })
    }

    /// The width and height of its frames, before they are turned.
    pub fn size(&self) -> (u32, u32) {
        self.size
    }

    /// The width of a pixel to its height, or zeros if that is not known.
    pub fn aspect(&self) -> (u32, u32) {
        let across = u64::from(self.shape.0) * u64::from(self.size.1);
        let down = u64::from(self.shape.1) * u64::from(self.size.0);
        let (mut divisor, mut rest) = (across, down);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        [across, down].map(|side| u32::try_from(side / divisor.max(1)).unwrap_or(0)).into()
    }

    /// Whether hardware with these capabilities decodes it.
    pub(super) fn suits(&self, caps: &CUVIDDECODECAPS) -> bool {
        let (width, height) = self.coded;
        caps.bIsSupported != 0
            && (caps.nMinWidth.into()..=caps.nMaxWidth).contains(&width)
            && (caps.nMinHeight.into()..=caps.nMaxHeight).contains(&height)
            && width.div_ceil(16) * height.div_ceil(16) <= caps.nMaxMBCount
    }
}

/// The matrix with this number in ITU-T H.273, which all three codecs use.
fn matrix_numbered(number: u8) -> Result<Option<YuvMatrix>, Declined> {
    Ok(match number {
        0 | 2 | 3 => None,
        1 => Some(YuvMatrix::Bt709),
        4 => Some(YuvMatrix::Fcc),
        5 | 6 => Some(YuvMatrix::Bt601),
        7 => Some(YuvMatrix::Smpte240m),
        9 => Some(YuvMatrix::Bt2020),
        _ => return Declined::because(format_args!("its colour matrix is number {number}")),
    })
}
