#include "analysis/Decisions.h"
#include "ir/LibraryCall.h"
#include "target/c7x/Formulas.h"
#include "target/c7x/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_EXPANDPLANARPOOLSPASS
#include "target/c7x/Passes.h.inc"

namespace {

/// Each tap along a side of the window is an operand of one layer.
constexpr int64_t kMostPoolTaps = 16;

class PoolExpander {
public:
  explicit PoolExpander(nn::PoolOp pool)
      : pool(pool), b(pool.getLoc(), pool), isMax(pool.getKind() == nn::PoolKind::Max),
        isUnsigned(pool.getInputUnsigned()), input(pool.getInput().getType()),
        output(pool.getOutput().getType()) {
    nn::ImageAxes image = nn::ImageAxes::of(pool.getLayout());
    axes = {image.height, image.width};
  }

  void run() {
    auto isFixed = [&](int64_t axis) { return std::min(sizeIn(axis), sizeOut(axis)) > 0; };
    Type element = input.getElementType();
    if (!(element.isInteger(8) || element.isInteger(16)) || !llvm::all_of(axes, isFixed) ||
        !(isMax || output.getElementType().isInteger(32)))
      return;
    std::optional<ArrayRef<int64_t>> window = pool.getWindow();
    if (window && !isWholeImage(*window) && *llvm::max_element(*window) > kMostPoolTaps)
      return;
    noteDecision(b.getLoc(), "pools each plane along its rows, as the MMA's layers lay them out");
    replaceLayer(pool, !window || isWholeImage(*window) ? reducePlanes() : slideWindow(*window));
  }

private:
  [[nodiscard]] int64_t sizeIn(int64_t axis) const { return input.getDimSize(axis); }
  [[nodiscard]] int64_t sizeOut(int64_t axis) const { return output.getDimSize(axis); }

  bool isWholeImage(ArrayRef<int64_t> window) {
    return llvm::all_of(llvm::seq(2), [&](int i) {
      return window[i] == sizeIn(axes[i]) && sizeOut(axes[i]) == 1 && pool.getPads()[i] == 0 &&
             pool.getDilations()[i] == 1;
    });
  }

  /// The element that changes no result.
  int64_t neutral() {
    if (!isMax)
      return pool.getInputZeroPoint();
    return isUnsigned ? 0 : llvm::minIntN(input.getElementTypeBitWidth());
  }

  Value widen(ImplicitLocOpBuilder &in, Value x) const {
    return convertScalarToDtype(in, in.getLoc(), x, in.getI32Type(), isUnsigned);
  }

  Value reducePlanes() {
    int64_t first = isMax ? neutral() : -neutral() * sizeIn(axes[0]) * sizeIn(axes[1]);
    Value wide =
        foldElements(b, pool.getInput(), axes, b.getI32IntegerAttr(static_cast<int32_t>(first)),
                     [&](ImplicitLocOpBuilder &in, ValueRange e) -> Value {
                       if (isMax)
                         return arith::MaxSIOp::create(in, e[0], widen(in, e[1]));
                       return arith::AddIOp::create(in, e[0], widen(in, e[1]));
                     });
    if (!isMax)
      return wide;
    return mapElements(b, wide, [&](ImplicitLocOpBuilder &in, ValueRange e) -> Value {
      return arith::TruncIOp::create(in, output.getElementType(), e[0]);
    });
  }

  /// Combines the `taps` along side `i` of the window. A sum starts from `first`.
  Value slide(Value image, size_t i, int64_t taps, int64_t first) {
    SmallVector<int64_t> offsets(4, 0), steps(4, 1), shape(tensorType(image).getShape());
    shape[axes[i]] = sizeOut(axes[i]);
    steps[axes[i]] = pool.getStrides()[i];
    auto parts = llvm::map_to_vector(llvm::seq(taps), [&](int64_t tap) {
      offsets[axes[i]] = tap * pool.getDilations()[i];
      return partOf(b, image, offsets, shape, steps);
    });
    return mapElements(b, parts, [&](ImplicitLocOpBuilder &in, ValueRange e) {
      Value result = isMax ? e[0] : widen(in, e[0]);
      for (Value x : e.drop_front()) {
        if (!isMax)
          result = arith::AddIOp::create(in, result, widen(in, x));
        else if (isUnsigned)
          result = arith::MaxUIOp::create(in, result, x);
        else
          result = arith::MaxSIOp::create(in, result, x);
      }
      return first == 0
                 ? result
                 : arith::AddIOp::create(in, result, arith::ConstantIntOp::create(in, first, 32));
    });
  }

  /// A window is separable. Only narrow elements can be read at a stride cheaply, so a sum goes
  /// along the rows before it widens them. A maximum goes down the columns first, which leaves
  /// fewer.
  Value slideWindow(ArrayRef<int64_t> window) {
    SmallVector<int64_t> low(4, 0), high(4, 0);
    for (auto [i, axis] : llvm::enumerate(axes)) {
      int64_t reach =
          (sizeOut(axis) - 1) * pool.getStrides()[i] + (window[i] - 1) * pool.getDilations()[i] + 1;
      low[axis] = pool.getPads()[i];
      high[axis] = std::max<int64_t>(0, reach - low[axis] - sizeIn(axis));
    }
    Value image = padWith(b, pool.getInput(), neutral(), low, high);
    size_t first = isMax ? 0 : 1;
    image = slide(image, first, window[first], 0);
    return slide(image, 1 - first, window[1 - first],
                 isMax ? 0 : -neutral() * window[0] * window[1]);
  }

  nn::PoolOp pool;
  ImplicitLocOpBuilder b;
  bool isMax, isUnsigned;
  ShapedType input, output;
  std::array<int64_t, 2> axes{};
};

struct ExpandPlanarPools : impl::ExpandPlanarPoolsPassBase<ExpandPlanarPools> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      auto pool = dyn_cast<nn::PoolOp>(op);
      if (pool && pool.getResult() && pool.getEpilogue().empty() && !LibraryCall::marks(pool))
        PoolExpander(pool).run();
    });
  }
};

} // namespace
} // namespace ferrule
