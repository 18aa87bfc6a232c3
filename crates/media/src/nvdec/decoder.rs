//! NVDEC's parser and decoder for one stream.
//!
//! The parser takes packets, and calls back before it returns: when a sequence starts, when a
//! picture is to be decoded, and when one is to be shown. Decoding runs in the background. The
//! parser may reuse a picture's surface as soon as it has been shown, so it is copied then.

use std::{
    any::Any,
    cell::Cell,
    collections::VecDeque,
    ffi::{c_int, c_ulong, c_void},
    panic::{self, AssertUnwindSafe},
    ptr,
    rc::Rc,
};

use trt::{Device, cuda::Stream};

use super::{Codec, Declined, Nvdec, Sequence, Surface, cuvid::*};

/// How many pictures of a video are decoded ahead of the one that is shown. That keeps the hardware
/// busy while the thread copies a picture or reads a packet.
const AHEAD: u8 = 4;

/// The most surfaces that a decoder can have.
const MOST_SURFACES: usize = 32;

/// What the hardware says of a picture. A later variant is worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Sound,
    /// It is damaged, and the gaps are filled from its neighbours.
    Concealed,
    /// It is damaged, and parts of its surface may not have been written.
    Broken,
}

/// A picture that is due to be shown.
pub struct Picture<'a> {
    pub surface: Surface<'a>,
    /// The stamp of the packet that it came in.
    pub stamp: i64,
    /// The worst among this picture and those that were decoded before it and not yet reported,
    /// since it may be predicted from them.
    pub health: Health,
}

/// Takes each picture, in the order in which they are shown.
type Show<'a> = dyn FnMut(Picture) -> Result<(), Declined> + 'a;

/// Decodes the packets of one stream. After an error it must not be used again.
pub struct Decoder {
    parser: *mut c_void,
    /// What the parser gives its callbacks. During a call it points to a [`Call`], and is otherwise
    /// null.
    current: Rc<Cell<*mut c_void>>,
    /// A stream that gets no work. Its scopes make the GPU's context current.
    context: Stream,
    session: Session,
}

/// The state that the callbacks work on.
struct Session {
    nvdec: Nvdec,
    codec: Codec,
    ahead: u8,
    /// The stream on which pictures are mapped and copied, and its handle.
    stream: (Stream, *mut c_void),
    /// The hardware's decoder, which the first sequence makes, and how many surfaces it has.
    decoder: Option<(*mut c_void, Sequence, u8)>,
    /// For each surface, the stamp of the picture in it. It is `None` once that has been shown.
    stamps: [Option<i64>; MOST_SURFACES],
    /// The surfaces whose health is not yet known, in the order of their decoding.
    unchecked: VecDeque<c_int>,
    has_decoded: bool,
}

/// One call of the parser.
struct Call<'a> {
    session: &'a mut Session,
    show: &'a mut Show<'a>,
    stamp: i64,
    is_due: bool,
    /// The first error or panic of a callback.
    outcome: Result<Result<(), Declined>, Box<dyn Any + Send>>,
}

impl Decoder {
    /// With `is_live`, no picture is held back to keep the hardware busy.
    pub fn new(nvdec: &Nvdec, codec: Codec, is_live: bool) -> Result<Self, Declined> {
        let mut stream = Stream::new(&nvdec.device)?;
        let handle = stream.scope(|queue| Ok(queue.as_ptr()))?;
        stream.set_sleeping(true)?;
        let session = Session {
            nvdec: nvdec.clone(),
            codec,
            ahead: if is_live { 0 } else { AHEAD },
            stream: (stream, handle),
            decoder: None,
            stamps: [None; _],
            unchecked: VecDeque::new(),
            has_decoded: false,
        };
        let current = Rc::new(Cell::new(ptr::null_mut()));
        let mut settings = CUVIDPARSERPARAMS {
            CodecType: codec.number(),
            // The callback for a sequence gives the true number.
            ulMaxNumDecodeSurfaces: 1,
            // A damaged picture is decoded too, so that its damage is reported.
            ulErrorThreshold: 100,
            ulMaxDisplayDelay: session.ahead.into(),
            pUserData: Rc::as_ptr(&current).cast_mut().cast(),
            pfnSequenceCallback: Some(on_sequence),
            pfnDecodePicture: Some(on_decode),
            pfnDisplayPicture: Some(on_display),
            ..Default::default()
        };
        let context = Stream::new(&nvdec.device)?;
        let mut parser = ptr::null_mut();
        // SAFETY: both pointers are to locals. The callbacks' cell lives until `drop` has destroyed
        // the parser.
        check("start", unsafe {
            (nvdec.calls.cuvidCreateVideoParser)(&mut parser, &mut settings)
        })?;
        Ok(Self { parser, current, context, session })
    }

    /// Takes a packet with one picture, and calls `show` for any pictures that are now due.
    ///
    /// `is_due` says that this picture is known to be the next. The parser would hold it back for
    /// several frames if the stream does not promise to have no B-frames, as many cameras' do not.
    pub fn decode(
        &mut self,
        bytes: &[u8],
        stamp: i64,
        is_due: bool,
        show: &mut Show,
    ) -> Result<(), Declined> {
        let packet = CUVIDSOURCEDATAPACKET {
            flags: CUVID_PKT_TIMESTAMP | CUVID_PKT_ENDOFPICTURE,
            payload_size: bytes.len() as c_ulong,
            payload: bytes.as_ptr(),
            timestamp: stamp,
        };
        self.parse(packet, is_due, show)
    }

    /// Ends the stream, and calls `show` for the pictures that are left.
    pub fn flush(&mut self, show: &mut Show) -> Result<(), Declined> {
        let packet = CUVIDSOURCEDATAPACKET { flags: CUVID_PKT_ENDOFSTREAM, ..Default::default() };
        self.parse(packet, false, show)
    }

    fn parse(
        &mut self,
        mut packet: CUVIDSOURCEDATAPACKET,
        is_due: bool,
        show: &mut Show,
    ) -> Result<(), Declined> {
        let calls = self.session.nvdec.calls;
        let stamp = packet.timestamp;
        let mut call =
            Call { session: &mut self.session, show, stamp, is_due, outcome: Ok(Ok(())) };
        self.current.set((&raw mut call).cast());
        // SAFETY: the parser is alive, and the packet is empty or has the bytes that `decode`
        // borrows. The callbacks run within this call, on this thread, where the scope has made the
        // context current and nothing else touches `call`.
        let parse = |_: &_| Ok(unsafe { (calls.cuvidParseVideoData)(self.parser, &mut packet) });
        let code = self.context.scope(parse);
        self.current.set(ptr::null_mut());
        call.outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        check("parse it", code?)
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        let Session { nvdec: Nvdec { calls, .. }, decoder, .. } = &self.session;
        // SAFETY: this is the parser's only owner, and no call of it is under way.
        unsafe { (calls.cuvidDestroyVideoParser)(self.parser) };
        if let Some((decoder, ..)) = *decoder {
            // SAFETY: this is the decoder's only owner, and `Call::show` leaves nothing mapped.
            // After a GPU fault no scope starts, and it is leaked with all else on the device.
            _ = self.context.scope(|_| Ok(unsafe { (calls.cuvidDestroyDecoder)(decoder) }));
        }
    }
}

impl Call<'_> {
    /// Makes the decoder for the first sequence, and returns how many surfaces it has.
    fn start(&mut self, format: &CUVIDEOFORMAT) -> Result<c_int, Declined> {
        let Session { nvdec, codec, ahead, decoder, .. } = &mut *self.session;
        let sequence = Sequence::of(format)?;
        let least = format.min_num_decode_surfaces;
        match *decoder {
            Some((_, first, count)) if first == sequence && least <= count => {
                return Ok(count.into());
            }
            Some(_) => return Declined::because("its format changes"),
            None if usize::from(least) > MOST_SURFACES => {
                return Declined::because("it is too complex");
            }
            None => {}
        }
        let depth = format.bit_depth_luma_minus8;
        // SAFETY: callbacks run where the context is current.
        let ask = || unsafe { capabilities(nvdec.calls, *codec, depth) };
        if !sequence
            .suits(nvdec.capabilities[*codec as usize][usize::from(depth > 0)].get_or_init(ask))
        {
            return Declined::because("this GPU does not decode its codec at that size and depth");
        }
        // The parser takes a count of 1 to mean that it should keep its own.
        let count = (least + *ahead).clamp(2, MOST_SURFACES as u8);
        let (width, height) = sequence.coded;
        let mut settings = CUVIDDECODECREATEINFO {
            ulWidth: width.into(),
            ulHeight: height.into(),
            ulNumDecodeSurfaces: count.into(),
            CodecType: codec.number(),
            ChromaFormat: cudaVideoChromaFormat_420,
            ulCreationFlags: cudaVideoCreate_PreferCUVID,
            bitDepthMinus8: depth.into(),
            ulMaxWidth: width.into(),
            ulMaxHeight: height.into(),
            // The whole picture is mapped, so that nothing is resampled. The kernel crops it.
            display_area: [0, 0, width as i16, height as i16],
            OutputFormat: match sequence.is_deep {
                true => cudaVideoSurfaceFormat_P016,
                false => cudaVideoSurfaceFormat_NV12,
            },
            DeinterlaceMode: cudaVideoDeinterlaceMode_Weave,
            ulTargetWidth: width.into(),
            ulTargetHeight: height.into(),
            ulNumOutputSurfaces: 1,
            ..Default::default()
        };
        let mut new = ptr::null_mut();
        // SAFETY: both pointers are to locals, and callbacks run where the context is current.
        check("start", unsafe { (nvdec.calls.cuvidCreateDecoder)(&mut new, &mut settings) })?;
        *decoder = Some((new, sequence, count));
        Ok(count.into())
    }

    /// Starts the hardware on a picture.
    fn decode(&mut self, picture: &mut CUVIDPICPARAMS) -> Result<(), Declined> {
        let session = &mut *self.session;
        let index = picture.CurrPicIdx;
        let (decoder, _) = session.decoder_with(index)?;
        if picture.field_pic_flag != 0 {
            return Declined::because("it is interlaced");
        } else if !session.has_decoded && picture.intra_pic_flag == 0 {
            // It would be predicted from whatever the new surfaces hold.
            return Declined::because("it does not start with a whole picture");
        }
        // SAFETY: the parser made `picture` for this decoder's sequence, and its surface exists.
        check("decode it", unsafe { (session.nvdec.calls.cuvidDecodePicture)(decoder, picture) })?;
        session.has_decoded = true;
        session.stamps[index as usize] = Some(self.stamp);
        session.unchecked.retain(|other| *other != index);
        session.unchecked.push_back(index);
        // A packet of AV1 may also hold pictures that are not shown, and the parser holds none back.
        if self.is_due && session.codec != Codec::Av1 {
            self.show(index, self.stamp)
        } else {
            Ok(())
        }
    }

    /// Waits for the picture in a surface, and shows it. `timestamp` is what the parser gives it.
    fn show(&mut self, index: c_int, timestamp: i64) -> Result<(), Declined> {
        let session = &mut *self.session;
        let (decoder, sequence) = session.decoder_with(index)?;
        let stamp = match session.stamps[index as usize].take() {
            // AV1 shows a picture by a later packet than the one that brought it.
            _ if session.codec == Codec::Av1 => timestamp,
            // For the others the parser sorts the stamps, which would hide that they are wrong.
            Some(stamp) => stamp,
            None => return Ok(()),
        };
        let Session { nvdec, stream: (stream, handle), unchecked, .. } = session;
        let mut settings =
            CUVIDPROCPARAMS { progressive_frame: 1, output_stream: *handle, ..Default::default() };
        let (mut address, mut pitch) = (0, 0);
        // This call sleeps until the picture is decoded, and with it all that were started before.
        // SAFETY: the surface exists, the stream is alive, and the other pointers are to locals.
        check("map a picture", unsafe {
            (nvdec.calls.cuvidMapVideoFrame64)(
                decoder,
                index,
                &mut address,
                &mut pitch,
                &mut settings,
            )
        })?;
        // SAFETY: the decoder was made to give the sequence's coded size and depth, on this stream.
        // `show` cannot keep the surface, which is unmapped only below.
        let surface = unsafe { Surface::new(nvdec, stream, sequence, (address, pitch)) };
        let count = unchecked.iter().position(|other| *other == index).map_or(0, |at| at + 1);
        // SAFETY: each of these surfaces has been given to this decoder.
        let mut all =
            unchecked.drain(..count).map(|it| unsafe { health(nvdec.calls, decoder, it) });
        let health = all.try_fold(Health::Sound, |worst, health| health.map(|it| it.max(worst)));
        let show = || (self.show)(Picture { surface, stamp, health: health? });
        let shown = panic::catch_unwind(AssertUnwindSafe(show));
        // SAFETY: the address was mapped above, and each copy of it has waited for its kernel.
        let code = unsafe { (nvdec.calls.cuvidUnmapVideoFrame64)(decoder, address) };
        shown.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        check("unmap a picture", code)
    }
}

impl Session {
    /// The decoder and its sequence, if it has a surface with this index.
    fn decoder_with(&self, index: c_int) -> Result<(*mut c_void, Sequence), Declined> {
        match self.decoder {
            Some((decoder, sequence, count)) if (0..count.into()).contains(&index) => {
                Ok((decoder, sequence))
            }
            _ => Declined::because("it has a picture outside any sequence"),
        }
    }
}

/// What the hardware says of a picture that it has finished.
///
/// # Safety
/// The decoder is alive, its context is current, and it has been given the surface `index`.
unsafe fn health(calls: &Calls, decoder: *mut c_void, index: c_int) -> Result<Health, Declined> {
    let mut status = CUVIDGETDECODESTATUS::default();
    // SAFETY: the caller guarantees the decoder and the surface, and the result goes to a local.
    let code = unsafe { (calls.cuvidGetDecodeStatus)(decoder, index, &mut status) };
    check("tell whether a picture is sound", code)?;
    #[allow(non_upper_case_globals, reason = "NVIDIA's names")]
    Ok(match status.decodeStatus {
        cuvidDecodeStatus_Success => Health::Sound,
        cuvidDecodeStatus_Error_Concealed => Health::Concealed,
        _ => Health::Broken,
    })
}

/// Runs a callback's work, unless an earlier one has failed. It returns 0 for a failure.
///
/// # Safety
/// `user` is the `pUserData` of a [`Decoder`]'s parser, which calls this.
unsafe fn callback(
    user: *mut c_void,
    work: impl FnOnce(&mut Call) -> Result<c_int, Declined>,
) -> c_int {
    // SAFETY: the cell outlives the parser. It holds null, or a `Call` that `parse` leaves to the
    // callbacks, which do not nest.
    let call = unsafe { (*user.cast::<Cell<*mut c_void>>()).get().cast::<Call>().as_mut() };
    let Some(call) = call.filter(|call| matches!(call.outcome, Ok(Ok(())))) else { return 0 };
    let mut answer = 0;
    call.outcome = panic::catch_unwind(AssertUnwindSafe(|| work(call).map(|its| answer = its)));
    answer
}

unsafe extern "C" fn on_sequence(user: *mut c_void, format: *mut CUVIDEOFORMAT) -> c_int {
    // SAFETY: only the parser calls this, with its user data and a format that lasts for the call.
    unsafe { callback(user, |call| call.start(&*format)) }
}

unsafe extern "C" fn on_decode(user: *mut c_void, picture: *mut CUVIDPICPARAMS) -> c_int {
    // SAFETY: only the parser calls this, with its user data and a picture that lasts for the call.
    unsafe { callback(user, |call| call.decode(&mut *picture).map(|()| 1)) }
}

unsafe extern "C" fn on_display(user: *mut c_void, shown: *mut CUVIDPARSERDISPINFO) -> c_int {
    // SAFETY: only the parser calls this, with its user data and a picture that lasts for the call.
    // That is null only for `CUVID_PKT_NOTIFY_EOS`, which is never sent.
    unsafe {
        callback(user, |call| call.show((*shown).picture_index, (*shown).timestamp).map(|()| 1))
    }
}

/// How many engines of a GPU decode H.264, which all that have NVDEC do.
pub(super) fn count_engines(calls: &Calls, device: &Device) -> trt::Result<Option<usize>> {
    // SAFETY: the scope makes the context current.
    let caps =
        Stream::new(device)?.scope(|_| Ok(unsafe { capabilities(calls, Codec::H264, 0) }))?;
    // An older driver leaves the count at zero.
    Ok((caps.bIsSupported != 0).then_some(caps.nNumNVDECs.max(1).into()))
}

/// What the hardware can do for a codec in 4:2:0, with this many bits beyond 8. If it cannot be
/// asked, nothing is supported.
///
/// # Safety
/// A GPU's context is current.
unsafe fn capabilities(calls: &Calls, codec: Codec, depth: u8) -> CUVIDDECODECAPS {
    let mut caps = CUVIDDECODECAPS {
        eCodecType: codec.number(),
        eChromaFormat: cudaVideoChromaFormat_420,
        nBitDepthMinus8: depth.into(),
        ..Default::default()
    };
    // SAFETY: the pointer is to a local, and the caller guarantees the context.
    let code = unsafe { (calls.cuvidGetDecoderCaps)(&mut caps) };
    if code == 0 { caps } else { CUVIDDECODECAPS::default() }
}

fn check(action: &str, code: c_int) -> Result<(), Declined> {
    match code {
        0 => Ok(()),
        _ => Declined::because(format_args!("NVDEC cannot {action} (CUDA error {code})")),
    }
}
