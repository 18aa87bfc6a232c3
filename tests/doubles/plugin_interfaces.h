// A part of plugins.cpp: the same steps in a plugin's life, through IPluginV3 or IPluginV2DynamicExt.
// Between them they call every method.

struct Layout {
  // Its inputs and then its outputs, with -1 for the number of rows.
  std::vector<PluginTensorDesc> tensors;
  int inputs = 0;
  size_t workspace = 0;
  std::vector<char> scratch;

  int outputs() const { return tensors.size() - inputs; }

  std::vector<DynamicPluginTensorDesc> ranges(std::vector<PluginTensorDesc> const& least, std::vector<PluginTensorDesc> const& most) {
    std::vector<DynamicPluginTensorDesc> all;
    for (size_t i = 0; i < tensors.size(); ++i) all.push_back({tensors[i], least[i].dims, most[i].dims});
    return all;
  }
};

#if SINCE(10, 0)

struct Node : Layout {
  template <class Capability> Capability* get(PluginCapabilityType type) {
    auto* const found = dynamic_cast<Capability*>(it->getCapabilityInterface(type));
    return REQUIRE(found), check_version(found), found;
  }
  Plugin* it;
  IPluginV3OneCore* core = get<IPluginV3OneCore>(PluginCapabilityType::kCORE);
  IPluginV3OneBuild* build = get<IPluginV3OneBuild>(PluginCapabilityType::kBUILD);
  IPluginV3OneRuntime* runtime = get<IPluginV3OneRuntime>(PluginCapabilityType::kRUNTIME);

  explicit Node(Plugin* it) : it(it) { check_version(it), REQUIRE(dynamic_cast<Plugin*>(static_cast<IVersionedInterface*>(it))); }
  ~Node() { delete it; }

  static Plugin* create(Creator* creator, char const* layer, PluginFieldCollection fields) {
    return creator->createPlugin(layer, &fields, TensorRTPhase::kBUILD);
  }
  static Plugin* restore(Creator* creator, char const* layer, std::string const& saved) {
    PluginField const field("saved", saved.data(), PluginFieldType::kUNKNOWN, saved.size());
    PluginFieldCollection const fields{1, &field};
    return creator->createPlugin(layer, &fields, TensorRTPhase::kRUNTIME);
  }
  std::string save() {
    PluginFieldCollection const* const all = runtime->getFieldsToSerialize();
    REQUIRE(all->nbFields == 1 && all->fields->type == PluginFieldType::kUNKNOWN && !std::strcmp(all->fields->name, "saved"));
    return std::string(static_cast<char const*>(all->fields->data), all->fields->length);
  }

  std::string key() { return key_of(core->getPluginName(), core); }
  Plugin* clone() { return it->clone(); }
  Plugin* attach() { return runtime->attachToContext(nullptr); }
  int output_count() { return build->getNbOutputs(); }

  bool infer(std::vector<DataType> const& types, std::vector<DimsExprs> const& shapes, IExprBuilder& builder,
             std::vector<DataType>& output_types, std::vector<DimsExprs>& output_shapes) {
    return !build->getOutputDataTypes(output_types.data(), output_types.size(), types.data(), inputs) &&
           !build->getOutputShapes(shapes.data(), inputs, nullptr, 0, output_shapes.data(), output_shapes.size(), builder);
  }
  bool accepts(int position, std::vector<Offer> const& offers) {
    return build->supportsFormatCombination(position, offers.data(), inputs, outputs());
  }
  size_t configure(std::vector<PluginTensorDesc> const& least, std::vector<PluginTensorDesc> const& most) {
    auto const all = ranges(least, most);
    REQUIRE(!build->configurePlugin(all.data(), inputs, all.data() + inputs, outputs()));
    REQUIRE(!build->getNbTactics() && !build->getValidTactics(nullptr, 0) && !build->getTimingCacheID() && !build->getMetadataString());
    REQUIRE(build->getFormatCombinationLimit() == build->IPluginV3OneBuild::getFormatCombinationLimit());
    return build->getWorkspaceSize(all.data(), inputs, all.data() + inputs, outputs());
  }
  bool enqueue(std::vector<PluginTensorDesc> const& all, void const* const* from, void* const* to, void* memory, cudaStream_t stream) {
    REQUIRE(!runtime->setTactic(0) && !runtime->onShapeChange(all.data(), inputs, all.data() + inputs, outputs()));
    return !runtime->enqueue(all.data(), all.data() + inputs, from, to, memory, stream);
  }
};

#else

// It has the header's own answers to the methods that a plugin need not have.
struct Plain : Plugin {
  Plugin* clone() const override { return nullptr; }
};

struct Node : Layout {
  Plugin* it;
  // Users' code may use `delete` where TensorRT calls `destroy`.
  bool is_deleted = false;

  explicit Node(Plugin* it) : it(it) {
    Plain plain;
    IPluginV2Ext *old = it, *real = &plain;
    REQUIRE(static_cast<IPluginV2*>(old)->getTensorRTVersion() == static_cast<IPluginV2*>(real)->getTensorRTVersion());
    REQUIRE(old->getOutputDimensions(0, nullptr, 0).nbDims == real->getOutputDimensions(0, nullptr, 0).nbDims);
    REQUIRE(old->getWorkspaceSize(1) == real->getWorkspaceSize(1));
    REQUIRE(old->enqueue(1, nullptr, nullptr, nullptr, nullptr) == real->enqueue(1, nullptr, nullptr, nullptr, nullptr));
    // As numbers, since a slot that was left empty gives 7.
    auto const answers = [](IPluginV2Ext* plugin) {
      bool const all[] = {plugin->supportsFormat(DataType::kFLOAT, TensorFormat::kLINEAR),
                          plugin->isOutputBroadcastAcrossBatch(0, nullptr, 0), plugin->canBroadcastInputAcrossBatch(0)};
      return std::string(reinterpret_cast<char const*>(all), sizeof all);
    };
    REQUIRE(answers(old) == answers(real));
    it->setPluginNamespace(std::string(it->getPluginNamespace()).c_str());
  }
  ~Node() {
    it->detachFromContext(), it->terminate();
    if (is_deleted) delete static_cast<IPluginV2*>(it);
    else it->destroy();
  }

  static Plugin* cast(IPluginV2* made) { return REQUIRE(!made || dynamic_cast<Plugin*>(made)), static_cast<Plugin*>(made); }
  static Plugin* create(Creator* creator, char const* layer, PluginFieldCollection fields) {
    return cast(creator->createPlugin(layer, &fields));
  }
  static Plugin* restore(Creator* creator, char const* layer, std::string const& saved) {
    return cast(creator->deserializePlugin(layer, saved.data(), saved.size()));
  }
  std::string save() {
    std::string saved(it->getSerializationSize(), '?');
    return it->serialize(saved.data()), is_deleted = true, saved;
  }

  std::string key() { return key_of(it->getPluginType(), it); }
  Plugin* clone() { return cast(static_cast<IPluginV2*>(it)->clone()); }
  Plugin* attach() {
    Plugin* const clone = it->clone();
    REQUIRE(!clone->initialize());
    return clone->attachToContext(nullptr, nullptr, nullptr), clone;
  }
  int output_count() { return it->getNbOutputs(); }

  bool infer(std::vector<DataType> const& types, std::vector<DimsExprs> const& shapes, IExprBuilder& builder,
             std::vector<DataType>& output_types, std::vector<DimsExprs>& output_shapes) {
    for (size_t i = 0; i < output_types.size(); ++i) {
      output_types[i] = it->getOutputDataType(i, types.data(), inputs);
      output_shapes[i] = it->getOutputDimensions(i, shapes.data(), inputs, builder);
      REQUIRE(output_shapes[i].nbDims >= 0);
    }
    return true;
  }
  bool accepts(int position, std::vector<Offer> const& offers) {
    return it->supportsFormatCombination(position, offers.data(), inputs, outputs());
  }
  size_t configure(std::vector<PluginTensorDesc> const& least, std::vector<PluginTensorDesc> const& most) {
    auto const all = ranges(least, most);
    it->configurePlugin(all.data(), inputs, all.data() + inputs, outputs());
    return it->getWorkspaceSize(most.data(), inputs, most.data() + inputs, outputs());
  }
  // The runtime need not configure a plugin first.
  bool enqueue(std::vector<PluginTensorDesc> const& all, void const* const* from, void* const* to, void* memory, cudaStream_t stream) {
    return !it->enqueue(all.data(), all.data() + inputs, from, to, memory, stream);
  }
};

#endif
