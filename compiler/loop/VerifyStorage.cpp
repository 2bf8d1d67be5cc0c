#include "dialect/Signature.h"
#include "loop/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_VERIFYSTORAGEPASS
#include "loop/Passes.h.inc"

namespace {

/// The most combinations of dimensions to try. Larger spaces are sampled evenly, corners included.
constexpr double kMostShapes = 4096;
constexpr int64_t kRequiredAlignment = 64;

/// Runs the index arithmetic behind `value` with the symbolic dimensions set to `dims`.
Attribute evaluate(Value value, ArrayRef<int64_t> dims) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    bool isDim = isa<func::FuncOp>(argument.getOwner()->getParentOp()) &&
                 argument.getArgNumber() < dims.size();
    return isDim ? IntegerAttr::get(value.getType(), dims[argument.getArgNumber()]) : Attribute();
  }
  Operation *op = value.getDefiningOp();
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands())
    if (!operands.emplace_back(evaluate(operand, dims)))
      return {};
  // Folding may rewrite an operation in place, so it gets a copy.
  Operation *copy = op->clone();
  SmallVector<OpFoldResult> results;
  bool folded = succeeded(copy->fold(operands, results)) && results.size() == 1;
  copy->erase();
  if (!folded)
    return {};
  return isa<Value>(results[0]) ? evaluate(cast<Value>(results[0]), dims)
                                : cast<Attribute>(results[0]);
}

std::vector<SmallVector<int64_t>> shapesToTry(ArrayRef<SymbolicDim> dims) {
  auto samples = static_cast<int64_t>(std::max(
      2.0, std::pow(kMostShapes, 1.0 / static_cast<double>(std::max<size_t>(1, dims.size())))));
  std::vector<SmallVector<int64_t>> shapes(1);
  for (const SymbolicDim &dim : dims) {
    int64_t count = static_cast<double>(shapes.size()) > kMostShapes
                        ? 1
                        : std::min(samples, dim.max - dim.min + 1);
    std::vector<SmallVector<int64_t>> longer;
    for (const SmallVector<int64_t> &shape : shapes)
      for (int64_t i = 0; i < count; ++i)
        longer.emplace_back(shape).push_back(dim.max - (dim.max - dim.min) * i /
                                                           std::max<int64_t>(1, count - 1));
    shapes = std::move(longer);
  }
  return shapes;
}

struct Extent {
  int64_t begin, end;
};

/// The bytes that `view` reaches at any of `shapes`.
FailureOr<Extent> measure(memref::ViewOp view, ArrayRef<SmallVector<int64_t>> shapes) {
  std::optional<int64_t> begin = getConstantIntValue(view.getByteShift());
  if (!begin || *begin < 0 || *begin % kRequiredAlignment != 0)
    return view.emitError("buffer has no constant, aligned offset in the arena");
  MemRefType type = view.getType();
  int64_t fixed = type.getElementType().isIndex() ? 8 : (type.getElementTypeBitWidth() + 7) / 8;
  for (int64_t size : type.getShape())
    fixed *= ShapedType::isDynamic(size) ? 1 : size;
  Extent extent{*begin, *begin};
  for (ArrayRef<int64_t> dims : type.hasStaticShape() ? shapes.take_front() : shapes) {
    int64_t bytes = fixed;
    for (Value size : view.getSizes()) {
      auto known = dyn_cast_or_null<IntegerAttr>(evaluate(size, dims));
      if (!known)
        return view.emitError("buffer's size is not a function of the model's dimensions");
      bytes *= known.getInt();
    }
    extent.end = std::max(extent.end, *begin + bytes);
  }
  int64_t arena = view.getSource().getType().getNumElements();
  if (extent.end > arena)
    return view.emitError() << "buffer ends at byte " << extent.end << " of an arena of " << arena;
  return extent;
}

void collectUsers(Value buffer, Block &body, SetVector<Operation *> &users) {
  for (Operation *user : buffer.getUsers()) {
    if (isa<ViewLikeOpInterface>(user))
      collectUsers(user->getResult(0), body, users);
    else
      users.insert(body.findAncestorOpInBlock(*user));
  }
}

/// Runs through the program. A step takes over the bytes of every buffer that it uses, and a buffer
/// that has lost bytes to another must never be used again.
LogicalResult replay(Block &body, const llvm::MapVector<Operation *, Extent> &buffers) {
  DenseMap<Operation *, SmallVector<Operation *>> usedBy;
  for (Operation *buffer : llvm::make_first_range(buffers)) {
    SetVector<Operation *> users;
    collectUsers(buffer->getResult(0), body, users);
    for (Operation *user : users)
      usedBy[user].push_back(buffer);
  }
  SetVector<Operation *> intact;
  DenseMap<Operation *, Operation *> overwrittenBy;
  for (Operation &step : body) {
    for (Operation *buffer : usedBy.lookup(&step)) {
      Extent mine = buffers.lookup(buffer);
      intact.remove_if([&](Operation *other) {
        Extent theirs = buffers.lookup(other);
        bool overlaps = other->getOperand(0) == buffer->getOperand(0) &&
                        std::max(mine.begin, theirs.begin) < std::min(mine.end, theirs.end);
        return other != buffer && overlaps && overwrittenBy.insert({other, buffer}).second;
      });
      if (!overwrittenBy.contains(buffer))
        intact.insert(buffer);
    }
    for (Operation *buffer : usedBy.lookup(&step)) {
      if (Operation *culprit = overwrittenBy.lookup(buffer)) {
        InFlightDiagnostic error = buffer->emitError("buffer is overwritten while it is live");
        error.attachNote(culprit->getLoc()) << "by this one";
        return error;
      }
    }
  }
  return success();
}

LogicalResult verifyStorage(func::FuncOp entry) {
  FailureOr<Signature> signature =
      Signature::isPresent(entry) ? Signature::read(entry) : Signature();
  if (failed(signature))
    return failure();
  std::vector<SmallVector<int64_t>> shapes = shapesToTry(signature->dims);
  llvm::MapVector<Operation *, Extent> buffers;
  WalkResult measured = entry.walk([&](Operation *op) -> WalkResult {
    if (isa<memref::AllocOp>(op))
      return op->emitError("buffer has no place in the arena");
    auto view = dyn_cast<memref::ViewOp>(op);
    if (!view)
      return success();
    FailureOr<Extent> extent = measure(view, shapes);
    if (succeeded(extent))
      buffers[op] = *extent;
    return LogicalResult(extent);
  });
  return failure(measured.wasInterrupted() || failed(replay(entry.front(), buffers)));
}

struct VerifyStorage : impl::VerifyStoragePassBase<VerifyStorage> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (entry && failed(verifyStorage(entry)))
      signalPassFailure();
  }
};

} // namespace
} // namespace ferrule
