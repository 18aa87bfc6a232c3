// TensorRT's double: drives a plugin through the release's real interfaces, in the order of the ONNX
// parser's source and of NVIDIA's documentation of the builder and the runtime.

#include "plugins.h"

#include <cstring>
#include <list>
#include <map>
#include <string_view>

extern "C" int cuStreamCreate(cudaStream_t*, unsigned), cuStreamDestroy_v2(cudaStream_t);

#define REQUIRE(condition) ((condition) ? void() : violation("a plugin broke its contract: " #condition))

namespace twin {
namespace {

using Number = std::remove_extent_t<decltype(Dims::d)>;
using Bytes = std::string_view;

#if SINCE(10, 0)
using Creator = IPluginCreatorV3One;
using Plugin = IPluginV3;
using Offer = DynamicPluginTensorDesc;
PluginTensorDesc& desc_of(Offer& offer) { return offer.desc; }
#else
using Creator = IPluginCreator;
using Plugin = IPluginV2DynamicExt;
using Offer = PluginTensorDesc;
PluginTensorDesc& desc_of(Offer& offer) { return offer; }
#endif

// It outlasts exit, so that the leak checker sees who holds the creators.
auto& creators = *new std::map<std::string, Creator*>;

template <class It> std::string key_of(char const* name, It* it) {
  return std::string(name) + "," + it->getPluginVersion() + "," + it->getPluginNamespace();
}

std::string name_of(DataType type) {
  return type == DataType::kFLOAT ? "f32" : type == DataType::kHALF ? "f16" : type == DataType::kINT32 ? "i32" : "?";
}

// An expression is its text, in which n is the dynamic extent.
struct Expression : apiv::VDimensionExpr {
  explicit Expression(std::string text) : text(text) {}
  bool isConstant() const override { return std::isdigit(text[0]); }
  Number getConstantValue() const override { return REQUIRE(isConstant()), std::stoll(text); }
  std::string text;
};

struct Expressions : apiv::VExprBuilder {
  IDimensionExpr const* make(std::string text) { return &all.emplace_back(text); }
  IDimensionExpr const* constant(Number value) override { return ATTEMPT(value) ? make(std::to_string(value)) : nullptr; }
  IDimensionExpr const* operation(DimensionOperation which, IDimensionExpr const& a, IDimensionExpr const& b) override {
    using D = DimensionOperation;
    std::map<D, std::string> names{{D::kSUM, "sum"}, {D::kSUB, "sub"}, {D::kPROD, "prod"}, {D::kFLOOR_DIV, "floor"},
                                   {D::kCEIL_DIV, "ceil"}, {D::kMIN, "min"}, {D::kMAX, "max"}};
    return ATTEMPT() ? make(names[which] + "(" + inner<Expression>(a).text + "," + inner<Expression>(b).text + ")") : nullptr;
  }
  std::list<Object<IDimensionExpr, Expression>> all;
};

PluginTensorDesc describe(std::vector<int> const& shape, DataType type = DataType::kFLOAT) {
  return {dims(shape), type, TensorFormat::kLINEAR, 1};
}

// The tensors with -1 replaced by so many rows.
std::vector<PluginTensorDesc> with_rows(std::vector<PluginTensorDesc> tensors, int rows) {
  for (auto& tensor : tensors)
    if (tensor.dims.d[0] < 0) tensor.dims.d[0] = rows;
  return tensors;
}

} // namespace

bool CreatorList::registerCreator(AnyCreator& given, char const* space) {
  Outcome const outcome = step(__func__);
  if (outcome == Outcome::Throw) throw "not a std::exception";
  Creator* const it = dynamic_cast<Creator*>(&given);
  REQUIRE(it && typeid(given) == typeid(Creator) && !std::strcmp(space, it->getPluginNamespace()));
  check_version(it);
#if !SINCE(10, 0)
  it->setPluginNamespace(space);
  REQUIRE(it->getTensorRTVersion() == it->Creator::getTensorRTVersion());
#endif
  std::string const key = key_of(it->getPluginName(), it);
  return NOTE(key), outcome == Outcome::Succeed && creators.emplace(key, it).second;
}

#include "plugin_interfaces.h"

namespace {

thread_local std::weak_ptr<Node> last_parsed;

SharedNode own(Plugin* plugin, Node const* like = nullptr) {
  if (!plugin) return nullptr;
  auto const node = std::make_shared<Node>(plugin);
  if (like) node->tensors = like->tensors, node->inputs = like->inputs, node->workspace = like->workspace;
  return node;
}

struct Attribute {
  PluginFieldType type;
  int length;
  std::string bytes;
};

// As the parser's fallback importer does. `tensors` has the node's inputs, and then its outputs.
SharedNode import(std::string const& key, char const* layer, std::map<std::string, Attribute> const& attributes,
                  std::vector<PluginTensorDesc> const& tensors, int inputs) {
  if (!creators.count(key)) return nullptr;
  std::vector<PluginField> fields;
  PluginFieldCollection const* const wanted = creators[key]->getFieldNames();
  for (int i = 0; i < wanted->nbFields; ++i) {
    REQUIRE(wanted->fields[i].type == PluginFieldType::kUNKNOWN);
    if (auto const it = attributes.find(wanted->fields[i].name); it != attributes.end())
      fields.emplace_back(it->first.c_str(), it->second.bytes.data(), it->second.type, it->second.length);
  }
  SharedNode const made = own(Node::create(creators[key], layer, {int(fields.size()), fields.data()}));
  if (!made || !attempt("addPlugin")) return nullptr;
  // The network keeps a clone, and the parser destroys its own.
  SharedNode const node = own(made->clone());
  REQUIRE(node && node->key() == key);
  node->tensors = tensors, node->inputs = inputs;

  Object<IExprBuilder, Expressions> builder;
  std::vector<DataType> types, output_types(node->output_count());
  std::vector<DimsExprs> shapes(inputs), output_shapes(output_types.size());
  for (int i = 0; i < inputs; ++i) {
    types.push_back(tensors[i].type);
    Dims const& shape = tensors[i].dims;
    for (int& axis = shapes[i].nbDims; axis < shape.nbDims; ++axis)
      shapes[i].d[axis] = builder.it.make(shape.d[axis] < 0 ? "n" : std::to_string(shape.d[axis]));
  }
  if (!node->infer(types, shapes, builder, output_types, output_shapes)) return nullptr;
  for (size_t i = 0; i < output_types.size(); ++i) {
    std::string text;
    for (int axis = 0; axis < output_shapes[i].nbDims; ++axis) text += " " + inner<Expression>(*output_shapes[i].d[axis]).text;
    note("output", name_of(output_types[i]) + text);
  }
  return inputs + output_types.size() == tensors.size() ? node : nullptr;
}

// Lists every combination of formats that the plugin accepts from `position` on.
void negotiate(Node& node, std::vector<Offer> offers, size_t position, std::string sofar, std::vector<std::string>& found) {
  if (position == offers.size()) return found.push_back(sofar);
  for (DataType type : {DataType::kFLOAT, DataType::kHALF, DataType::kINT8, DataType::kINT32})
    for (TensorFormat format : {TensorFormat::kLINEAR, TensorFormat::kCHW4}) {
      desc_of(offers[position]) = {node.tensors[position].dims, type, format, 1};
      std::string const name = name_of(type) + (format == TensorFormat::kLINEAR ? "" : "/4");
      if (node.accepts(position, offers)) negotiate(node, offers, position + 1, sofar + (position ? " " : "") + name, found);
    }
}

// The plan's line for a node, or nothing. The profile has from one to eight rows.
std::string build(Node& parsed) {
  SharedNode const node = own(parsed.clone(), &parsed);
  std::vector<Offer> offers(node->tensors.size());
  // What comes after the position that is asked about is not valid.
  std::memset(offers.data(), 0x7f, offers.size() * sizeof(Offer));
  std::vector<std::string> found;
  negotiate(*node, offers, 0, "", found);
  for (std::string const& formats : found) note("formats", formats);
  if (found.empty() || !attempt("timePlugin")) return "";
  node->workspace = node->configure(with_rows(node->tensors, 1), with_rows(node->tensors, 8));
  if (context_is_current()) {
    cudaStream_t stream;
    if (cuStreamCreate(&stream, 1)) return "";
    float x[6] = {}, y[6];
    bool const ran = run_node(*attach_node(node), x, y, 2, stream);
    if (cuStreamDestroy_v2(stream), !ran) return "";
  }
  std::string line = node->key() + "," + std::to_string(node->workspace) + ",";
  for (unsigned char byte : node->save()) line += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return line;
}

// The values of one field of a protobuf message. A varint's is its own bytes.
uint64_t varint(Bytes& rest) {
  uint64_t value = 0;
  for (int shift = 0, byte = 128; byte & 128; shift += 7, rest.remove_prefix(1)) value |= uint64_t((byte = rest.at(0)) & 127) << shift;
  return value;
}
std::vector<Bytes> field(Bytes rest, int number) {
  std::vector<Bytes> values;
  while (!rest.empty()) {
    uint64_t const tag = varint(rest);
    Bytes after = rest;
    size_t const size = tag % 8 == 0 ? (varint(after), rest.size() - after.size()) : tag % 8 == 2 ? varint(rest) : tag % 8 == 5 ? 4 : 8;
    if (tag / 8 == number) values.push_back(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return values;
}

// As the parser gives it: integers have 32 bits, and from 8.5 on text ends in a zero.
Attribute attribute_of(Bytes message) {
  std::string floats, ints;
  for (Bytes text : field(message, 4)) return {PluginFieldType::kCHAR, int(text.size()) + SINCE(8, 5), std::string(text) + '\0'};
  for (int number : {2, 7})
    for (Bytes packed : field(message, number)) floats += packed;
  for (int number : {3, 8})
    for (Bytes packed : field(message, number))
      for (int32_t value; !packed.empty(); ints.append(reinterpret_cast<char*>(&value), 4)) value = varint(packed);
  return {floats.empty() ? PluginFieldType::kINT32 : PluginFieldType::kFLOAT32, int((floats + ints).size() / 4), floats + ints};
}

std::vector<PluginTensorDesc> const rows_of_three(2, describe({-1, 3}));

} // namespace

SharedNode parse_node(void const* model, size_t size) {
  Bytes const node = field(field({static_cast<char const*>(model), size}, 7).at(0), 1).at(0);
  std::map<std::string, Attribute> attributes;
  for (Bytes message : field(node, 5)) attributes[std::string(field(message, 1).at(0))] = attribute_of(message);
  auto const text = [&](char const* name, char const* usual) { return attributes.count(name) ? attributes[name].bytes.c_str() : usual; };
  std::string const key = std::string(field(node, 4).at(0)) + "," + text("plugin_version", "1") + "," + text("plugin_namespace", "");
  int const inputs = field(node, 1).size();
  SharedNode const parsed = import(key, std::string(field(node, 3).at(0)).c_str(), attributes, {size_t(inputs + 1), describe({-1, 3})}, inputs);
  return last_parsed = parsed, parsed;
}

bool build_node(std::string& lines) {
  SharedNode const node = last_parsed.lock();
  std::string const line = node ? build(*node) : "";
  if (node) lines += "\nnode=" + line;
  return !node || !line.empty();
}

SharedNode load_node(std::string const& line) {
  size_t const hex = line.rfind(','), workspace = line.rfind(',', hex - 1);
  auto const creator = creators.find(line.substr(0, workspace));
  if (creator == creators.end())
    return logger->log(ILogger::Severity::kERROR, ("getPluginCreator could not find plugin: " + line).c_str()), nullptr;
  std::string saved;
  for (size_t at = hex + 1; at < line.size(); at += 2) saved += char(std::stoi(line.substr(at, 2), nullptr, 16));
  SharedNode const node = own(Node::restore(creator->second, "loaded", saved));
  // TensorRT 8 does not say that it checks.
  REQUIRE(node && node->key() == creator->first);
  node->tensors = rows_of_three, node->inputs = 1, node->workspace = std::stoul(line.substr(workspace + 1));
  return node;
}

SharedNode attach_node(SharedNode const& node) { return node ? own(node->attach(), node.get()) : nullptr; }

bool run_node(Node& node, void const* x, void* y, int rows, cudaStream_t stream) {
  node.scratch.resize(node.workspace);
  bool const ran = node.enqueue(with_rows(node.tensors, rows), &x, &y, node.scratch.data(), stream);
  if (!ran) logger->log(ILogger::Severity::kERROR, "Assertion status == kSTATUS_SUCCESS failed");
  return ran;
}

} // namespace twin

// For the conformance test: the whole life of the plugin "Probe", which has two inputs and two outputs.
extern "C" void double_drive_plugin() {
  using namespace twin;
  using F = PluginFieldType;
  std::map<std::string, Attribute> attributes{{"f32", {F::kFLOAT32, 1, "abcd."}}, {"i32", {F::kINT32, 2, "efghijkl."}},
                                              {"text", {F::kCHAR, 2, "mn."}},     {"f16", {F::kFLOAT16, 9, ""}},
                                              {"unlisted", {F::kCHAR, 1, "o"}}};
#if SINCE(10, 0)
  attributes["i64"] = {F::kINT64, 1, "pqrstuvw."};
#endif
  std::vector const tensors{describe({-1, 3}), describe({5}, DataType::kINT32), describe({-1, 6}, DataType::kHALF), describe({})};
  SharedNode const parsed = import("Probe,2,space", "parsed", attributes, tensors, 2);
  SharedNode const loaded = load_node(build(*parsed));
  loaded->tensors = tensors, loaded->inputs = 2;
  note("workspace", loaded->workspace);
  void* const addresses[] = {(void*)0x100, (void*)0x200, (void*)0x300, (void*)0x400};
  SharedNode const attached = attach_node(loaded);
  for (size_t stream : {0x30, 0x31})
    note("ran", attached->enqueue(with_rows(tensors, 7), addresses, addresses + 2, (void*)0x500, cudaStream_t(stream)));
}
