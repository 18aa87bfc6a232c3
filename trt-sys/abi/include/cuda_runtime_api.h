// TensorRT's headers include this one for two handle types. Declaring them here lets the probe
// and the conformance test compile without a CUDA toolkit.
#pragma once

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
