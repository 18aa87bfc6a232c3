//! The part of `libnvcuvid`'s interface that is used, under NVIDIA's names.
//!
//! A test compares every declaration here with the headers. It reads this file as text, so keep
//! each on a line of its own. A field that starts with `_` is one that the library reserves, or a
//! set of bit fields that stay zero.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "NVIDIA's names")]
#![allow(clippy::upper_case_acronyms, reason = "NVIDIA's names")]

use std::{
    ffi::{c_int, c_uint, c_ulong, c_void},
    mem,
    sync::OnceLock,
};

use libloading::Library;

pub const cudaVideoCodec_H264: c_int = 4;
pub const cudaVideoCodec_HEVC: c_int = 8;
pub const cudaVideoCodec_AV1: c_int = 11;
pub const cudaVideoChromaFormat_420: c_int = 1;
pub const cudaVideoSurfaceFormat_NV12: c_int = 0;
pub const cudaVideoSurfaceFormat_P016: c_int = 1;
pub const cudaVideoDeinterlaceMode_Weave: c_int = 0;
pub const cudaVideoCreate_PreferCUVID: c_ulong = 4;
pub const cuvidDecodeStatus_Success: c_int = 2;
pub const cuvidDecodeStatus_Error_Concealed: c_int = 9;
pub const CUVID_PKT_ENDOFSTREAM: c_ulong = 1;
pub const CUVID_PKT_TIMESTAMP: c_ulong = 2;
pub const CUVID_PKT_ENDOFPICTURE: c_ulong = 8;

pub type PFNVIDSEQUENCECALLBACK = unsafe extern "C" fn(*mut c_void, *mut CUVIDEOFORMAT) -> c_int;
pub type PFNVIDDECODECALLBACK = unsafe extern "C" fn(*mut c_void, *mut CUVIDPICPARAMS) -> c_int;
pub type PFNVIDDISPLAYCALLBACK =
    unsafe extern "C" fn(*mut c_void, *mut CUVIDPARSERDISPINFO) -> c_int;

/// Declares structs in C's layout, whose default is all zeros.
macro_rules! structs {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is made of integers, raw pointers or optional function
                // pointers, for all of which zero is a valid value.
                unsafe { mem::zeroed() }
            }
        }
    )*};
}

structs! {
    struct CUVIDDECODECAPS {
        eCodecType: c_int,
        eChromaFormat: c_int,
        nBitDepthMinus8: c_uint,
        _reserved1: [c_uint; 3],
        bIsSupported: u8,
        nNumNVDECs: u8,
        nOutputFormatMask: u16,
        nMaxWidth: c_uint,
        nMaxHeight: c_uint,
        nMaxMBCount: c_uint,
        nMinWidth: u16,
        nMinHeight: u16,
        _reserved3: [c_uint; 11],
    }
    struct CUVIDPARSERPARAMS {
        CodecType: c_int,
        ulMaxNumDecodeSurfaces: c_uint,
        ulClockRate: c_uint,
        ulErrorThreshold: c_uint,
        ulMaxDisplayDelay: c_uint,
        _reserved1: [c_uint; 5],
        pUserData: *mut c_void,
        pfnSequenceCallback: Option<PFNVIDSEQUENCECALLBACK>,
        pfnDecodePicture: Option<PFNVIDDECODECALLBACK>,
        pfnDisplayPicture: Option<PFNVIDDISPLAYCALLBACK>,
        _reserved2: [*mut c_void; 8],
    }
    struct CUVIDSOURCEDATAPACKET {
        flags: c_ulong,
        payload_size: c_ulong,
        payload: *const u8,
        timestamp: i64,
    }
    struct CUVIDEOFORMAT {
        codec: c_int,
        frame_rate: [c_uint; 2],
        progressive_sequence: u8,
        bit_depth_luma_minus8: u8,
        bit_depth_chroma_minus8: u8,
        min_num_decode_surfaces: u8,
        coded_width: c_uint,
        coded_height: c_uint,
        display_area: [c_int; 4],
        chroma_format: c_int,
        bitrate: c_uint,
        display_aspect_ratio: [c_int; 2],
        video_signal_description: [u8; 4],
        seqhdr_data_length: c_uint,
    }
    struct CUVIDDECODECREATEINFO {
        ulWidth: c_ulong,
        ulHeight: c_ulong,
        ulNumDecodeSurfaces: c_ulong,
        CodecType: c_int,
        ChromaFormat: c_int,
        ulCreationFlags: c_ulong,
        bitDepthMinus8: c_ulong,
        ulIntraDecodeOnly: c_ulong,
        ulMaxWidth: c_ulong,
        ulMaxHeight: c_ulong,
        _reserved1: c_ulong,
        display_area: [i16; 4],
        OutputFormat: c_int,
        DeinterlaceMode: c_int,
        ulTargetWidth: c_ulong,
        ulTargetHeight: c_ulong,
        ulNumOutputSurfaces: c_ulong,
        vidLock: *mut c_void,
        target_rect: [i16; 4],
        _reserved2: [c_ulong; 5],
    }
    struct CUVIDPICPARAMS {
        PicWidthInMbs: c_int,
        FrameHeightInMbs: c_int,
        CurrPicIdx: c_int,
        field_pic_flag: c_int,
        bottom_field_flag: c_int,
        second_field: c_int,
        nBitstreamDataLen: c_uint,
        pBitstreamData: *const u8,
        nNumSlices: c_uint,
        pSliceDataOffsets: *const c_uint,
        ref_pic_flag: c_int,
        intra_pic_flag: c_int,
        _reserved: [c_uint; 30],
        CodecSpecific: [u64; 512],
    }
    struct CUVIDPARSERDISPINFO {
        picture_index: c_int,
        progressive_frame: c_int,
        top_field_first: c_int,
        repeat_first_field: c_int,
        timestamp: i64,
    }
    struct CUVIDPROCPARAMS {
        progressive_frame: c_int,
        second_field: c_int,
        top_field_first: c_int,
        unpaired_field: c_int,
        _reserved1: [u64; 5],
        output_stream: *mut c_void,
        _reserved2: [u64; 25],
    }
    struct CUVIDGETDECODESTATUS {
        decodeStatus: c_int,
        _reserved1: [c_uint; 31],
        _reserved2: [*mut c_void; 8],
    }
}

/// Declares `Calls`, which has a pointer to each of these functions under its own name.
macro_rules! calls {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The library's functions. Each returns a `CUresult`, which is 0 for success.
        pub struct Calls {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        fn load() -> Result<Calls, libloading::Error> {
            // SAFETY: loading a library runs its initialisers, and each symbol must have the
            // declared type. This is the soname of the NVIDIA driver's library, whose headers the
            // types are checked against. It is never unloaded, so the pointers stay valid.
            unsafe {
                let library = Box::leak(Box::new(Library::new("libnvcuvid.so.1")?));
                Ok(Calls { $($name: *library.get(stringify!($name))?,)* })
            }
        }
    };
}

calls! {
    cuvidGetDecoderCaps(*mut CUVIDDECODECAPS);
    cuvidCreateVideoParser(*mut *mut c_void, *mut CUVIDPARSERPARAMS);
    cuvidParseVideoData(*mut c_void, *mut CUVIDSOURCEDATAPACKET);
    cuvidDestroyVideoParser(*mut c_void);
    cuvidCreateDecoder(*mut *mut c_void, *mut CUVIDDECODECREATEINFO);
    cuvidDecodePicture(*mut c_void, *mut CUVIDPICPARAMS);
    cuvidGetDecodeStatus(*mut c_void, c_int, *mut CUVIDGETDECODESTATUS);
    cuvidMapVideoFrame64(*mut c_void, c_int, *mut u64, *mut c_uint, *mut CUVIDPROCPARAMS);
    cuvidUnmapVideoFrame64(*mut c_void, u64);
    cuvidDestroyDecoder(*mut c_void);
}

impl Calls {
    /// The first call loads the library. The error is what the loader said.
    pub fn get() -> Result<&'static Self, &'static str> {
        static CALLS: OnceLock<Result<Calls, String>> = OnceLock::new();
        CALLS.get_or_init(|| load().map_err(|why| why.to_string())).as_ref().map_err(String::as_str)
    }
}
