#include "analysis/TypicalSizes.h"

#include "analysis/Bounds.h"
#include "analysis/Signature.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr int64_t kTypicalSide = 256;
constexpr unsigned kImageRank = 4;

int64_t typicalValue(const Signature &signature, unsigned number) {
  const SymbolicDim &dim = signature.dims[number];
  if (!dim.isUnbounded)
    return dim.max;
  for (const TensorInfo &input : signature.inputs) {
    ArrayRef<AffineExpr> extents = input.shape.getResults();
    auto isOpen = [](AffineExpr extent) { return !isa<AffineConstantExpr>(extent); };
    if (extents.size() < 2 || !input.shape.isFunctionOfSymbol(number))
      continue;
    if (extents.front().isFunctionOfSymbol(number))
      return std::max<int64_t>(dim.min, 1);
    if (extents.size() >= kImageRank && llvm::count_if(extents.drop_front(), isOpen) > 1)
      return std::clamp(kTypicalSide, dim.min, dim.max);
  }
  return dim.max;
}

} // namespace

int64_t typicalSize(OpFoldResult index) {
  Interval bounds = boundsOf(index).value_or(Interval{});
  auto value = dyn_cast<Value>(index);
  auto function = value ? value.getParentRegion()->getParentOfType<func::FuncOp>() : nullptr;
  if (bounds.min == bounds.max || !function || function.getNumArguments() == 0)
    return bounds.max;
  std::optional<Signature> signature = Signature::around(function.getArgument(0));
  auto ofDim = [&](unsigned number) -> std::optional<Interval> {
    if (!signature || number >= signature->dims.size())
      return std::nullopt;
    int64_t typical = typicalValue(*signature, number);
    return Interval{typical, typical};
  };
  Interval likely =
      boundsOver(extremeOverDims(value, /*greatest=*/true), 0, ofDim).value_or(bounds);
  return std::clamp(likely.max, bounds.min, bounds.max);
}

} // namespace ferrule
