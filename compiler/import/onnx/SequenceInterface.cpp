#include "import/onnx/SequenceInterface.h"

#include "import/build/Limits.h"
#include "import/build/PackedSequences.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

std::string itemName(const std::string &sequence, size_t position) {
  return sequence + "." + std::to_string(position);
}

onnx::NodeProto &addProducer(onnx::GraphProto &graph, const char *op, const std::string &output) {
  onnx::NodeProto &node = *graph.add_node();
  node.set_op_type(op);
  node.add_output(output);
  return node;
}

/// `input`, which has its items' type, as an input for each item that `options` has a shape for.
bool addItems(onnx::GraphProto &graph, onnx::ValueInfoProto input, const ImportOptions &options) {
  std::string sequence = input.name();
  auto isGiven = [&](size_t position) {
    return llvm::any_of(options.shapes, [&](StringRef option) {
      return option.rsplit('=').first == itemName(sequence, position);
    });
  };
  if (!isGiven(0))
    return false;
  // A name says that sizes are equal within an item, and not between items.
  if (input.type().tensor_type().has_shape())
    for (auto &size : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
      size.clear_dim_param();
  onnx::NodeProto &node = addProducer(graph, "SequenceConstruct", sequence);
  for (size_t position = 0; isGiven(position); ++position) {
    input.set_name(itemName(sequence, position));
    node.add_input(input.name());
    *graph.add_input() = input;
  }
  return true;
}

void addLengthAxis(onnx::ValueInfoProto &input) {
  if (!input.type().tensor_type().has_shape())
    return;
  auto &sizes = *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
  sizes.Add()->set_dim_param(input.name() + "_length");
  std::rotate(sizes.pointer_begin(), sizes.pointer_end() - 1, sizes.pointer_end());
}

} // namespace

llvm::StringSet<> flattenInputs(onnx::GraphProto &graph, ImportOptions &options) {
  llvm::StringSet<> stacks;
  google::protobuf::RepeatedPtrField<onnx::ValueInfoProto> declared;
  declared.Swap(graph.mutable_input());
  for (onnx::ValueInfoProto &input : declared) {
    if (input.type().has_optional_type()) {
      auto empties = [&](StringRef option) {
        return option.consume_front(input.name()) && option.equals_insensitive("=none");
      };
      if (std::erase_if(options.constants, empties) > 0) {
        addProducer(graph, "Optional", input.name());
        continue;
      }
      *input.mutable_type() = onnx::TypeProto(input.type().optional_type().elem_type());
    }
    if (input.type().sequence_type().elem_type().has_tensor_type()) {
      *input.mutable_type() = onnx::TypeProto(input.type().sequence_type().elem_type());
      if (addItems(graph, input, options))
        continue;
      addLengthAxis(input);
      stacks.insert(input.name());
    }
    *graph.add_input() = input;
  }
  return stacks;
}

Tensor sequenceOfRows(Builder &b, const Tensor &rows) {
  require(rows.rank() > 0, "it is a sequence, so its shape starts with the length");
  int64_t length = rows.shape[0].constant().value_or(INT64_MAX);
  if (length > kMaxUnrolled)
    return packedSequence(Packing::kStacked, rows);
  Shape item(ArrayRef(rows.shape).drop_front());
  return Tensor::sequence(rows.type, llvm::map_to_vector<0>(axisRange(0, length), [&](int64_t i) {
                            return b.reshape(b.sliceAxis(rows, 0, i, 1), item);
                          }));
}

SmallVector<std::pair<std::string, Tensor>, 1> flattenOutput(const std::string &name,
                                                             const Tensor &value) {
  SmallVector<std::pair<std::string, Tensor>, 1> named;
  for (const Tensor &part : flattened(value)) {
    if (value.items && !value.packedAxis)
      named.emplace_back(itemName(name, named.size()), part);
    else
      named.emplace_back(named.empty() ? name : name + ".ends" + std::to_string(*value.packedAxis),
                         part);
  }
  return named;
}

} // namespace ferrule::importer
