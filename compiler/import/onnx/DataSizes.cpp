#include "import/onnx/DataSizes.h"

#include "analysis/Sources.h"
#include "import/build/LateChecks.h"
#include "import/build/Limits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// The tensors whose elements, one after another, are those of `value`. Empty if it computes them.
SmallVector<Value> piecesOf(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op))
    return {op->getOperand(0)};
  if (auto concat = dyn_cast_if_present<tensor::ConcatOp>(op); concat && concat.getDim() == 0)
    return concat.getInputs();
  auto cast = dyn_cast_if_present<linalg::GenericOp>(op);
  if (cast && cast.getNumDpsInputs() == 1 && cast.getBody()->getOperations().size() == 2 &&
      isa<arith::ExtSIOp>(cast.getBody()->front()) &&
      llvm::all_of(cast.getIndexingMapsArray(), [](AffineMap map) { return map.isIdentity(); }))
    return {cast.getDpsInputs().front()};
  return {};
}

/// A shape is often a few known sizes around one from the data, and the known ones must stay so.
void appendSizes(Builder &b, const Tensor &x, int64_t most, Shape &sizes, int64_t depth = 0) {
  if (std::optional<Shape> known = b.knownSizes(x)) {
    sizes.append(*known);
    return;
  }
  SmallVector<Value> pieces = depth < kMaxCallDepth ? piecesOf(x.value) : SmallVector<Value>();
  auto holdsSizes = [](Value piece) {
    auto type = cast<ShapedType>(piece.getType());
    return type.hasStaticShape() && type.getElementTypeBitWidth() >= 32;
  };
  if (!pieces.empty() && llvm::all_of(pieces, holdsSizes)) {
    for (Value piece : pieces) {
      auto type = cast<ShapedType>(piece.getType());
      Tensor part{type.getElementTypeBitWidth() == 64 ? DType::I64 : DType::I32,
                  llvm::to_vector_of<Dim, 4>(type.getShape()), piece};
      appendSizes(b, part, most, sizes, depth + 1);
    }
    return;
  }
  auto find = [&] {
    Finding found;
    Tensor list = b.reshape(x, {x.size()});
    for (int64_t k = 0; k < x.size().constant(); ++k) {
      Scalar value = b.load(list, {k}).to(DType::I64);
      found.sizes.push_back(b.sizeFromData(value, most));
      checkOnData(b, equal(value, found.sizes.back()),
                  llvm::formatv("{0} must be from 0 to {1}, the bound from --shape",
                                found.sizes.back(), most));
    }
    return found;
  };
  sizes.append(findOnce(b, "values " + identityOf(b, x), find).sizes);
}

} // namespace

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

Shape sizesFromValues(Node &node, const Tensor &x, int64_t i) {
  if (std::optional<Shape> known = node.knownSizes(x))
    return *known;
  if (x.size().constant().value_or(INT64_MAX) > kMaxRank)
    node.refuseUnknown(i);
  std::string name = sourcesOf(node.loc()).front().name + "_size";
  std::optional<int64_t> most = node.boundOn(name);
  if (!most)
    node.refuseUnknown(i,
                       "; or bound the sizes that it gives, as in --shape '" + name + "=0..1000'");
  Shape sizes;
  appendSizes(node, x, *most, sizes);
  return sizes;
}

void checkDataSizes(Builder &b, Relation relation) {
  // In lowest terms, so that the layers of a stack that all need one element share one check.
  if (!relation.isEquality) {
    std::map<unsigned, int64_t> origin;
    for (auto [position, bounds] : relation.gap.symbols())
      origin[position] = 0;
    relation.gap = relation.gap.floorDiv(
        std::max<int64_t>((relation.gap - relation.gap.valueAt(origin)).content(), 1));
  }
  std::string text = sentenceFor(relation);
  findOnce(b, "check " + text, [&] {
    // Later stages have a producer write into its consumer's buffer, so the check goes as early as
    // it can.
    OpBuilder &outer = b.owner().builder;
    OpBuilder::InsertionGuard guard(outer);
    Operation *found = b.owner().symbols[*relation.gap.lastDataSize()].getDefiningOp();
    if (found && found->getBlock() == outer.getInsertionBlock())
      outer.setInsertionPointAfter(found);
    else
      outer.setInsertionPointToStart(outer.getInsertionBlock());
    Builder early = b.at(b.loc());
    checkOnData(early, areMet(early, relation), text);
    return Finding();
  });
}

} // namespace ferrule::importer
