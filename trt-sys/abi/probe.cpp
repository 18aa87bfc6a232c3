// Prints the ABI table of the TensorRT headers that it is compiled against; see ./generate.
// The compiler supplies every number. Needs -fno-access-control and -O0.

#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <optional>
#include <type_traits>
#include <utility>

#include "../shim/types.h"

// Not every release has these. Where one is missing its stand-in is found, which has no members.
namespace absent {
class IEngineInspector;
class IInt8EntropyCalibrator2;
class InterfaceInfo;
class IOutputAllocator;
class IProgressMonitor;
class IRuntimeCache;
class IRuntimeConfig;
class ISerializationConfig;
class IVersionedInterface;
class APILanguage;
class CalibrationAlgoType;
class ComputeCapability;
class DynamicShapesKernelSpecializationStrategy;
class ExecutionContextAllocationStrategy;
class HardwareCompatibilityLevel;
class LayerInformationFormat;
class MemoryPoolType;
class PreviewFeature;
class SerializationFlag;
class TensorIOMode;
namespace apiv {
class VEngineInspector;
class VRuntimeCache;
class VRuntimeConfig;
class VSerializationConfig;
} // namespace apiv
} // namespace absent

namespace absent_parser {
class IParserRefitter;
}
namespace nvonnxparser {
using namespace absent_parser;
}

namespace nvinfer1 {
using namespace absent;
namespace apiv {
using namespace absent::apiv;
}
} // namespace nvinfer1

namespace nv {
using namespace nvinfer1;
using namespace nvinfer1::apiv;
using nvonnxparser::IParser;
using nvonnxparser::IParserError;
using nvonnxparser::IParserRefitter;
using Severity = ILogger::Severity;
} // namespace nv

using namespace trt;
using Fact = std::optional<long>;

// ---- Layouts ----

using Extent = std::remove_extent_t<decltype(nv::Dims::d)>;
using Dims = DimsOf<Extent>;
static_assert(std::is_same_v<Extent, I32> || std::is_same_v<Extent, I64>);
static_assert(std::is_same_v<decltype(nv::Dims::nbDims), I32>);
static_assert(std::is_trivially_copyable_v<nv::Dims> && sizeof(nv::Dims) == sizeof(Dims));
static_assert(offsetof(nv::Dims, nbDims) == offsetof(Dims, rank));
static_assert(offsetof(nv::Dims, d) == offsetof(Dims, extents) && nv::Dims::MAX_DIMS == max_rank);

static_assert(std::is_trivially_copyable_v<nv::Weights> && sizeof(nv::Weights) == sizeof(Weights));
static_assert(offsetof(nv::Weights, type) == offsetof(Weights, type) && sizeof(nv::Weights::type) == sizeof(I32));
static_assert(offsetof(nv::Weights, values) == offsetof(Weights, values));
static_assert(offsetof(nv::Weights, count) == offsetof(Weights, count) && sizeof(nv::Weights::count) == sizeof(I64));

template <class Real> struct CheckedInfo {
  static_assert(std::is_trivially_copyable_v<Real> && sizeof(Real) == sizeof(InterfaceInfo));
  static_assert(offsetof(Real, kind) == offsetof(InterfaceInfo, kind));
  static_assert(offsetof(Real, major) == offsetof(InterfaceInfo, major_version));
  static_assert(offsetof(Real, minor) == offsetof(InterfaceInfo, minor_version));
  using type = InterfaceInfo;
};

// ---- A real signature in the shim's types ----

template <class T> struct Is {
  using type = T;
};

template <class T> auto erase() {
  using Target = std::remove_cv_t<std::remove_pointer_t<std::remove_reference_t<T>>>;
  if constexpr (std::is_pointer_v<T> || std::is_reference_v<T>) {
    if constexpr (std::is_same_v<Target, char>) return Is<Str>{};
    else if constexpr (std::is_same_v<Target, nv::Dims>) return Is<Dims const*>{};
    else return Is<Ptr>{};
  } else if constexpr (std::is_enum_v<T>) return Is<std::underlying_type_t<T>>{};
  else if constexpr (std::is_same_v<T, nv::Dims>) return Is<Dims>{};
  else if constexpr (std::is_same_v<T, nv::Weights>) return Is<Weights>{};
  else if constexpr (std::is_same_v<T, nv::InterfaceInfo>) return CheckedInfo<T>{};
  else return Is<T>{};
}
template <class T> using Erased = typename decltype(erase<T>())::type;

// ---- Slots ----

// Reads the slot out of a pointer to a virtual method, as the Itanium C++ ABI defines it.
template <class Member> Fact slot_of(Member member) {
  struct {
    long pointer, adjustment;
  } parts;
  static_assert(sizeof parts == sizeof member);
  std::memcpy(&parts, &member, sizeof parts);
#ifdef __aarch64__
  bool plain_virtual = parts.adjustment == 1;
#else
  bool plain_virtual = parts.adjustment == 0 && parts.pointer % 2 == 1;
#endif
  return plain_virtual ? Fact(parts.pointer / sizeof(void*)) : std::nullopt;
}

// The slot of the overload that takes `Args`, if its signature is the wanted one.
template <class Wanted, class Result, class... Args, class Member> Fact slot_if(Member member) {
  return std::is_same_v<Erased<Result>(Erased<Args>...), Wanted> ? slot_of(member) : std::nullopt;
}

// A parameter pack cannot be deduced from an overloaded name, so there is a picker per arity.
template <int N> using Arity = std::integral_constant<int, N>;
template <class> struct ArityOf;
template <class R, class... A> struct ArityOf<R(A...)> : Arity<sizeof...(A)> {};

#define PICK(n, qualifier, ...)                                                                    \
  Fact pick(Arity<n>, R (C::*member)(__VA_ARGS__) qualifier) {                                     \
    return slot_if<W, R, ##__VA_ARGS__>(member);                                                   \
  }
#define PICKERS(q)                                                                                 \
  template <class W, class C, class R> PICK(0, q)                                                  \
  template <class W, class C, class R, class A> PICK(1, q, A)                                      \
  template <class W, class C, class R, class A, class B> PICK(2, q, A, B)                          \
  template <class W, class C, class R, class A, class B, class D> PICK(3, q, A, B, D)              \
  template <class W, class C, class R, class A, class B, class D, class E> PICK(4, q, A, B, D, E)  \
  template <class W, class C, class R, class A, class B, class D, class E, class F>                \
  PICK(5, q, A, B, D, E, F)
PICKERS()
PICKERS(const)

// A destructor has no address. `delete` on an object whose slots each report their own number
// shows which one the compiler calls.
Fact called;
template <int Slot> void report(void*) { called = Slot; }

template <int... Slots> auto reporting_vtable(std::integer_sequence<int, Slots...>) {
  return std::array<void (*)(void*), sizeof...(Slots)>{report<Slots>...};
}

template <class T> Fact deleting_slot() {
  static auto const vtable = reporting_vtable(std::make_integer_sequence<int, 128>{});
  void const* object = vtable.data();
  called.reset();
  if constexpr (std::has_virtual_destructor_v<T>) delete reinterpret_cast<T*>(&object);
  return called;
}

#include "plugins.h"

// ---- Output ----

void print(char const* key, Fact fact) {
  if (fact) std::printf("%s = %ld\n", key, *fact);
  else std::printf("%s = none\n", key);
}

template <class Type, class Question> Fact ask(Question question) {
  if constexpr (std::is_invocable_v<Question, Is<Type>>) return question(Is<Type>{});
  else return std::nullopt;
}

// The value of `answer`, in which T is `subject`; nothing if `needs` does not compile.
#define T typename decltype(is)::type
#define MEMBER(name) decltype(is)::type::name
#define ASK(subject, needs, ...)                                                                   \
  ask<nv::subject>([](auto is) -> decltype(void(needs), Fact()) { return __VA_ARGS__; })

// A method added to an interface comes after all of its slots.
template <class Interface> struct Extended : Interface {
  virtual void past_the_end() {}
};
#define SLOT_COUNT(name) ASK(name, sizeof(T), slot_of(&Extended<T>::past_the_end))

// Named with its class, getInterfaceInfo is called directly, and it never looks at the object.
template <class Interface> auto info_of() -> decltype(std::declval<Interface&>().getInterfaceInfo()) {
  alignas(Interface) static char object[sizeof(Interface)];
  return reinterpret_cast<Interface*>(object)->Interface::getInterfaceInfo();
}
#define VERSION(name, field) ASK(name, info_of<T>(), info_of<T>().field)

int main() {
#ifdef TRT_MAJOR_RTX
  char const* flavor = "tensorrt-rtx";
#else
  char const* flavor = "tensorrt";
#endif
  std::printf("# %s-%d.%d\n# Generated by abi/generate. Do not edit.\n", flavor, NV_TENSORRT_MAJOR,
              NV_TENSORRT_MINOR);

#define SLOT(method, ...) pick<__VA_ARGS__>(ArityOf<__VA_ARGS__>{}, &MEMBER(method))
#define TRT_CLASS(name)                                                                            \
  print(TRT_DELETE_KEY(name), ASK(name, sizeof(T), deleting_slot<T>()));                           \
  print(TRT_IMPL_KEY(name), ASK(name, &MEMBER(mImpl), offsetof(T, mImpl)));
#define TRT_CALL(id, owner, method, ...)                                                           \
  print(TRT_CALL_KEY(owner, method, __VA_ARGS__),                                                  \
        ASK(owner, SLOT(method, __VA_ARGS__), SLOT(method, __VA_ARGS__)));
#define TRT_ENUM(id, owner, name)                                                                  \
  print(TRT_ENUM_KEY(owner, name), ASK(owner, MEMBER(name), static_cast<long>(MEMBER(name))));
#define TRT_VALUE(id, key, ...) print(key, __VA_ARGS__);
#include "../shim/calls.def"
}
