// TensorRT's double: a layer that is a plugin.
//
// With DOUBLE_NODE set, the parser takes the model's first node for a plugin that makes y from x, and
// the engine runs that plugin. The plan then has the line node=NAME,VERSION,NAMESPACE,WORKSPACE,HEX.
#pragma once

#include <memory>

#include "tensorrt.h"

namespace twin {

#if SINCE(10, 0)
using AnyCreator = IPluginCreatorInterface;
#else
using AnyCreator = IPluginCreator;
#endif

struct CreatorList : IPluginRegistry {
  bool registerCreator(AnyCreator& creator, char const* space) override;
};

// One of a plugin's objects, which is destroyed with it. A function that fails returns null or false.
struct Node;
using SharedNode = std::shared_ptr<Node>;

SharedNode parse_node(void const* model, size_t size);
// Adds the plan's line for the node that this thread parsed last, if its parser is alive.
bool build_node(std::string& lines);
SharedNode load_node(std::string const& line);
// The clone that belongs to a context.
SharedNode attach_node(SharedNode const& node);
bool run_node(Node& node, void const* x, void* y, int rows, cudaStream_t stream);

} // namespace twin
