#include "analysis/ControlFlow.h"
#include "analysis/Decisions.h"
#include "analysis/Signature.h"
#include "analysis/Sources.h"
#include "ir/Constants.h"
#include "loop/support/CostModel.h"
#include "loop/support/Epilogue.h"
#include "loop/tile/Passes.h"
#include "target/Target.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FUSEBANDSPASS
#include "loop/tile/Passes.h.inc"

namespace {

constexpr size_t kRowAxis = 1;
/// A thinner strip would spend too much of its time on the rows that it shares.
constexpr int64_t kLeastStripRows = 7;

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

/// Rewrites a chain into one loop over bands. Each thread takes a strip of the last stage's rows
/// and has windows of its own, so only the rows where strips meet are computed twice.
class ChainFuser {
public:
  ChainFuser(MutableArrayRef<Stage> stages, int64_t lastStep)
      : stages(stages), b(stages.back().conv), steps(stages.size(), lastStep),
        windows(stages.size()) {
    for (size_t i = stages.size() - 1; i > 0; --i)
      steps[i - 1] = steps[i] * stages[i].stride();
  }

  /// The bytes of one thread's windows, or null if one is shorter than two halos and cannot slide.
  std::optional<int64_t> footprint() {
    int64_t bytes = 0;
    for (size_t i = 1; i < stages.size(); ++i) {
      if (steps[i - 1] < stages[i].halo())
        return std::nullopt;
      bytes += (steps[i - 1] + stages[i].halo()) * stages[i].inputRowBytes();
    }
    return bytes;
  }

  void run(const Target &target) {
    int64_t rows = stages.back().rows();
    int64_t slots = scratchSlots(target, rows / kLeastStripRows);
    loop::ScopeOp scope = mergeScopes();
    b.setInsertionPoint(scope);
    for (size_t i = 1; i < stages.size(); ++i) {
      ShapedType input = stages[i].conv.getInput().getType();
      SmallVector<int64_t> shape{slots, steps[i - 1] + stages[i].halo(), input.getDimSize(2),
                                 input.getDimSize(3)};
      b.setLoc(stages[i - 1].conv.getLoc());
      auto window = memref::AllocOp::create(b, MemRefType::get(shape, input.getElementType()));
      setNameHint(window, "window");
      windows[i] = View::of(b, window);
    }

    b.setInsertionPointToEnd(scope.getBody());
    b.setLoc(scope.getLoc());
    b.shareOut(b.constant(slots), [&](Index slot, Index endSlot) {
      for (View &window : windows)
        window = window.slice(0, slot, b.constant(1));
      Index begin = b.let("first_row", (slot * rows).floorDiv(slots));
      emitStrip(begin, b.let("end_row", (endSlot * rows).floorDiv(slots)));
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

  struct Rows {
    Index begin, end;
  };

  /// The rows of stage `i`, padding included, that `rows` of the last stage depend on.
  Rows needed(size_t i, Rows rows) {
    for (Stage &reader : llvm::reverse(stages.drop_front(i + 1)))
      rows = {rows.begin * reader.stride() - reader.top,
              (rows.end - 1) * reader.stride() + reader.reach() - reader.top};
    return rows;
  }

  void emitStrip(Index begin, Index end) {
    Location loc = b.getLoc();
    for (size_t i = 1; i < stages.size(); ++i) {
      Index width = b.constant(stages[i - 1].conv.getOutput().getType().getDimSize(2));
      Index left = b.constant(stages[i].left);
      fillPadding(i, 2, b.constant(0), left);
      fillPadding(i, 2, left + width, windows[i].sizes[2]);
    }
    // Early stages run ahead, so the loop starts before the last stage has a row to produce.
    Rows ahead = needed(0, {b.constant(0), b.constant(0)});
    int64_t early =
        llvm::divideCeilSigned(constantOf(ahead.end - ahead.begin).value_or(0), steps[0]);
    b.setLoc(loc);
    Index images = b.constant(stages.front().conv.getOutput().getType().getDimSize(0));
    b.nest({{"batch", images}}, [&](ArrayRef<Index> image) {
      b.forLoop("row", begin - early * steps.back(), end, steps.back(), [&](Index row) {
        for (size_t i = 0; i < stages.size(); ++i)
          emitStage(i, image[0], needed(i, {begin, end}), row + steps.back());
      });
    });
  }

  /// Pads `[begin, end)` along an axis of the window of stage `i`.
  void fillPadding(size_t i, size_t axis, Index begin, Index end) {
    b.setLoc(stages[i].conv.getLoc());
    if (stages[i].padding)
      b.ifLess(begin, end, [&] {
        linalg::FillOp::create(b, stages[i].padding,
                               windows[i].slice(axis, begin, end - begin).materialize(b));
      });
  }

  /// The row of stage `i`'s output that the next stage's window starts at, when the last stage is
  /// to reach `goal`. The window ends at the last row needed for that.
  Index windowStart(size_t i, Index goal) {
    return needed(i, {goal, goal}).end - windows[i + 1].sizes[kRowAxis];
  }

  /// Keeps the halo of stage `i`'s window, and pads the new rows that lie outside the image.
  void slide(size_t i, Index start) {
    b.setLoc(stages[i].conv.getLoc());
    Index halo = b.constant(stages[i].halo());
    Index height = windows[i].sizes[kRowAxis];
    if (stages[i].halo() > 0) {
      Value from = windows[i].slice(kRowAxis, height - halo, halo).materialize(b);
      memref::CopyOp::create(b, from,
                             windows[i].slice(kRowAxis, b.constant(0), halo).materialize(b));
    }
    if (!stages[i].padding)
      return;
    fillPadding(i, kRowAxis, b.max(-start - stages[i].top, halo), b.min(-start, height));
    int64_t rows = stages[i - 1].rows();
    int64_t bottom = stages[i].conv.getInput().getType().getDimSize(kRowAxis) - stages[i].top;
    fillPadding(i, kRowAxis, b.max(rows - start, halo), b.min(bottom - start, height));
  }

  /// Advances stage `i` by a band, within the rows of its `strip`.
  void emitStage(size_t i, Index image, Rows strip, Index goal) {
    Stage &stage = stages[i];
    bool isLast = i + 1 == stages.size();
    if (!isLast)
      slide(i + 1, windowStart(i, goal));
    b.setLoc(stage.conv.getLoc());
    Index frontier = needed(i, {goal, goal}).end;
    Index begin = b.max(b.max(frontier - steps[i], strip.begin), b.constant(0));
    Index end = b.min(b.min(frontier, strip.end), b.constant(stage.rows()));
    b.ifLess(begin, end, [&] {
      // Already so, but the bounds let later passes see it.
      Index count = b.max(b.min(end - begin, b.constant(steps[i])), b.constant(1));
      auto rowsOf = [&](const View &view, Index from, Index rows) {
        return view.slice(0, image, b.constant(1)).slice(kRowAxis, from, rows);
      };
      Index first = begin * stage.stride();
      Index read = (count - 1) * stage.stride() + stage.reach();
      View input =
          i == 0 ? rowsOf(View::of(b, stage.conv.getInput()), first, read)
                 : windows[i].slice(kRowAxis, first - stage.top - windowStart(i - 1, goal), read);
      View output = rowsOf(View::of(b, stage.conv.getOutput()), begin, count);
      if (!isLast)
        output = windows[i + 1]
                     .slice(kRowAxis, begin - windowStart(i, goal), count)
                     .slice(2, b.constant(stages[i + 1].left), output.sizes[2]);
      auto extras = llvm::map_to_vector(extraViews(b, stage.conv), [&](const View &extra) {
        return rowsOf(extra, begin, count).materialize(b);
      });
      Value from = input.materialize(b);
      cloneOnto(b, stage.conv, from, output.materialize(b), extras);
    });
  }

  MutableArrayRef<Stage> stages;
  LoopBuilder b;
  /// The rows that each stage advances by in a band.
  SmallVector<int64_t> steps;
  /// The input of each stage but the first.
  SmallVector<View> windows;
};

/// Takes the tallest band whose windows fit in half of L2.
void fuse(MutableArrayRef<Stage> stages, const Target &target) {
  if (stages.size() < 2 || llvm::none_of(stages, [](Stage &stage) { return stage.isDepthwise(); }))
    return;
  for (int64_t step = stages.back().rows() / 2; step > 0; --step) {
    ChainFuser fuser(stages, step);
    if (std::optional<int64_t> bytes = fuser.footprint();
        bytes && *bytes <= target.memory.l2Bytes / 2)
      return fuser.run(target);
  }
  // A long chain may fit in two parts.
  fuse(stages.take_front(stages.size() / 2), target);
  fuse(stages.drop_front(stages.size() / 2), target);
}

struct FuseBands : impl::FuseBandsPassBase<FuseBands> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry)
      return;
    Target target = Target::of(entry);
    int64_t l2 = target.memory.l2Bytes;
    SmallVector<SmallVector<Stage>> chains(1);
    int64_t weights = 0;
    SmallVector<Operation *> steps = stepsOf(entry);
    Block *block = nullptr;
    for (Operation &op : llvm::make_pointee_range(steps)) {
      if (std::exchange(block, op.getBlock()) != op.getBlock())
        chains.emplace_back();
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
      fuse(chain, target);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
