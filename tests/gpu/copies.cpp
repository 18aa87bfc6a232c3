// Lists every copy that a program asks the driver for: its own, TensorRT's, and those inside CUDA graphs.
// What a kernel moves is not a copy.
//
// The driver loads this library when CUDA_INJECTION64_PATH names it. Each copy is a line on standard
// error, as in "copy: up 4", with its direction and its bytes. The lines come late and in no order.

#include <cupti.h>

#include <cstdio>
#include <cstdlib>

namespace {

constexpr size_t BUFFER_SIZE = 1 << 20;

// A list that lacks some copies would pass for a good result, so any failure ends the program.
void require(bool holds, char const* what) {
  if (holds) return;
  std::fprintf(stderr, "copies.cpp: %s\n", what);
  std::_Exit(1);
}

#define CHECK(call) require((call) == CUPTI_SUCCESS, #call " failed")

char const* direction(CUpti_ActivityMemcpy const& copy) {
  switch (copy.copyKind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD: return "up";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH: return "down";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD: return "within";
    default: return "other";
  }
}

void CUPTIAPI lend(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(BUFFER_SIZE));
  require(*buffer, "out of memory");
  *size = BUFFER_SIZE;
  *most_records = 0;
}

void CUPTIAPI print(CUcontext context, uint32_t stream, uint8_t* buffer, size_t, size_t filled) {
  for (CUpti_Activity* record = nullptr; filled;) {
    CUptiResult read = cuptiActivityGetNextRecord(buffer, filled, &record);
    if (read == CUPTI_ERROR_MAX_LIMIT_REACHED) break;
    require(read == CUPTI_SUCCESS, "a record cannot be read");
    if (record->kind != CUPTI_ACTIVITY_KIND_MEMCPY) continue;
    // Each later version of this record starts with the same fields.
    auto const& copy = *reinterpret_cast<CUpti_ActivityMemcpy*>(record);
    std::fprintf(stderr, "copy: %s %llu\n", direction(copy), static_cast<unsigned long long>(copy.bytes));
  }
  size_t dropped = 0;
  CHECK(cuptiActivityGetNumDroppedRecords(context, stream, &dropped));
  require(!dropped, "CUPTI dropped records");
  std::free(buffer);
}

} // namespace

extern "C" int InitializeInjection() {
  CHECK(cuptiActivityRegisterCallbacks(lend, print));
  CHECK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY));
  std::atexit([] { CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)); });
  return 1;
}
