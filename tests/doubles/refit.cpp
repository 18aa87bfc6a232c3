// TensorRT's double: the refitter, and the parser's reader of weights. It follows engine.cpp in one
// translation unit. With DOUBLE_PARTNER, new weights need others, of that name, as well. With
// DOUBLE_SKIPS a refit only warns that it does nothing.

namespace twin {
namespace {

struct Refitter : apiv::VRefitter, Part {
  explicit Refitter(Engine* engine) : Part("refitter", engine), engine(*engine) { need_context(); }
  Engine& engine;
  // As in TensorRT, the values are read only when they are applied.
  float const* given = nullptr;
  std::string const partner = setting("DOUBLE_PARTNER");

  static int32_t list(char const* name, int32_t size, char const** names) { return size > 0 && (*names = name), 1; }
  int32_t getAllWeights(int32_t size, char const** names) override { return NOTE(size), list("factor", size, names); }
  int32_t getMissingWeights(int32_t size, char const** names) override {
    return NOTE(size), given && !partner.empty() ? list(partner.c_str(), size, names) : 0;
  }
  bool setNamedWeights(char const* name, Weights weights) override {
    bool const is_f32 = weights.type == DataType::kFLOAT;
    if (!ATTEMPT(name, is_f32 ? "f32" : "?", weights.count) || !is_f32 || weights.count != 1) return false;
    return given = static_cast<float const*>(weights.values);
  }
  bool refitCudaEngine() override {
    if (engine.contexts) violation("an engine was refitted under a context");
    auto const skipped = "Weights folded into myelin graph are not refittable. Skipping refitting";
    if (!setting("DOUBLE_SKIPS").empty()) return logger->log(ILogger::Severity::kWARNING, skipped), true;
    return ATTEMPT() && (engine.factor = given ? *given : engine.factor, true);
  }
};

#if SINCE(10, 0)
struct ReadError : nvonnxparser::IParserError {
  char const* desc() const override { return NOTE(), "not a model"; }
};

struct Reader : nvonnxparser::IParserRefitter, Part {
  explicit Reader(Refitter* refitter) : Part("reader", refitter), refitter(*refitter) {}
  Refitter& refitter;
  float factor;
  ReadError error;
  bool refitFromBytes(void const* model, size_t size, char const* path) override {
    factor = factor_in(model, size), refitter.given = &factor;
    return ATTEMPT(size, path ? path : "null") && *static_cast<char const*>(model) == 8;
  }
  int32_t getNbErrors() const override { return NOTE(), 1; }
  ReadError const* getError(int32_t i) const override { return NOTE(i), &error; }
};
#endif

} // namespace
} // namespace twin

extern "C" void* createInferRefitter_INTERNAL(void* engine, void* logger, int32_t version) {
  using namespace twin;
  enter(__func__, logger, version, getInferLibVersion());
  Engine& parent = inner<Engine>(*static_cast<ICudaEngine*>(engine));
  return attempt("createInferRefitter") ? static_cast<IRefitter*>(new Object<IRefitter, Refitter>(&parent)) : nullptr;
}

#if SINCE(10, 0)
extern "C" void* createNvOnnxParserRefitter_INTERNAL(void* refitter, void* logger, int32_t version) {
  using namespace twin;
  enter(__func__, logger, version, NV_ONNX_PARSER_VERSION);
  Refitter& parent = inner<Refitter>(*static_cast<IRefitter*>(refitter));
  if (!attempt("createNvOnnxParserRefitter")) return nullptr;
  return static_cast<nvonnxparser::IParserRefitter*>(new Reader(&parent));
}
#endif
