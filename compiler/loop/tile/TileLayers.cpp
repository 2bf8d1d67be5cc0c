#include "analysis/Sources.h"
#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "loop/support/CostModel.h"
#include "loop/support/Epilogue.h"
#include "loop/tile/BlockTiles.h"
#include "loop/tile/BorderTaps.h"
#include "loop/tile/Contraction.h"
#include "loop/tile/FewChannels.h"
#include "loop/tile/PackWeights.h"
#include "loop/tile/PanelWidths.h"
#include "loop/tile/Passes.h"
#include "loop/tile/Phases.h"
#include "loop/tile/TiedTables.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TILELAYERSPASS
#include "loop/tile/Passes.h.inc"

namespace {

/// Vectors that a pooling tile reduces at once: enough to hide the latency of each.
constexpr int64_t kPoolVectors = 8;

/// From `[N, H, W, C]` to `[N, Y, X, KH, KW, C]`: the window under each output pixel.
View windowsOf(LoopBuilder &b, nn::ConvOp conv, const View &output) {
  View view = View::of(b, conv.getInput());
  for (size_t i : {0, 1}) {
    Index stride = view.strides[1 + i];
    view.insertAxis(3 + i, b.constant(conv.getWeights().getType().getDimSize(2 + i)),
                    stride * conv.getDilations()[i]);
    view.sizes[1 + i] = output.sizes[1 + i];
    view.strides[1 + i] = stride * conv.getStrides()[i];
  }
  return view;
}

/// Gives a view of per-channel values the leading dimensions of `like`, along which it is constant.
void shareAcross(LoopBuilder &b, View &view, ArrayRef<Index> like) {
  for (auto [axis, size] : llvm::enumerate(like))
    if (view)
      view.insertAxis(axis, size, b.constant(0));
}

/// Splits the channels at `axis` into `groups`, and makes the group the second dimension.
void splitGroups(LoopBuilder &b, View &view, size_t axis, int64_t groups) {
  if (!view)
    return;
  view.sizes[axis] = view.sizes[axis].floorDiv(groups);
  view.insertAxis(1, b.constant(groups), view.sizes[axis] * view.strides[axis]);
}

/// On planes the roles are swapped: the filters are a tile's input, and the image's rows are its
/// weights. The outer dimensions are batch, group, row and filter.
Contraction alongRows(LoopBuilder &b, nn::ConvOp conv) {
  Contraction c{.kind = loop::TileKind::Matmul,
                .input = View::of(b, conv.getWeights()),
                .weights = View::of(b, conv.getInput()),
                .output = View::of(b, conv.getOutput()),
                .extras = extraViews(b, conv),
                .gathersWeights = conv.getStrides()[1] != 1};
  auto splitFilters = [&](View &view) {
    splitGroups(b, view, 1, conv.getGroups());
    view = view.permute({0, 1, 3, 2, 4});
  };
  splitFilters(c.output);
  llvm::for_each(c.extras, splitFilters);
  ArrayRef<Index> outer = c.output.sizes;
  Indices window(ArrayRef(c.input.sizes).drop_front());
  Indices image = c.weights.strides, filter = c.input.strides;
  Index zero = b.constant(0), one = b.constant(1);
  c.weights.sizes = c.output.sizes;
  c.weights.sizes.append({window[0], window[1], window[2], one});
  c.weights.strides = {image[0],
                       image[1] * window[0],
                       image[2] * conv.getStrides()[0],
                       zero,
                       image[3] * conv.getStrides()[1],
                       image[1],
                       image[2] * conv.getDilations()[0],
                       image[3] * conv.getDilations()[1],
                       one};
  c.input.sizes = {outer[0], outer[1], outer[2], outer[3], window[0], window[1], window[2]};
  c.input.strides = {zero, filter[0] * outer[3], zero, filter[0], filter[1], filter[2], filter[3]};
  // The longest run of the sum is the kernel's inner loop.
  ArrayRef<int64_t> lengths = conv.getWeights().getType().getShape().drop_front();
  size_t longest = llvm::max_element(lengths) - lengths.begin();
  for (auto [view, first] : {std::pair(&c.input, 4), std::pair(&c.weights, 5)})
    for (Indices *list : {&view->sizes, &view->strides})
      std::swap((*list)[first + longest], (*list)[first + 2]);
  return c;
}

Contraction toContraction(LoopBuilder &b, nn::ConvOp conv) {
  if (conv.getLayout() == nn::Layout::NCHW)
    return alongRows(b, conv);
  constexpr size_t kPixelRank = 3;
  Contraction c{.bias = View::of(b, conv.getBias()),
                .output = View::of(b, conv.getOutput()),
                .extras = extraViews(b, conv),
                .weightFloat = conv.getWeightFloatAttr()};
  c.input = windowsOf(b, conv, c.output);
  ArrayRef<int64_t> shape = conv.getWeights().getType().getShape();
  Indices pixels(ArrayRef(c.output.sizes).take_front(kPixelRank));
  Index one = b.constant(1);
  shareAcross(b, c.bias, pixels);

  if (shape[1] == 1 && conv.getGroups() == shape[0] && shape[0] > 1) {
    c.kind = loop::TileKind::Depthwise;
    c.weights = View::of(b, conv.getWeights()).permute({0, 1, 3, 2});
    c.weights.insertAxis(4, one, one);
    shareAcross(b, c.weights, pixels);
    return c;
  }

  c.kind = loop::TileKind::Matmul;
  c.weights = View::of(b, conv.getWeights()).permute({0, 2, 3, 1});
  // Where a row of the window is contiguous it is one long run, which suits few input channels.
  if (conv.getGroups() == 1 && c.input.isContiguous(4, 5) && canPack(c.weights, 0)) {
    c.input.sizes[5] = c.input.sizes[4] * c.input.sizes[5];
    c.input.sizes[4] = one;
    c.weights.insertAxis(2, one, one);
  } else {
    c.weights.insertAxis(4, one, one);
  }
  shareAcross(b, c.weights, pixels);
  splitGroups(b, c.input, 5, conv.getGroups());
  for (View *view : {&c.weights, &c.bias, &c.output})
    splitGroups(b, *view, kPixelRank, conv.getGroups());
  for (View &extra : c.extras)
    splitGroups(b, extra, kPixelRank, conv.getGroups());
  return c;
}

Contraction toContraction(LoopBuilder &b, nn::MatmulOp matmul) {
  Contraction c{loop::TileKind::Matmul,           View::of(b, matmul.getInput()),
                View::of(b, matmul.getWeights()), View::of(b, matmul.getBias()),
                View::of(b, matmul.getOutput()),  extraViews(b, matmul),
                weightZeroPoints(b, matmul),      matmul.getWeightFloatAttr()};
  ArrayRef<Index> outer = ArrayRef(c.output.sizes).drop_back();
  size_t row = outer.size() - 1;
  Index one = b.constant(1);
  if (c.weights.rank() == 2)
    shareAcross(b, c.weights, outer.drop_back());
  for (View *view : {&c.input, &c.weights}) {
    for (size_t axis = 0; axis < row; ++axis) {
      if (equals(view->sizes[axis], 1))
        view->strides[axis] = b.constant(0);
      view->sizes[axis] = outer[axis];
    }
  }
  std::swap(c.weights.sizes[row], c.weights.sizes[row + 1]);
  std::swap(c.weights.strides[row], c.weights.strides[row + 1]);
  c.weights.insertAxis(row, outer[row], b.constant(0));
  for (size_t axis : {2, 3, 5})
    c.weights.insertAxis(row + axis, one, one);
  for (size_t axis : {1, 2})
    c.input.insertAxis(row + axis, one, one);
  shareAcross(b, c.bias, outer);
  return c;
}

/// Narrows `image` along `axis` to the taps of the window at `position` that lie inside it.
View clipWindow(LoopBuilder &b, nn::PoolOp pool, const View &image, size_t axis, Index position) {
  std::optional<ArrayRef<int64_t>> window = pool.getWindow();
  if (!window)
    return image;
  int64_t dilation = pool.getDilations()[axis];
  Index start = position * pool.getStrides()[axis] - pool.getPads()[axis];
  Index first = b.max((-start).ceilDiv(dilation), b.constant(0));
  Index end = b.min((image.sizes[axis] - start).ceilDiv(dilation), b.constant((*window)[axis]));
  View view = image.slice(axis, start + first * dilation, b.max(end - first, b.constant(0)));
  view.strides[axis] = view.strides[axis] * dilation;
  return view;
}

void tilePool(LoopBuilder &b, const Target &target, nn::PoolOp pool) {
  View input = View::of(b, pool.getInput());
  View output = View::of(b, pool.getOutput());
  SmallVector<View> extras = extraViews(b, pool);
  bool isMax = pool.getKind() == nn::PoolKind::Max;
  int64_t lanes = target.vector.lanes;
  int64_t width = lanes * kPoolVectors * (pool.getAccumulatorType().isInteger(8) ? 2 : 1);
  Index channels = output.sizes[3];
  Index one = b.constant(1);
  auto body = [&](ArrayRef<Index> at) {
    View window = clipWindow(b, pool, clipWindow(b, pool, input.at(at[0]), 0, at[1]), 1, at[2]);
    window.insertAxis(0, one, one);
    window.insertAxis(0, one, one);
    withPanel(b, at[3], channels, width, lanes, [&](Index n, Index count) {
      auto pixel = [&](const View &view) {
        return view.at(at[0]).slice(0, at[1], one).slice(1, at[2], one).slice(2, n, count);
      };
      auto tile = loop::TileOp::create(b, isMax ? loop::TileKind::Max : loop::TileKind::Sum,
                                       window.slice(4, n, count).materialize(b), Value(), Value(),
                                       pixel(output).materialize(b));
      copyEpilogue(b, pool, tile, llvm::map_to_vector(extras, pixel));
    });
  };
  int64_t elements = b.bounds(b.product(input.sizes)).value_or(Interval{}).max;
  bool threads = isWorthThreads(target, static_cast<double>(elements) / static_cast<double>(lanes));
  bool isOnePixel = equals(output.sizes[1] * output.sizes[2], 1);
  b.nest({{"batch", output.sizes[0]},
          {"y", output.sizes[1]},
          {"x", output.sizes[2]},
          {"panel", channels.ceilDiv(width)}},
         body, !threads ? 0 : (isOnePixel ? 4 : 2));
}

void emitInRegions(LoopBuilder &b, const Target &target, DerivedWeights &packed, nn::ConvOp conv) {
  Contraction whole = toContraction(b, conv);
  if (failed(emitAlongLanes(b, target, packed, conv, whole)))
    for (const Contraction &part : splitAtBorders(b, conv, whole))
      emitTiles(b, target, packed, conv, part);
}

bool hasEmptyOperand(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), [](Type type) {
    return llvm::is_contained(cast<ShapedType>(type).getShape(), 0);
  });
}

/// Why `op` cannot be tiled, or nothing.
StringRef obstacleTo(Operation *op) {
  return TypeSwitch<Operation *, StringRef>(op)
      .Case([](nn::ConvOp conv) -> StringRef {
        bool isExplicit = conv.getPads() == ArrayRef<int64_t>({0, 0, 0, 0}) &&
                          conv.getInputDilations() == ArrayRef<int64_t>({1, 1});
        if (conv.getLayout() != nn::Layout::NHWC) {
          bool runsAlongRows = isExplicit && !conv.getBias() &&
                               getElementTypeOrSelf(conv.getInput()).isF32() &&
                               getElementTypeOrSelf(conv.getWeights()).isF32();
          return runsAlongRows ? "" : "its layout is not channels-last";
        }
        return isExplicit || runsInPhases(conv) ? "" : "its padding is not explicit";
      })
      .Case([](nn::PoolOp pool) -> StringRef {
        return pool.getLayout() == nn::Layout::NHWC ? "" : "its layout is not channels-last";
      })
      .Default(StringRef());
}

struct TileLayers : impl::TileLayersPassBase<TileLayers> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    DerivedWeights packed;
    packed.sharedWidths = sharedWidths;
    TiedTables tables(getOperation());
    getOperation().walk([&](nn::AccumulatingOpInterface op) {
      if (isa<loop::TileOp>(op) || op->getNumResults() != 0 || hasEmptyOperand(op) ||
          LibraryCall::marks(op))
        return;
      if (StringRef obstacle = obstacleTo(op); !obstacle.empty())
        return recordDecline(op, op.getLoc(), "runs as plain loops: " + obstacle);
      LoopBuilder b(op);
      auto describe = [&](auto layer) { return toContraction(b, layer); };
      // Gives the constant that holds the weights in panels, if there is one.
      auto emit = [&](nn::AccumulatingOpInterface layer, const Contraction &contraction) {
        if (succeeded(emitAlongLanes(b, target, packed, layer, contraction)))
          return Value();
        return emitTiles(b, target, packed, layer, contraction);
      };
      TypeSwitch<Operation *>(op)
          .Case([&](nn::ConvOp conv) {
            if (runsInPhases(conv))
              forEachPhase(b, conv, describe, emit);
            else
              emitInRegions(b, target, packed, conv);
          })
          .Case([&](nn::MatmulOp matmul) {
            tables.offer(matmul.getWeights(), emit(op, describe(matmul)));
          })
          .Case([&](nn::BlockMatmulOp matmul) { emitBlockTiles(b, target, matmul); })
          .Case([&](nn::PoolOp pool) { tilePool(b, target, pool); });
      op.erase();
    });
    tables.readFromPanels();
    eraseDeadCode(getOperation());
  }

  PanelWidths *sharedWidths = nullptr;
};

} // namespace

std::unique_ptr<Pass> createTileLayersSharing(PanelWidths *widths) {
  auto pass = std::make_unique<TileLayers>();
  pass->sharedWidths = widths;
  return pass;
}

} // namespace ferrule
