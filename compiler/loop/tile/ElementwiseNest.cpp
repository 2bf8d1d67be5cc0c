#include "loop/tile/ElementwiseNest.h"

#include "ir/Constants.h"
#include "ir/Marks.h"
#include "loop/support/CostModel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Elements in a task of a loop that is otherwise one long run.
constexpr int64_t kChunk = 4096;
/// A row of the squares in which `fr_transpose` works.
constexpr int64_t kSquareRowBytes = 16;
/// The sides of a block that is transposed at once. Its rows use whole cache lines of the input,
/// and its columns are few enough to stay in L2 even if they all fall into the same sets.
constexpr int64_t kBlockRowBytes = 64, kBlockColumns = 64;
/// The other side of a block, where one side is less than a square's.
constexpr int64_t kLongSide = 256;

bool isBuffer(const View &view) { return isa<MemRefType>(view.root.getType()); }

} // namespace

View positionsAlong(LoopBuilder &b, ArrayRef<Index> sizes, size_t axis) {
  Index zero = b.constant(0);
  View view{b.value(zero), zero, Indices(sizes), Indices(sizes.size(), zero)};
  view.strides[axis] = b.constant(1);
  return view;
}

Value elementOf(LoopBuilder &b, const View &view, ArrayRef<Index> position) {
  return isBuffer(view) ? view.load(b, position) : b.value(view.offsetOf(position));
}

ElementwiseNest::ElementwiseNest(LoopBuilder &b, const Target &target, SmallVector<View> operands)
    : b(b), target(target), views(std::move(operands)) {
  mergeLeadingAxes(llvm::to_vector(llvm::make_pointer_range(views)), views.front().rank());
  if (views.front().rank() == 0)
    for (View &view : views)
      view.insertAxis(0, b.constant(1), b.constant(1));
}

bool ElementwiseNest::hasRuns() const {
  return llvm::all_of(views, [](const View &view) { return equals(view.strides.back(), 1); });
}

bool ElementwiseNest::suitsLibrary() const {
  Type element = views.front().elementType();
  bool fitsLanes = element.isF32() || llvm::any_of(std::array{8, 16, 32}, [&](unsigned bits) {
                     return element.isInteger(bits);
                   });
  return hasRuns() && !(target.vector.hasNarrowLanes && fitsLanes);
}

/// Whether a partial vector for each run beats gathering across the runs.
bool ElementwiseNest::prefersShortRuns() const {
  return target.vector.hasNarrowLanes && hasRuns() && llvm::any_of(views, [&](const View &view) {
           return !target.vector.scattersInVectors(constantOf(view.strides.end()[-2]).value_or(0));
         });
}

bool ElementwiseNest::isWorthSharing(double cyclesPerVector) {
  Interval elements = b.bounds(b.product(views.front().sizes)).value_or(Interval{});
  return isWorthThreads(target, static_cast<double>(elements.max) * cyclesPerVector /
                                    static_cast<double>(target.vector.lanes));
}

void ElementwiseNest::forEachSlice(size_t innerRank, double cyclesPerVector,
                                   function_ref<void(ArrayRef<View>)> body) {
  ArrayRef<Index> sizes = views.front().sizes;
  bool threads = isWorthSharing(cyclesPerVector);
  auto ranges = llvm::map_to_vector(sizes.drop_back(innerRank),
                                    [](Index size) { return LoopRange{"i", size}; });
  bool splits = threads && ranges.empty();
  if (splits)
    ranges.push_back({"chunk", sizes.front().ceilDiv(kChunk)});
  auto visit = [&](ArrayRef<Index> at) {
    Index count = splits ? b.min(sizes.front() - at[0] * kChunk, b.constant(kChunk)) : Index();
    body(llvm::map_to_vector(views, [&](const View &view) {
      return splits ? view.slice(0, at[0] * kChunk, count) : view.at(at);
    }));
  };
  b.nest(ranges, visit, threads ? std::max<size_t>(1, ranges.size() - 1) : 0);
}

/// A vector loop over the first dimension of `slices`. A second one is unrolled.
void ElementwiseNest::emitRun(ArrayRef<View> slices, Compute compute) {
  const View &output = slices.front();
  auto emit = [&](ArrayRef<Index> at) {
    auto inputs = llvm::map_to_vector(slices.drop_front(),
                                      [&](const View &view) { return elementOf(b, view, at); });
    output.store(b, compute ? compute(inputs) : inputs.front(), at);
  };
  mark::kVectorize.set(b.forLoop("n", b.constant(0), output.sizes[0], 1, [&](Index n) {
    if (output.rank() == 1)
      return emit(n);
    for (int64_t i = 0; i < *constantOf(output.sizes[1]); ++i)
      emit({n, b.constant(i)});
  }));
}

void ElementwiseNest::forEachElement(double cyclesPerVector, Compute compute) {
  size_t rank = views.front().rank();
  for (size_t axis : llvm::reverse(llvm::seq(rank - 1)))
    if (llvm::any_of(views, [&](const View &view) { return liesAlong(view, axis, !compute); }))
      return forEachBlock(axis, cyclesPerVector, compute);
  std::optional<int64_t> last = constantOf(views.front().sizes.back());
  bool unrollsLast = rank > 1 && last && *last < kShortestVectorLoop && !prefersShortRuns();
  forEachSlice(unrollsLast ? 2 : 1, cyclesPerVector,
               [&](ArrayRef<View> slices) { emitRun(slices, compute); });
}

/// Whether `input` has its adjacent elements along `axis`, and is best transposed from there.
bool ElementwiseNest::liesAlong(const View &input, size_t axis, bool isCopy) const {
  const View &output = views.front();
  std::optional<int64_t> step = constantOf(input.strides.back());
  if (!target.vector.hasShuffles || !isBuffer(input) || !equals(input.strides[axis], 1) ||
      !equals(output.strides.back(), 1) || (step && *step <= 2))
    return false;
  Type element = input.elementType();
  if (!element.isF32() && !element.isInteger(8) && !element.isInteger(16) && !element.isInteger(32))
    return false;
  int64_t side = kSquareRowBytes / elementBytes(element);
  auto isShort = [&](Index size) { return b.isAtMost(size, b.constant(side - 1)); };
  Index rows = output.sizes[axis], columns = output.sizes.back();
  if (isShort(columns))
    return isCopy && !isShort(rows) && equals(output.strides[axis] - columns, 0);
  if (!isCopy && b.isAtMost(columns, b.constant(kShortestVectorLoop - 1)))
    return false;
  return !isShort(rows) || equals(input.strides.back() - rows, 0);
}

/// Works in blocks of `axis` by the last dimension. A copy transposes each block to its place.
/// Other work first transposes the inputs' blocks to the stack.
void ElementwiseNest::forEachBlock(size_t axis, double cyclesPerVector, Compute compute) {
  auto isTransposed =
      llvm::map_to_vector(views, [&](const View &view) { return liesAlong(view, axis, !compute); });
  int64_t bytes =
      elementBytes(views[llvm::find(isTransposed, true) - isTransposed.begin()].elementType());
  size_t rank = views.front().rank();
  auto order = llvm::to_vector(llvm::seq<int64_t>(rank));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end() - 1);
  for (View &view : views)
    view = view.permute(order);

  ArrayRef<Index> sizes = views.front().sizes;
  std::array extents{sizes[rank - 2], sizes[rank - 1]};
  std::array<int64_t, 2> sides{kBlockRowBytes / bytes, kBlockColumns};
  for (size_t i : {0, 1}) {
    if (b.isAtMost(extents[1 - i], b.constant(kSquareRowBytes / bytes - 1)))
      sides[i] = kLongSide;
    if (b.isAtMost(extents[i], b.constant(sides[i] * 3 / 2)))
      sides[i] = std::max<int64_t>(1, b.bounds(extents[i])->max);
  }
  auto ranges =
      llvm::map_to_vector(sizes.drop_back(2), [](Index size) { return LoopRange{"i", size}; });
  ranges.append(
      {{"columns", extents[1].ceilDiv(sides[1])}, {"rows", extents[0].ceilDiv(sides[0])}});
  auto visit = [&](ArrayRef<Index> at) {
    auto blocks =
        llvm::map_to_vector(views, [&](const View &view) { return view.at(at.drop_back(2)); });
    for (size_t i : {0, 1}) {
      Index begin = at[rank - 1 - i] * sides[i];
      Index count = equals(extents[i] % sides[i], 0)
                        ? b.constant(sides[i])
                        : b.min(extents[i] - begin, b.constant(sides[i]));
      for (View &block : blocks)
        block = block.slice(i, begin, count);
    }
    for (auto [block, transposes] : llvm::zip(blocks, isTransposed)) {
      if (!transposes)
        continue;
      View place = blocks.front();
      if (compute) {
        auto slots = memref::AllocaOp::create(b, MemRefType::get(sides, block.elementType()));
        setNameHint(slots, "transposed");
        place = View::of(b, slots);
        place.sizes = block.sizes;
      }
      Value source = block.materialize(b);
      memref::CopyOp::create(b, source, place.materialize(b));
      block = place;
    }
    if (compute)
      b.nest({{"row", blocks.front().sizes[0]}}, [&](ArrayRef<Index> row) {
        emitRun(llvm::map_to_vector(blocks, [&](const View &block) { return block.at(row); }),
                compute);
      });
  };
  b.nest(ranges, visit, isWorthSharing(cyclesPerVector + 2) ? ranges.size() : 0);
}

} // namespace ferrule
