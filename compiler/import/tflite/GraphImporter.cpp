#include "import/tflite/GraphImporter.h"

#include "analysis/Sources.h"
#include "import/build/Limits.h"
#include "import/tflite/operators/Operators.h"

#include "llvm/ADT/ScopeExit.h"

#include <set>

using namespace mlir;

namespace ferrule::importer::tflite {

bool ModelImport::attempt(Location loc, function_ref<void()> action) {
  try {
    action();
    return true;
  } catch (const Refusal &refusal) {
    if (!refusal.reason.empty())
      emitError(loc) << refusal.reason;
    hasFailed = true;
    return false;
  }
}

Tensors GraphImporter::call(ModelImport &model, Builder &builder, int64_t number,
                            ArrayRef<Tensor> arguments) {
  require(model.depth < kMaxCallDepth, "subgraphs call one another more than {0} deep",
          kMaxCallDepth);
  ++model.depth;
  llvm::scope_exit leave([&] { --model.depth; });
  GraphImporter callee(model, number);
  auto inputs = listOf(callee.graph.inputs());
  require(inputs.size() == arguments.size(), "subgraph {0} takes {1} inputs, not {2}", number,
          inputs.size(), arguments.size());
  for (auto [index, argument] : llvm::zip(inputs, arguments))
    callee.define(builder, index, argument);
  callee.importOperators();
  return llvm::map_to_vector<2>(listOf(callee.graph.outputs()), [&](int32_t index) -> Tensor {
    return callee.read(builder, index);
  });
}

std::string GraphImporter::nameOf(int64_t index) const {
  StringRef name = textOf(declared(index).name());
  if (!name.empty())
    return name.str();
  return (number == 0 ? "" : "graph" + std::to_string(number) + "_") + "tensor" +
         std::to_string(index);
}

ModelTensor GraphImporter::describe(int64_t index) const {
  std::string name = nameOf(index);
  try {
    return model.file.describe(declared(index));
  } catch (const Refusal &refusal) {
    refuse("tensor '{0}': {1}", name, refusal.reason);
  }
}

ModelTensor GraphImporter::read(Builder &builder, int64_t index) {
  if (auto known = values.find(index); known != values.end())
    return known->second;
  ModelTensor described = describe(index);
  if (std::optional<ModelTensor> constant = model.file.constant(builder, declared(index)))
    return values[index] = *constant;
  if (model.hasFailed)
    throw Refusal{};
  refuse("tensor '{0}' is read before anything computes it", nameOf(index));
}

void GraphImporter::define(Builder &builder, int64_t index, Tensor value) {
  ModelTensor described = describe(index);
  require(!values.contains(index), "tensor '{0}' is computed twice", nameOf(index));
  // An operator that moves uint8 may have a scale on only one side.
  if (described.typeInFile() == DType::U8 && value.type != described.type &&
      (value.type == DType::U8 || (value.type == DType::I8 && model.keepsRounding)))
    value = flipSign(builder, value);
  require(described.type == value.type, "tensor '{0}' is declared as {1}, but computed as {2}",
          nameOf(index), described.typeInFile(), value.type);
  if (described.size() == value.size() && !model.isResized) {
    values[index] = described.holding(builder.reshape(value, described.shape));
    return;
  }
  // Where the converter did not know a shape, it left it out or wrote 1 for a size.
  bool isUnknown = model.isResized || described.rank() == 0 ||
                   llvm::is_contained(listOf(declared(index).open_shape()), -1);
  require(isUnknown && described.scales.size() <= 1,
          "tensor '{0}' is declared with shape {1}, but computed with {2}", nameOf(index),
          described.shape, value.shape);
  require(allFixed(value.shape), "the shape of tensor '{0}' depends on the data", nameOf(index));
  values[index] = described.holding(value);
}

SmallVector<const file::Operator *> GraphImporter::neededFor(ArrayRef<int32_t> wanted) const {
  SmallVector<const file::Operator *> all = listOf(graph.operators());
  if (wanted.empty())
    return all;
  std::set<int32_t> needed(wanted.begin(), wanted.end());
  SmallVector<const file::Operator *> kept;
  for (const file::Operator *op : llvm::reverse(all)) {
    auto outputs = listOf(op->outputs());
    if (!outputs.empty() && llvm::none_of(outputs, [&](int32_t i) { return needed.contains(i); }))
      continue;
    kept.push_back(op);
    for (int32_t input : listOf(op->inputs()))
      needed.insert(input);
  }
  std::ranges::reverse(kept);
  return kept;
}

void GraphImporter::importOperators(ArrayRef<int32_t> wanted) {
  for (const file::Operator *op : neededFor(wanted)) {
    require(++model.nodeCount <= kMaxNodes, "the model has more than {0} operators", kMaxNodes);
    // A subgraph that calls itself would otherwise report the same fault at every depth.
    if (model.hasFailed && model.depth > 0)
      throw Refusal{};
    importOperator(*op);
  }
}

void GraphImporter::importOperator(const file::Operator &op) {
  // An operator has no name, so it goes by its result. That lists all the converter fused into it.
  auto outputs = listOf(op.outputs());
  std::string kind = model.file.nameOf(op);
  std::string name = outputs.empty() ? "" : StringRef(nameOf(outputs[0])).split(';').first.str();
  if (name.empty() || !model.nodeNames.insert(name).second)
    name += (name.empty() ? StringRef(kind).lower() : "") + "#" + std::to_string(model.nodeCount);
  Location loc = Source{name, kind}.toLocation(model.function.builder.getContext());
  model.attempt(loc, [&] {
    file::Code code = model.file.codeOf(op);
    require(code != file::Code::CUSTOM, "the custom operator '{0}' is not supported", kind);
    auto found = operatorTable().find(code);
    require(found != operatorTable().end(), "the operator {0} is not supported", kind);
    Node(*this, op, loc).import(found->second);
  });
}

} // namespace ferrule::importer::tflite
