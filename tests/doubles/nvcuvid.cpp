// A double of libnvcuvid, compiled against NVIDIA's headers. It decodes with libavcodec, and aborts
// when its caller breaks a rule of surfaces, contexts or lifetimes.
//
//   DOUBLE_NVDEC_FAIL   "NAME N": the Nth call of that function fails, and every later one

#include <ffnvcodec/dynlink_cuda.h>
#include <ffnvcodec/dynlink_nvcuvid.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavutil/pixdesc.h>
}

#include "double.h"

namespace {

// Every picture lies this far from the corner of its surface, so that the caller must crop.
constexpr int LEFT = 4, TOP = 2;

struct Picture {
  AVFrame* frame = av_frame_alloc();
  bool is_damaged = false, is_finished = false;
  // Its place in the order of decoding.
  int number = 0;
  ~Picture() { av_frame_free(&frame); }
};

struct Decoder {
  CUVIDDECODECREATEINFO info;
  std::vector<std::shared_ptr<Picture>> surfaces;
  std::vector<unsigned char> mapped;
  int pictures = 0;
};

struct Parser {
  CUVIDPARSERPARAMS settings;
  AVCodecContext* codec;
  CUVIDEOFORMAT format{};
  // Only a frame that libavcodec has finished tells this.
  bool is_interlaced = false;
  // The pictures that have not been shown, by surface.
  std::vector<std::shared_ptr<Picture>> surfaces;
  std::deque<CUVIDPARSERDISPINFO> due;
};

// What a picture's parameters carry from the parser to the decoder.
thread_local std::shared_ptr<Picture> decoding;
thread_local bool has_complained;
std::atomic<int> live, counted;

struct Report {
  ~Report() {
    if (live) twin::violation("a parser or a decoder was not destroyed");
  }
} report;

void require(bool holds, char const* what) {
  if (!holds) twin::violation(what);
}

bool fails(char const* call) {
  char name[64] = "";
  int from = 0;
  std::sscanf(twin::setting("DOUBLE_NVDEC_FAIL").c_str(), "%63s %d", name, &from);
  return !std::strcmp(name, call) && ++counted >= from;
}

CUVIDEOFORMAT format_of(Parser const& parser) {
  AVCodecContext const& codec = *parser.codec;
  AVPixFmtDescriptor const& pixels = *av_pix_fmt_desc_get(codec.pix_fmt);
  CUVIDEOFORMAT format;
  std::memset(&format, 0, sizeof format);
  format.codec = parser.settings.CodecType;
  format.progressive_sequence = !parser.is_interlaced;
  format.bit_depth_luma_minus8 = format.bit_depth_chroma_minus8 = pixels.comp[0].depth - 8;
  format.chroma_format = pixels.log2_chroma_h ? cudaVideoChromaFormat_420 : cudaVideoChromaFormat_422;
  format.min_num_decode_surfaces = 6;
  format.coded_width = (LEFT + codec.width + 15) / 16 * 16;
  format.coded_height = (TOP + codec.height + 15) / 16 * 16;
  format.display_area = {LEFT, TOP, LEFT + codec.width, TOP + codec.height};
  AVRational const aspect = codec.sample_aspect_ratio.num ? codec.sample_aspect_ratio : AVRational{1, 1};
  format.display_aspect_ratio = {codec.width * aspect.num, codec.height * aspect.den};
  format.video_signal_description.video_format = 5;
  format.video_signal_description.video_full_range_flag = codec.color_range == AVCOL_RANGE_JPEG;
  format.video_signal_description.matrix_coefficients = codec.colorspace;
  return format;
}

// Moves libavcodec's finished frames to their surfaces. A frame's time is the index of its surface.
void collect(Parser& parser, std::vector<std::shared_ptr<Picture>>& surfaces, long long timestamp) {
  for (Picture next; !avcodec_receive_frame(parser.codec, next.frame);) {
    int const index = next.frame->pts;
    parser.is_interlaced |= next.frame->interlaced_frame;
    parser.due.push_back({index, 1, 0, 0, timestamp});
    surfaces.at(index)->is_damaged |= next.frame->decode_error_flags != 0;
    av_frame_move_ref(surfaces[index]->frame, next.frame);
  }
}

// Shows all but `kept` of the pictures that are due.
bool show(Parser& parser, size_t kept) {
  for (; parser.due.size() > kept; parser.due.pop_front()) {
    if (!parser.settings.pfnDisplayPicture(parser.settings.pUserData, &parser.due.front())) return false;
    parser.surfaces[parser.due.front().picture_index] = nullptr;
  }
  return true;
}

} // namespace

// Each is declared by the header's own type, so a definition that differs does not compile.
#define CALL(name, ...) extern "C" t##name name; extern "C" CUresult name(__VA_ARGS__)
#define MAY_FAIL if (fails(__func__)) return CUresult(2)
#define INSIDE require(twin::context_is_current(), "libnvcuvid was called without a current context"); MAY_FAIL

CALL(cuvidGetDecoderCaps, CUVIDDECODECAPS* caps) {
  INSIDE;
  // As on a real GPU, H.264 has only 8 bits.
  if (caps->eCodecType == cudaVideoCodec_H264 && caps->nBitDepthMinus8) return CUDA_SUCCESS;
  caps->bIsSupported = caps->nNumNVDECs = 1;
  caps->nMinWidth = caps->nMinHeight = 48;
  caps->nMaxWidth = caps->nMaxHeight = 4096;
  caps->nMaxMBCount = 65536;
  return CUDA_SUCCESS;
}

CALL(cuvidCreateVideoParser, CUvideoparser* made, CUVIDPARSERPARAMS* settings) {
  MAY_FAIL;
  av_log_set_callback([](void*, int level, char const*, va_list) { has_complained |= level <= AV_LOG_ERROR; });
  cudaVideoCodec const type = settings->CodecType;
  char const* const name = type == cudaVideoCodec_H264 ? "h264" : type == cudaVideoCodec_HEVC ? "hevc" : "libdav1d";
  AVCodecContext* const codec = avcodec_alloc_context3(avcodec_find_decoder_by_name(name));
  codec->thread_count = 1;
  require(!avcodec_open2(codec, nullptr, nullptr), "libavcodec lacks a decoder");
  return ++live, *made = new Parser{*settings, codec}, CUDA_SUCCESS;
}

CALL(cuvidParseVideoData, CUvideoparser handle, CUVIDSOURCEDATAPACKET* data) {
  MAY_FAIL;
  Parser& parser = *static_cast<Parser*>(handle);
  auto& surfaces = parser.surfaces;
  CUresult const failed = CUresult(999);
  if (data->flags & CUVID_PKT_ENDOFSTREAM) {
    avcodec_send_packet(parser.codec, nullptr);
    collect(parser, surfaces, 0);
    return show(parser, 0) ? CUDA_SUCCESS : failed;
  }
  require(data->flags & CUVID_PKT_ENDOFPICTURE, "the parser would hold a picture until the next packet");
  if (surfaces.empty()) surfaces.resize(1);
  int index = std::find(surfaces.begin(), surfaces.end(), nullptr) - surfaces.begin();
  // With no free surface, one whose picture libavcodec has left out is taken.
  for (int other = 0; index == int(surfaces.size()) && other < index; ++other)
    if (!surfaces[other]->frame->data[0]) index = other;
  require(index < int(surfaces.size()), "the decoder has too few surfaces");
  auto const picture = surfaces[index] = std::make_shared<Picture>();

  AVPacket* packet = av_packet_alloc();
  av_new_packet(packet, data->payload_size);
  std::memcpy(packet->data, data->payload, data->payload_size);
  packet->pts = index;
  has_complained = false;
  avcodec_send_packet(parser.codec, packet);
  av_packet_free(&packet);
  collect(parser, surfaces, data->timestamp);
  picture->is_damaged |= has_complained;
  if (parser.codec->pix_fmt == AV_PIX_FMT_NONE) return surfaces[index] = nullptr, CUDA_SUCCESS;

  CUVIDEOFORMAT format = format_of(parser);
  if (std::memcmp(&format, &parser.format, sizeof format)) {
    std::memcpy(&parser.format, &format, sizeof format);
    int const count = parser.settings.pfnSequenceCallback(parser.settings.pUserData, &format);
    if (!count) return failed;
    require(count >= format.min_num_decode_surfaces, "the parser was given too few surfaces");
    surfaces.resize(count);
  }
  CUVIDPICPARAMS parameters{};
  parameters.CurrPicIdx = index;
  parameters.intra_pic_flag = 1;
  decoding = picture;
  bool const is_decoded = parser.settings.pfnDecodePicture(parser.settings.pUserData, &parameters);
  decoding = nullptr;
  return is_decoded && show(parser, parser.settings.ulMaxDisplayDelay) ? CUDA_SUCCESS : failed;
}

CALL(cuvidDestroyVideoParser, CUvideoparser handle) {
  avcodec_free_context(&static_cast<Parser*>(handle)->codec);
  return --live, delete static_cast<Parser*>(handle), CUDA_SUCCESS;
}

CALL(cuvidCreateDecoder, CUvideodecoder* made, CUVIDDECODECREATEINFO* info) {
  INSIDE;
  auto const area = info->display_area;
  require(!area.left && !area.top && area.right == info->ulTargetWidth && area.bottom == info->ulTargetHeight &&
            area.right == info->ulWidth && area.bottom == info->ulHeight, "the pictures would be resampled");
  require((info->OutputFormat == cudaVideoSurfaceFormat_P016) == (info->bitDepthMinus8 > 0), "the depth is wrong");
  auto const decoder = new Decoder{*info};
  decoder->surfaces.resize(info->ulNumDecodeSurfaces);
  return ++live, *made = decoder, CUDA_SUCCESS;
}

CALL(cuvidDecodePicture, CUvideodecoder handle, CUVIDPICPARAMS* parameters) {
  INSIDE;
  Decoder& decoder = *static_cast<Decoder*>(handle);
  decoding->number = ++decoder.pictures;
  return decoder.surfaces.at(parameters->CurrPicIdx) = decoding, CUDA_SUCCESS;
}

CALL(cuvidGetDecodeStatus, CUvideodecoder handle, int index, CUVIDGETDECODESTATUS* status) {
  INSIDE;
  auto const& picture = static_cast<Decoder*>(handle)->surfaces.at(index);
  require(picture != nullptr, "the status of an empty surface was asked for");
  status->decodeStatus = !picture->is_finished ? cuvidDecodeStatus_InProgress
                         : picture->is_damaged   ? cuvidDecodeStatus_Error_Concealed
                                                 : cuvidDecodeStatus_Success;
  return CUDA_SUCCESS;
}

CALL(cuvidMapVideoFrame64, CUvideodecoder handle, int index, unsigned long long* address, unsigned* pitch,
     CUVIDPROCPARAMS* settings) {
  INSIDE;
  Decoder& decoder = *static_cast<Decoder*>(handle);
  require(decoder.mapped.empty(), "more pictures were mapped than there are output surfaces");
  require(decoder.surfaces.at(index) && decoder.surfaces[index]->frame->data[0], "a picture was mapped before its turn");
  for (auto const& picture : decoder.surfaces)
    if (picture && picture->number <= decoder.surfaces[index]->number) picture->is_finished = true;
  AVFrame const& frame = *decoder.surfaces[index]->frame;
  size_t const size = decoder.info.bitDepthMinus8 ? 2 : 1, height = decoder.info.ulHeight;
  *pitch = (decoder.info.ulWidth * size + 255) / 256 * 256;
  decoder.mapped.assign(*pitch * height * 3 / 2, 0xaa);
  twin::submit(settings->output_stream, [&] {
    for (int plane = 0; plane < 3; ++plane) {
      int const half = plane > 0;
      for (int y = 0; y < frame.height >> half; ++y) {
        unsigned char const* const from = frame.data[plane] + y * frame.linesize[plane];
        unsigned char* const to = &decoder.mapped[(half * height + (TOP >> half) + y) * *pitch];
        for (int x = 0; x < frame.width >> half; ++x) {
          int const at = LEFT + (x << half) + (plane == 2);
          if (size == 1) to[at] = from[x];
          else reinterpret_cast<uint16_t*>(to)[at] = reinterpret_cast<uint16_t const*>(from)[x] << 6;
        }
      }
    }
  });
  return *address = reinterpret_cast<size_t>(decoder.mapped.data()), CUDA_SUCCESS;
}

CALL(cuvidUnmapVideoFrame64, CUvideodecoder handle, unsigned long long address) {
  auto& mapped = static_cast<Decoder*>(handle)->mapped;
  require(!mapped.empty() && address == reinterpret_cast<size_t>(mapped.data()), "that address is not mapped");
  std::fill(mapped.begin(), mapped.end(), 0xaa);
  mapped.clear();
  INSIDE;
  return CUDA_SUCCESS;
}

CALL(cuvidDestroyDecoder, CUvideodecoder handle) {
  INSIDE;
  require(static_cast<Decoder*>(handle)->mapped.empty(), "a decoder was destroyed with a picture mapped");
  return --live, delete static_cast<Decoder*>(handle), CUDA_SUCCESS;
}
