#include "dialect/Constants.h"
#include "dialect/Signature.h"
#include "dialect/Sources.h"
#include "loop/Epilogue.h"
#include "loop/Passes.h"
#include "target/Target.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FUSEBANDSPASS
#include "loop/Passes.h.inc"

namespace {

constexpr size_t kRowAxis = 1;

int64_t bytesOf(Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  return type.getNumElements() * elementBytes(type.getElementType());
}

/// A convolution of a chain, and how it reads the one before it.
struct Stage {
  loop::ScopeOp scope;
  nn::ConvOp conv;
  /// The padding above and to the left of the previous output in this stage's input, and its value.
  int64_t top = 0, left = 0;
  Value padding;

  int64_t stride() { return conv.getStrides()[0]; }
  int64_t reach() {
    return (conv.getWeights().getType().getDimSize(2) - 1) * conv.getDilations()[0] + 1;
  }
  /// Input rows that one band shares with the next.
  int64_t halo() { return reach() - stride(); }
  int64_t rows() { return conv.getOutput().getType().getDimSize(kRowAxis); }
  int64_t inputRowBytes() {
    ShapedType input = conv.getInput().getType();
    return bytesOf(conv.getInput()) / input.getDimSize(0) / input.getDimSize(kRowAxis);
  }
  bool isDepthwise() {
    return conv.getGroups() > 1 && conv.getWeights().getType().getDimSize(1) == 1;
  }
};

/// A layer that ends in a convolution with little arithmetic for its memory traffic.
std::optional<Stage> asStage(loop::ScopeOp scope) {
  auto conv =
      scope.getBody()->empty() ? nn::ConvOp() : dyn_cast<nn::ConvOp>(scope.getBody()->back());
  auto isStatic = [](Type type) {
    ArrayRef<int64_t> shape = cast<ShapedType>(type).getShape();
    return llvm::all_of(shape, [](int64_t size) { return size > 0; });
  };
  if (!conv || !scope.getLayer() || conv.getLayout() != nn::Layout::NHWC ||
      !llvm::all_of(conv->getOperandTypes(), isStatic) ||
      conv.getPads() != ArrayRef<int64_t>({0, 0, 0, 0}) ||
      conv.getInputDilations() != ArrayRef<int64_t>({1, 1}))
    return std::nullopt;
  Stage stage{scope, conv};
  bool isLight = stage.isDepthwise() || stage.reach() == 1 || stage.stride() > 1;
  return isLight ? std::optional(stage) : std::nullopt;
}

bool isUsedOnlyIn(Value buffer, Operation *producer, loop::ScopeOp consumer) {
  return llvm::all_of(buffer.getUsers(), [&](Operation *user) {
    if (isa<ViewLikeOpInterface>(user))
      return isUsedOnlyIn(user->getResult(0), producer, consumer);
    return user == producer || consumer->isAncestor(user);
  });
}

/// Whether `next` reads the output of `previous` and its border, and nothing else needs them.
bool link(Stage &previous, Stage &next) {
  Value buffer = next.conv.getInput();
  if (!buffer.getDefiningOp<memref::AllocOp>() || next.halo() < 0 ||
      !isUsedOnlyIn(buffer, previous.conv, next.scope) ||
      llvm::any_of(next.conv.getExtras(),
                   [&](Value v) { return loop::underlyingBuffer(v) == buffer; }))
    return false;
  for (Operation &op : *next.scope.getBody()) {
    if (&op == next.conv)
      break;
    auto fill = dyn_cast<linalg::FillOp>(op);
    if (!fill || loop::underlyingBuffer(fill.output()) != buffer ||
        (next.padding && next.padding != fill.value()))
      return false;
    next.padding = fill.value();
  }
  LoopBuilder b(next.conv);
  View whole = View::of(b, buffer);
  View written = View::of(b, previous.conv.getOutput());
  auto isSame = [](Index x, Index y) { return equals(x - y, 0); };
  std::optional<int64_t> offset = constantOf(written.offset);
  if (written.root != buffer || !offset || !llvm::equal(written.strides, whole.strides, isSame) ||
      !isSame(written.sizes[0], whole.sizes[0]) || !isSame(written.sizes[3], whole.sizes[3]))
    return false;
  ArrayRef<int64_t> shape = next.conv.getInput().getType().getShape();
  next.top = *offset / (shape[2] * shape[3]);
  next.left = *offset / shape[3] % shape[2];
  return true;
}

/// Rewrites a chain into one loop over bands. After band `n`, stage `i` has produced its rows up to
/// `n * step + lead`, and the stage after it holds the last `step + halo` of them.
class ChainFuser {
public:
  ChainFuser(MutableArrayRef<Stage> stages, int64_t lastStep)
      : stages(stages), b(stages.back().conv), steps(stages.size(), lastStep),
        leads(stages.size(), lastStep), windows(stages.size()) {
    for (size_t i = stages.size() - 1; i > 0; --i) {
      steps[i - 1] = steps[i] * stages[i].stride();
      leads[i - 1] = (leads[i] - 1) * stages[i].stride() + stages[i].reach() - stages[i].top;
    }
  }

  /// The bytes of all windows, or null if one is shorter than two halos and so cannot slide.
  std::optional<int64_t> footprint() {
    int64_t bytes = 0;
    for (size_t i = 1; i < stages.size(); ++i) {
      if (steps[i - 1] < stages[i].halo())
        return std::nullopt;
      bytes += (steps[i - 1] + stages[i].halo()) * stages[i].inputRowBytes();
    }
    return bytes;
  }

  void run() {
    loop::ScopeOp scope = mergeScopes();
    b.setInsertionPoint(scope);
    for (size_t i = 1; i < stages.size(); ++i) {
      ShapedType input = stages[i].conv.getInput().getType();
      SmallVector<int64_t> shape{1, steps[i - 1] + stages[i].halo(), input.getDimSize(2),
                                 input.getDimSize(3)};
      b.setLoc(stages[i - 1].conv.getLoc());
      auto window = memref::AllocOp::create(b, MemRefType::get(shape, input.getElementType()));
      setNameHint(window, "window");
      windows[i] = View::of(b, window);
    }
    // Early stages run ahead, so the loop starts before the last stage has a row to produce.
    int64_t first = 0;
    for (auto [step, lead] : llvm::zip(steps, leads))
      first = std::min(first, 1 - llvm::divideCeilSigned(lead, step));
    int64_t bands = llvm::divideCeilSigned(stages.back().rows(), steps.back()) - first;

    b.setInsertionPointToEnd(scope.getBody());
    b.setLoc(scope.getLoc());
    Index images = b.constant(stages.front().conv.getOutput().getType().getDimSize(0));
    b.nest({{"batch", images}}, [&](ArrayRef<Index> image) {
      for (size_t i = 1; i < stages.size(); ++i)
        fillPadding(i, windows[i]);
      b.setLoc(scope.getLoc());
      b.forLoop("band", b.constant(0), b.constant(bands), 1, [&](Index band) {
        for (size_t i = 0; i < stages.size(); ++i)
          emitStage(i, image[0], band + first);
      });
    });
    stages.front().conv.erase();
    for (Stage &stage : stages.drop_front())
      stage.scope.erase();
  }

private:
  /// Makes the first scope stand for the whole chain, in the place of the last.
  loop::ScopeOp mergeScopes() {
    loop::ScopeOp scope = stages.front().scope;
    loop::LayerInfo info = loop::LayerInfo::from(scope.getLayerAttr());
    for (Stage &stage : stages.drop_front()) {
      loop::LayerInfo part = loop::LayerInfo::from(stage.scope.getLayerAttr());
      info.kernel += "+" + part.kernel;
      info.macs += part.macs;
      scope->setLoc(fuseSources({scope.getLoc(), stage.scope.getLoc()}));
    }
    scope.setLayerAttr(info.toAttribute(scope.getContext()));
    scope->moveBefore(stages.back().scope);
    return scope;
  }

  void fillPadding(size_t i, const View &view) {
    b.setLoc(stages[i].conv.getLoc());
    if (stages[i].padding)
      linalg::FillOp::create(b, stages[i].padding, view.materialize(b));
  }

  /// The position, in the window of stage `i`, of a row of the stage before.
  Index slotOf(size_t i, Index band, Index row) {
    return row - (band * steps[i - 1] + leads[i - 1]) + windows[i].sizes[kRowAxis];
  }

  /// Keeps the halo of stage `i`'s window, and pads the new rows that lie below the image.
  void slide(size_t i, Index band) {
    b.setLoc(stages[i].conv.getLoc());
    Index halo = b.constant(stages[i].halo());
    Index step = b.constant(steps[i - 1]);
    if (stages[i].halo() > 0) {
      Value from = windows[i].slice(kRowAxis, step, halo).materialize(b);
      memref::CopyOp::create(b, from,
                             windows[i].slice(kRowAxis, b.constant(0), halo).materialize(b));
    }
    if (!stages[i].padding)
      return;
    Index end = windows[i].sizes[kRowAxis];
    Index below = b.max(slotOf(i, band, b.constant(stages[i - 1].rows())), halo);
    b.ifLess(below, end, [&] { fillPadding(i, windows[i].slice(kRowAxis, below, end - below)); });
  }

  void emitStage(size_t i, Index image, Index band) {
    Stage &stage = stages[i];
    bool isLast = i + 1 == stages.size();
    if (!isLast)
      slide(i + 1, band);
    b.setLoc(stage.conv.getLoc());
    Index frontier = band * steps[i] + leads[i];
    Index begin = b.max(frontier - steps[i], b.constant(0));
    Index end = b.min(frontier, b.constant(stage.rows()));
    b.ifLess(begin, end, [&] {
      // Already so, but the bounds let later passes see it.
      Index count = b.max(b.min(end - begin, b.constant(steps[i])), b.constant(1));
      auto rowsOf = [&](const View &view, Index from, Index rows) {
        return view.slice(0, image, b.constant(1)).slice(kRowAxis, from, rows);
      };
      Index read = (count - 1) * stage.stride() + stage.reach();
      View input =
          i == 0 ? rowsOf(View::of(b, stage.conv.getInput()), begin * stage.stride(), read)
                 : windows[i].slice(kRowAxis, slotOf(i, band, begin * stage.stride() - stage.top),
                                    read);
      View output = rowsOf(View::of(b, stage.conv.getOutput()), begin, count);
      if (!isLast)
        output = windows[i + 1]
                     .slice(kRowAxis, slotOf(i + 1, band, begin), count)
                     .slice(2, b.constant(stages[i + 1].left), output.sizes[2]);
      auto extras = llvm::map_to_vector(extraViews(b, stage.conv), [&](const View &extra) {
        return rowsOf(extra, begin, count).materialize(b);
      });
      Value from = input.materialize(b);
      Value to = output.materialize(b);
      auto conv = cast<nn::ConvOp>(b.clone(*stage.conv));
      conv.getInputMutable().assign(from);
      conv.getOutputMutable().assign(to);
      conv.getExtrasMutable().assign(extras);
      conv.setExtraMapsAttr(b.getAffineMapArrayAttr(
          SmallVector<AffineMap>(extras.size(), b.getMultiDimIdentityMap(4))));
    });
  }

  MutableArrayRef<Stage> stages;
  LoopBuilder b;
  SmallVector<int64_t> steps, leads;
  SmallVector<View> windows;
};

/// Takes the tallest band whose windows fit in `budget`.
void fuse(MutableArrayRef<Stage> stages, int64_t budget) {
  if (stages.size() < 2 || llvm::none_of(stages, [](Stage &stage) { return stage.isDepthwise(); }))
    return;
  for (int64_t step = stages.back().rows() / 2; step > 0; --step) {
    ChainFuser fuser(stages, step);
    if (std::optional<int64_t> bytes = fuser.footprint(); bytes && *bytes <= budget)
      return fuser.run();
  }
  // A long chain may fit in two parts.
  fuse(stages.take_front(stages.size() / 2), budget);
  fuse(stages.drop_front(stages.size() / 2), budget);
}

struct FuseBands : impl::FuseBandsPassBase<FuseBands> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry || getenv("K_NOBAND"))
      return;
    int64_t l2 = Target::of(entry).memory.l2Bytes;
    SmallVector<SmallVector<Stage>> chains(1);
    int64_t weights = 0;
    for (Operation &op : entry.front()) {
      if (isMemoryEffectFree(&op) || isa<memref::AllocOp>(op))
        continue;
      auto scope = dyn_cast<loop::ScopeOp>(op);
      std::optional<Stage> stage = scope ? asStage(scope) : std::nullopt;
      // Every band reads all the chain's weights, so they must stay in the cache too.
      weights += stage ? bytesOf(stage->conv.getWeights()) : 0;
      if (!stage || chains.back().empty() || bytesOf(stage->conv.getInput()) <= l2 / 2 ||
          weights > l2 / 4 || !link(chains.back().back(), *stage)) {
        chains.emplace_back();
        weights = stage ? bytesOf(stage->conv.getWeights()) : 0;
      }
      if (stage)
        chains.back().push_back(*stage);
    }
    for (SmallVector<Stage> &chain : chains)
      fuse(chain, l2 * (getenv("K_BUD") ? atof(getenv("K_BUD")) : 0.5));
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
