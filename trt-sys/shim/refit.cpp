#include "refit.h"

#include "trt-sys/src/ffi.rs.h"

namespace trt {

std::unique_ptr<Refitter> create_refitter(Engine const& engine, Size entry) {
  return std::make_unique<Refitter>(engine, entry);
}

Refitter::Refitter(Engine const& engine, Size entry)
    : refitter_(engine.engine_.api(), engine.engine_.api().create_refitter(entry, engine.engine_.self())) {}

bool Refitter::set(rust::Str name, DataType type, rust::Slice<std::uint8_t const> values, I64 count) {
  Weights const weights{from_data_type(refitter_.api(), type), count ? values.data() : nullptr, count};
  return refitter_.call<Fact::set_weights>(std::string(name).c_str(), weights);
}

void Refitter::read_model(Size entry, rust::Slice<std::uint8_t const> model, rust::Slice<std::uint8_t const> path) {
  Api const& api = refitter_.api();
  if (reader_) throw std::logic_error("the refitter has read a model already");
  auto const create = reinterpret_cast<Ptr (*)(Ptr, Ptr, I32)>(entry);
  Ptr const reader = create(refitter_.self(), api.logger(), api.get(Fact::parser_version));
  if (!succeeded(reader)) throw std::runtime_error("createNvOnnxParserRefitter failed");
  reader_ = std::make_unique<Owned<Fact::delete_IParserRefitter>>(api, reader);

  std::string const file(path.begin(), path.end());
  if (reader_->call<Fact::read_weights>(model.data(), model.size(), file.empty() ? nullptr : file.c_str())) return;
  std::string problem = "refitFromBytes failed";
  if (reader_->call<Fact::refit_error_count>() > 0)
    problem += ": " + std::string(to_text(Ref(api, reader_->must<Fact::refit_error>(0)).call<Fact::error_text>()));
  throw std::runtime_error(problem);
}

} // namespace trt
