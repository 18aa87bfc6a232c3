// A double of the CUDA driver, with only CUDA 10.2's symbols. Its device memory is the heap, so a
// sanitizer sees every leak and bad access. It copies and replays graphs, but runs no kernel
// except the one that copies a video decoder's surface, and `affine` of tests/gpu/affine.cu.
//
//   DOUBLE_FAIL_AT     the number of the call to fail, or its name
//   DOUBLE_FAIL_WITH   the code that it fails with; 719 sticks. `throw` makes TensorRT's throw.
//   DOUBLE_GPU         "name,compute capability,multiprocessors"
//   DOUBLE_BUS         the width of its memory bus
//   DOUBLE_INTEGRATED  the GPU shares the CPU's memory
//   DOUBLE_FRAMES      print where each letterbox kernel would read its first frame
//   DOUBLE_COPIES      print each copy's direction and bytes as it runs, in a graph too
//   DOUBLE_CUDA        the driver's version, as in 12040
//   DOUBLE_GPUS        how many GPUs there are
//   DOUBLE_TAKEN_GPU   one whose context must not be used
//   DOUBLE_EXCLUSIVE   a file, whose lock lets only one process have the GPU
//   DOUBLE_REPORT      print, at exit, the number of calls and of objects not freed

#include <fcntl.h>
#include <sys/file.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "../../crates/media/kernels/surface.cu"
#include "double.h"

namespace {

using Work = std::vector<std::function<void()>>;
std::atomic<int> calls, fault, live;
// A context is its GPU's index plus one.
thread_local int pushed, capture_mode;
thread_local size_t contexts[64];

struct Stream {
  Work* capture = nullptr;
  size_t context = contexts[pushed];
};

int fail_with() { return std::atoi(twin::setting("DOUBLE_FAIL_WITH", "1").c_str()); }

bool is_chosen(char const* call) {
  std::string const chosen = twin::setting("DOUBLE_FAIL_AT");
  if (chosen != std::to_string(++calls) && chosen != call) return false;
  std::printf("failing %s\n", call);
  std::fflush(stdout);
  if (fail_with() == 719) fault = 719;
  return true;
}

// For a call that needs no context, and works after a fault.
int outside(char const* call) { return is_chosen(call) ? (fail_with() ? fail_with() : 1) : 0; }

int inside(char const* call) {
  if (!pushed) twin::violation(std::string(call) + " without a current context");
  int const code = outside(call);
  return fault ? fault.load() : code;
}

template <class T> T* make() { return ++live, new T; }

// A destroy that is told to fail still frees, so that any leak is the caller's.
template <class T> int destroy(char const* call, T* object) {
  int const code = inside(call);
  --live, delete object;
  return code;
}

struct Block {
  size_t size;
  bool is_host;
};
std::mutex mutex;
// By the complement of their address, which hides it from the leak checker.
std::map<size_t, Block> blocks;

int allocate(char const* call, void** to, size_t size, bool is_host) {
  if (int code = inside(call)) return code;
  if (size > size_t(1) << 30) return 2;
  if (!size || posix_memalign(to, 256, size)) return 1;
  std::lock_guard<std::mutex> lock(mutex);
  blocks[~size_t(*to)] = {size, is_host};
  return ++live, 0;
}

int release(char const* call, void* memory) {
  int const code = inside(call);
  std::lock_guard<std::mutex> lock(mutex);
  --live, blocks.erase(~size_t(memory)), std::free(memory);
  return code;
}

// The arguments are those of `letterbox` in yolo-infer/kernels/detect.cu.
void show_frame(void const* settings, void const* sources) {
  if (!static_cast<unsigned const*>(settings)[14]) return; // `images`
  auto const channels = static_cast<unsigned char* const*>(sources);
  std::lock_guard<std::mutex> lock(mutex);
  std::set<size_t> places;
  for (int i = 0; i < 3; ++i) {
    auto const found = blocks.lower_bound(~size_t(channels[i]));
    if (found == blocks.end() || size_t(channels[i]) - ~found->first >= found->second.size)
      twin::violation("a kernel was given memory that the GPU cannot reach");
    places.insert(found->first);
  }
  char const* const kind = blocks[*places.begin()].is_host ? "host" : "device";
  std::printf("frame %d,%d,%d in %zu %s\n", *channels[0], *channels[1], *channels[2], places.size(), kind);
  std::fflush(stdout);
}

void show_copy(char const* direction, size_t size) {
  if (!std::getenv("DOUBLE_COPIES")) return;
  std::printf("copy: %s %zu\n", direction, size);
  std::fflush(stdout);
}

// CUDA_MEMCPY2D.
struct Rectangle {
  struct {
    size_t x, y;
    int kind;
    char *host, *device, *array;
    size_t pitch;
  } from, to;
  size_t width, height;
};

struct Module {
  int any, letterbox, copy_surface, affine;
};

struct Report {
  ~Report() {
    if (!twin::setting("DOUBLE_REPORT").empty()) std::printf("%d calls, %d live\n", calls.load(), live.load());
  }
} report;

} // namespace

namespace twin {

Outcome step(char const* call) {
  if (is_chosen(call)) return setting("DOUBLE_FAIL_WITH") == "throw" ? Outcome::Throw : Outcome::Fail;
  return fault ? Outcome::Fail : Outcome::Succeed;
}

void submit(void* stream, std::function<void()> work) {
  if (static_cast<Stream*>(stream)->context != contexts[pushed]) violation("a stream was used on another GPU");
  if (Work* capture = static_cast<Stream*>(stream)->capture) capture->push_back(work);
  else work();
}

bool context_is_current() { return pushed; }

std::string gpu() { return setting("DOUBLE_GPU", "Double A,86,10"); }

void violation(std::string const& what) {
  std::fprintf(stderr, "violation: %s\n", what.c_str());
  std::abort();
}

std::string setting(char const* variable, char const* otherwise) {
  char const* const value = std::getenv(variable);
  return value ? value : otherwise;
}

} // namespace twin

#define OUTSIDE if (int code = outside(__func__)) return code
#define INSIDE if (int code = inside(__func__)) return code

extern "C" {

int cuGetErrorName(int code, char const** text) { return *text = code == 719 ? "CUDA_ERROR_LAUNCH_FAILED" : "CUDA_ERROR_DOUBLE", 0; }
int cuGetErrorString(int, char const** text) { return *text = "injected", 0; }

int cuInit(unsigned) { return outside(__func__); }
int cuDriverGetVersion(int* version) { OUTSIDE; return *version = std::stoi(twin::setting("DOUBLE_CUDA", "13000")), 0; }
int cuDeviceGetCount(int* count) { OUTSIDE; return *count = std::stoi(twin::setting("DOUBLE_GPUS", "1")), 0; }
int cuDeviceGet(int* device, int index) { OUTSIDE; return *device = index, 0; }
int cuDeviceGetName(char* name, int size, int) {
  OUTSIDE;
  return std::snprintf(name, size, "%s", twin::gpu().substr(0, twin::gpu().find(',')).c_str()), 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  OUTSIDE;
  int sm, multiprocessors;
  std::sscanf(twin::gpu().c_str(), "%*[^,],%d,%d", &sm, &multiprocessors);
  if (attribute == 18) return *value = !twin::setting("DOUBLE_INTEGRATED").empty(), 0;
  if (attribute == 37) return *value = std::stoi(twin::setting("DOUBLE_BUS", "192")), 0;
  if (attribute > 105) twin::violation("CUDA 10.2 has no such attribute");
  return *value = attribute == 75 ? sm / 10 : attribute == 76 ? sm % 10 : attribute == 16 ? multiprocessors : 0, 0;
}

int cuDevicePrimaryCtxRetain(size_t* context, int device) {
  if (std::to_string(device) == twin::setting("DOUBLE_TAKEN_GPU")) twin::violation("the wrong GPU was opened");
  OUTSIDE;
  std::string const exclusive = twin::setting("DOUBLE_EXCLUSIVE");
  if (!exclusive.empty() && flock(open(exclusive.c_str(), O_CREAT | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB)) return 46;
  return *context = device + 1, 0;
}
int cuCtxPushCurrent_v2(size_t context) { OUTSIDE; return contexts[++pushed] = context, 0; }
int cuCtxPopCurrent_v2(void**) {
  if (--pushed < 0) twin::violation("a context was popped that was never pushed");
  return outside(__func__);
}
int cuCtxGetDevice(int* device) { INSIDE; return *device = contexts[pushed] - 1, 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { OUTSIDE; return std::swap(*mode, capture_mode), 0; }

int cuMemGetInfo_v2(size_t* free, size_t* total) { INSIDE; return *free = *total = size_t(1) << 30, 0; }
int cuMemAlloc_v2(void** memory, size_t size) { return allocate(__func__, memory, size, false); }
int cuMemHostAlloc(void** memory, size_t size, unsigned) { return allocate(__func__, memory, size, true); }
int cuMemFree_v2(void* memory) { return release(__func__, memory); }
int cuPointerGetAttribute(void** id, int, void* memory) { INSIDE; return *id = memory, 0; }
int cuMemFreeHost(void* memory) { return release(__func__, memory); }
int cuMemHostGetDevicePointer_v2(void** address, void* host, unsigned) { INSIDE; return *address = host, 0; }
int cuMemsetD8Async(void* to, unsigned char value, size_t size, Stream* stream) {
  INSIDE;
  return twin::submit(stream, [=] { std::memset(to, value, size); }), 0;
}
int cuMemcpyHtoDAsync_v2(void* to, void const* from, size_t size, Stream* stream) {
  INSIDE;
  return twin::submit(stream, [=] { show_copy("up", size), std::memcpy(to, from, size); }), 0;
}
int cuMemcpyDtoHAsync_v2(void* to, void const* from, size_t size, Stream* stream) {
  INSIDE;
  return twin::submit(stream, [=] { show_copy("down", size), std::memcpy(to, from, size); }), 0;
}
int cuMemcpyDtoDAsync_v2(void* to, void const* from, size_t size, Stream* stream) {
  INSIDE;
  return twin::submit(stream, [=] { show_copy("within", size), std::memcpy(to, from, size); }), 0;
}
int cuMemcpy2DAsync_v2(Rectangle const* copy, Stream* stream) {
  INSIDE;
  if (copy->from.kind != 2 || copy->to.kind != 2 || copy->width > copy->to.pitch) return 1;
  return twin::submit(stream, [it = *copy] {
    show_copy("within", it.width * it.height);
    for (size_t row = 0; row < it.height; ++row)
      std::memcpy(it.to.device + row * it.to.pitch, it.from.device + row * it.from.pitch, it.width);
  }), 0;
}

int cuStreamCreate(Stream** stream, unsigned) { INSIDE; return *stream = make<Stream>(), 0; }
int cuStreamQuery(Stream*) { return inside(__func__); }
int cuStreamSynchronize(Stream* stream) { INSIDE; return stream->capture ? 900 : 0; }
int cuStreamDestroy_v2(Stream* stream) { return destroy(__func__, stream); }

int cuStreamWaitEvent(Stream*, int*, unsigned) { return inside(__func__); }

int cuEventCreate(int** event, unsigned) { INSIDE; return *event = make<int>(), 0; }
int cuEventRecord(int* event, Stream*) { INSIDE; return std::memset(event, 0, sizeof *event), 0; }
int cuEventSynchronize(int*) { return inside(__func__); }
int cuEventElapsedTime(float* milliseconds, int*, int*) { INSIDE; return *milliseconds = 0.25f, 0; }
int cuEventDestroy_v2(int* event) { return destroy(__func__, event); }

int cuStreamBeginCapture_v2(Stream* stream, int) { INSIDE; return stream->capture = make<Work>(), 0; }
int cuStreamIsCapturing(Stream* stream, int* status) { INSIDE; return *status = stream->capture != nullptr, 0; }
int cuStreamEndCapture(Stream* stream, Work** graph) {
  *graph = std::exchange(stream->capture, nullptr);
  int const code = inside(__func__);
  if (code) --live, delete std::exchange(*graph, nullptr);
  return code;
}
int cuGraphInstantiate(Work** exec, Work* graph, void*, char*, size_t) { INSIDE; return *(*exec = make<Work>()) = *graph, 0; }
int cuGraphLaunch(Work* exec, Stream* stream) {
  INSIDE;
  for (auto const& work : *exec) twin::submit(stream, work);
  return 0;
}
int cuGraphDestroy(Work* graph) { return destroy(__func__, graph); }
int cuGraphExecDestroy(Work* exec) { return destroy(__func__, exec); }

int cuModuleLoadDataEx(Module** module, void const*, unsigned, void*, void*) { INSIDE; return *module = make<Module>(), 0; }
// A function is a member of its module, so one that outlives it is a use after free.
int cuModuleGetFunction(int** function, Module* module, char const* name) {
  INSIDE;
  *module = {0, 1, 2, 3};
  if (!std::strcmp(name, "affine")) return *function = &module->affine, 0;
  if (!std::strcmp(name, "copy_surface")) return *function = &module->copy_surface, 0;
  return *function = std::strstr(name, "letterbox") ? &module->letterbox : &module->any, 0;
}
int cuModuleUnload(Module* module) { return destroy(__func__, module); }
int cuLaunchKernel(int* function, unsigned across, unsigned down, unsigned, unsigned width, unsigned height,
                   unsigned, unsigned, Stream* stream, void*** arguments, void**) {
  INSIDE;
  if (*function == 3) {
    auto const floats = [&](int i) { return static_cast<float*>(*arguments[i]); };
    auto const number = [&](int i) { return *reinterpret_cast<unsigned*>(arguments[i]); };
    twin::submit(stream, [=, x = floats(0), y = floats(1), offsets = floats(2), scale = *reinterpret_cast<float*>(arguments[3]),
                          period = number(4), count = number(5)] {
      for (unsigned at = 0; *function == 3 && at < count && at < across * width; ++at) y[at] = scale * x[at] + offsets[at % period];
    });
    return 0;
  }
  if (*function == 2) {
    twin::submit(stream, [=, copy = *reinterpret_cast<Copy*>(arguments[0]), frame = *arguments[1]] {
      for (unsigned y = 0; y < down * height; ++y)
        for (unsigned x = 0; x < across * width; ++x) copy_block(copy, static_cast<u8*>(frame), x, y);
    });
    return 0;
  }
  void* const settings = *function ? *arguments[0] : nullptr;
  void* const sources = *function ? *arguments[1] : nullptr;
  bool const is_shown = !twin::setting("DOUBLE_FRAMES").empty();
  twin::submit(stream, [=] {
    int value;
    std::memcpy(&value, function, sizeof value);
    if (value && is_shown) show_frame(settings, sources);
  });
  return 0;
}

} // extern "C"
