#include "import/onnx/DataSizes.h"

#include "import/build/KnownValues.h"
#include "import/build/LateChecks.h"
#include "import/build/Limits.h"
#include "import/build/Rooms.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// The tensors whose elements, one after another, are those of `value`. Empty if it computes them.
SmallVector<Value> joinedFrom(Value value) {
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

/// A list of sizes or scales, as a tensor.
std::optional<Tensor> asList(Value value) {
  auto type = cast<ShapedType>(value.getType());
  Type element = type.getElementType();
  if (!type.hasStaticShape() ||
      !(element.isF32() || element.isInteger(32) || element.isInteger(64)))
    return std::nullopt;
  DType integer = element.isInteger(64) ? DType::I64 : DType::I32;
  return Tensor{element.isF32() ? DType::F32 : integer, llvm::to_vector_of<Dim, 4>(type.getShape()),
                value};
}

void appendPieces(Builder &b, const Tensor &x, Tensors &pieces, int64_t depth) {
  bool isOpaque = !x.value || depth == kMaxCallDepth || b.owner().known.of(x.value);
  SmallVector<Value> parts = isOpaque ? SmallVector<Value>() : joinedFrom(x.value);
  if (parts.empty() || !llvm::all_of(parts, [](Value part) { return asList(part).has_value(); })) {
    pieces.push_back(b.reshape(x, {x.size()}));
    return;
  }
  for (Value part : parts)
    appendPieces(b, *asList(part), pieces, depth + 1);
}

std::string keyOf(Builder &b, const ListedSize &entry) {
  return llvm::formatv("value {0} of {1}", entry.position, identityOf(b, entry.list));
}

const Finding *findEarlier(Builder &b, const std::string &key) {
  Function &function = b.owner();
  for (Block *block = function.builder.getInsertionBlock(); block;
       block = block->getParentOp()->getBlock())
    if (auto known = function.findings.find({block, key}); known != function.findings.end())
      return &known->second;
  return nullptr;
}

/// Exporters compute on whole shapes, as in `Where(Equal(shape, -1), 1, shape)`. One size from the
/// data need not hide the others, if that size is found first.
std::optional<Shape> sizesAroundGaps(Builder &b, const Tensor &list) {
  SmallVector<Value> gaps = b.owner().known.gapsBehind(list.value);
  if (gaps.empty() || !llvm::all_of(gaps, [](Value gap) { return asList(gap).has_value(); }))
    return std::nullopt;
  SmallVector<Shape, 0> filling;
  for (Value gap : gaps) {
    Shape &sizes = filling.emplace_back();
    for (const Tensor &piece : piecesOf(b, *asList(gap))) {
      std::optional<Shape> known = b.knownSizes(piece);
      for (int64_t k = 0; k < piece.size().constant(); ++k)
        sizes.push_back(known ? (*known)[k] : ListedSize{std::nullopt, piece, k}.size(b));
    }
  }
  return b.owner().known.supposing(list.value, gaps, filling);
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
  if (const Finding *earlier = findEarlier(b, key))
    return *earlier;
  Finding found = find();
  return b.owner().findings[{b.owner().builder.getInsertionBlock(), key}] = found;
}

Dim sizeOf(Builder &b, const Tensor &count, const Dim &most) {
  if (std::optional<Shape> known = b.knownSizes(count))
    return known->front();
  auto find = [&] { return Finding{{b.sizeFromData(b.load(b.reshape(count, {}), {}), most)}}; };
  return findOnce(b, "size " + identityOf(b, count) + " of " + most.str(), find).sizes.front();
}

Tensors piecesOf(Builder &b, const Tensor &x) {
  Tensors pieces;
  appendPieces(b, x, pieces, 0);
  return pieces;
}

Scalar ListedSize::value(Builder &b) const {
  return known ? b.scalar(DType::I64, *known) : b.load(list, {position}).to(DType::I64);
}

Dim ListedSize::size(Builder &b) const {
  if (known)
    return *known;
  auto find = [&] { return Finding{{sizeOfValue(b, value(b), list)}}; };
  return findOnce(b, keyOf(b, *this), find).sizes.front();
}

SmallVector<ListedSize, 0> listSizes(Node &node, const Tensor &x, int64_t i) {
  SmallVector<ListedSize, 0> entries;
  if (std::optional<Shape> known = node.knownSizes(x)) {
    for (const Dim &size : *known)
      entries.push_back({size});
    return entries;
  }
  if (!x.value || x.size().constant().value_or(INT64_MAX) > 2 * kMaxRank)
    node.refuseUnknown(i);
  for (const Tensor &piece : piecesOf(node, x)) {
    std::optional<Shape> known = node.knownSizes(piece);
    if (!known)
      known = sizesAroundGaps(node, piece);
    for (int64_t k = 0; k < piece.size().constant(); ++k) {
      ListedSize &entry = entries.emplace_back(std::nullopt, piece, k);
      if (known)
        entry.known = (*known)[k];
      else if (const Finding *earlier = findEarlier(node, keyOf(node, entry)))
        entry.known = earlier->sizes.front();
    }
  }
  return entries;
}

Shape sizesFromValues(Node &node, const Tensor &x, int64_t i) {
  return llvm::map_to_vector<4>(listSizes(node, x, i),
                                [&](const ListedSize &entry) { return entry.size(node); });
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
    checkEarly(b, relation.gap,
               [&](Builder &early) { checkOnData(early, areMet(early, relation), text); });
    return Finding();
  });
}

} // namespace ferrule::importer
