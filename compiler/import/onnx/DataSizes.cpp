#include "import/onnx/DataSizes.h"

#include "import/build/Limits.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule::importer {

std::string identityOf(Builder &b, const Tensor &x) {
  if (!isFloat(x.type) && x.size().bounds().max <= kMaxRank)
    if (std::optional<Shape> known = b.knownSizes(x))
      return llvm::formatv("{0}", *known);
  Value value = x.value;
  while (value &&
         isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return llvm::formatv("{0}", value ? value.getAsOpaquePointer() : x.elements.getAsOpaquePointer());
}

Finding findOnce(Builder &b, const std::string &key, function_ref<Finding()> find) {
  Function &function = b.owner();
  Block *here = function.builder.getInsertionBlock();
  for (Block *block = here; block; block = block->getParentOp()->getBlock())
    if (auto known = function.findings.find({block, key}); known != function.findings.end())
      return known->second;
  Finding found = find();
  return function.findings[{here, key}] = found;
}

Dim sizeOf(Builder &b, const Tensor &count, const Dim &most) {
  if (std::optional<Shape> known = b.knownSizes(count))
    return known->front();
  auto find = [&] { return Finding{{b.sizeFromData(b.load(b.reshape(count, {}), {}), most)}}; };
  return findOnce(b, "size " + identityOf(b, count) + " of " + most.str(), find).sizes.front();
}

} // namespace ferrule::importer
