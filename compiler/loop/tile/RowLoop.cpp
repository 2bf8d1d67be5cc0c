#include "loop/tile/RowLoop.h"

#include "analysis/Sources.h"
#include "loop/support/Epilogue.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
namespace {

class RowLoopEmitter {
public:
  RowLoopEmitter(ArrayRef<const RowLayer *> layers, const RowSchedule &schedule, int64_t strips)
      : layers(layers), schedule(schedule), strips(strips), b(layers.back()->scope) {}

  loop::ScopeOp run(ArrayRef<Value> shrunk) {
    for (Value root : shrunk) {
      RowWindow window = schedule.windows.lookup(root);
      b.setLoc(root.getLoc());
      windows[root] =
          allocate("window", {strips, window.height, window.rowLength}, getElementTypeOrSelf(root));
    }
    const RowStage &last = *schedule.stages.back();
    b.setLoc(last.op->getLoc());
    if (last.sumsImage)
      totals = allocate("totals", {last.write.sizes[3]}, b.getI32Type());

    loop::ScopeOp scope = createScope();
    b.setInsertionPointToEnd(scope.getBody());
    for (const RowLayer *layer : layers)
      for (linalg::FillOp fill : layer->fills)
        if (Value root = loop::underlyingBuffer(fill.output()); windows.contains(root))
          padding.insert({root, fill});
        else
          b.clone(*fill);
    b.shareOut(b.constant(strips), [&](Index first, Index end) {
      for (View &window : llvm::make_second_range(windows))
        window = window.at(first);
      firstRow = b.let("first_row", (first * last.rows).floorDiv(strips));
      endRow = b.let("end_row", (end * last.rows).floorDiv(strips));
      b.nest({{"batch", b.constant(schedule.batch())}},
             [&](ArrayRef<Index> at) { emitImage(at.front()); });
    });
    for (const RowLayer *layer : layers)
      layer->scope->erase();
    return scope;
  }

private:
  /// Rows of a stage's image that one turn computes.
  struct Band {
    Index begin, count;
    /// The rows before them in the turn, which lie outside the image or the strip.
    Index skipped;
  };

  View allocate(StringRef name, ArrayRef<int64_t> shape, Type element) {
    auto buffer = memref::AllocOp::create(b, MemRefType::get(shape, element));
    setNameHint(buffer, name);
    return View::of(b, buffer);
  }

  /// One layer that stands for them all, under the first one's name.
  loop::ScopeOp createScope() {
    auto scope = cast<loop::ScopeOp>(b.cloneWithoutRegions(*layers.front()->scope));
    scope->getRegion(0).emplaceBlock();
    loop::LayerInfo info = loop::LayerInfo::from(scope.getLayerAttr());
    for (const RowLayer *layer : layers.drop_front()) {
      loop::ScopeOp other = layer->scope;
      loop::LayerInfo part = loop::LayerInfo::from(other.getLayerAttr());
      info.kernel += "+" + part.kernel;
      info.dtype = info.macs > 0 ? info.dtype : part.dtype;
      info.macs += part.macs;
      scope->setLoc(fuseSources({scope.getLoc(), other.getLoc()}));
    }
    scope.setLayerAttr(info.toAttribute(b.getContext()));
    return scope;
  }

  void emitImage(Index number) {
    image = number;
    // A window starts as all padding. Its stage then never writes the columns at the sides.
    for (auto [root, fill] : padding) {
      b.setLoc(fill.getLoc());
      linalg::FillOp::create(b, fill.value(), windows[root].materialize(b));
    }
    const RowStage &last = *schedule.stages.back();
    b.setLoc(last.op->getLoc());
    if (totals)
      startTotals(last);

    int64_t period = schedule.paces.back().period;
    int64_t start = 0;
    int64_t lastDue = 0;
    for (auto [stage, pace] : llvm::zip(schedule.stages, schedule.paces)) {
      start = std::min(start, (strips > 1 ? pace.firstNeeded * pace.period : 0) + pace.delay);
      lastDue = std::max(lastDue, (stage->rows - 1) * pace.period + pace.delay);
    }
    // A band of the last stage starts at the strip's first row.
    start += llvm::mod(-period - start, schedule.span);
    Index end = strips > 1 ? (endRow - 1) * period : b.constant(lastDue);
    b.forLoop("turn", firstRow * period + start, end + schedule.span, schedule.span,
              [&](Index time) {
                for (auto [stage, pace] : llvm::zip(schedule.stages, schedule.paces))
                  advance(*stage, pace, time);
              });
    if (totals)
      finishTotals(last);
  }

  /// The current image of an operand.
  View whole(const ImageAccess &access) {
    auto constant = [&](int64_t value) { return b.constant(value); };
    return View{access.root, constant(access.offset), llvm::map_to_vector(access.sizes, constant),
                llvm::map_to_vector(access.strides, constant)}
        .slice(0, image, constant(1));
  }

  /// What a band of a stage at `pace` touches of an operand.
  View rowsOf(const ImageAccess &access, const Pace &pace, const Band &band) {
    Index count = (band.count - 1) * access.step + access.reach;
    if (!windows.contains(access.root))
      return whole(access).slice(1, band.begin * access.step, count);
    RowWindow window = schedule.windows.lookup(access.root);
    View view = whole(access);
    view.root = windows[access.root].root;
    view.offset = windows[access.root].offset + access.offset;
    Index fromNewest = (band.skipped + 1 - schedule.bandOf(pace)) * access.step;
    return view.slice(1, fromNewest + (window.height - 1 - window.newestFor(pace)), count);
  }

  /// Makes room at the bottom of the window that `stage` writes for `count` rows from `first` on,
  /// and pads those that lie below the image.
  void slide(const RowStage &stage, Index first, int64_t count) {
    Value root = stage.write.root;
    int64_t height = schedule.windows.lookup(root).height;
    auto rowsAt = [&](Index place, Index rows) {
      return windows[root].slice(0, place, rows).materialize(b);
    };
    for (int64_t place = count; place < height; place += count) {
      Index rows = b.constant(std::min(count, height - place));
      Value from = rowsAt(b.constant(place), rows);
      memref::CopyOp::create(b, from, rowsAt(b.constant(place - count), rows));
    }
    if (!padding.contains(root))
      return;
    b.ifLess(b.constant(stage.rows - count), first, [&] {
      Index rows = b.max(b.min(first + (count - stage.rows), b.constant(count)), b.constant(1));
      rows = count == 1 ? b.constant(1) : rows;
      linalg::FillOp::create(b, padding[root].value(), rowsAt(-rows + height, rows));
    });
  }

  void advance(const RowStage &stage, const Pace &pace, Index time) {
    b.setLoc(stage.op->getLoc());
    int64_t count = schedule.bandOf(pace);
    auto takeBand = [&] {
      Index first = b.let("row", (time - pace.delay).floorDiv(pace.period) + (1 - count));
      if (windows.contains(stage.write.root))
        slide(stage, first, count);
      if (count == 1 && strips == 1)
        return b.ifLess(first, b.constant(stage.rows),
                        [&] { computeBand(stage, pace, {first, b.constant(1), b.constant(0)}); });
      Index begin = b.max(first, b.constant(0));
      Index end = b.min(first + count, b.constant(stage.rows));
      if (strips > 1) {
        int64_t ratio = schedule.paces.back().period / pace.period;
        begin = b.max(begin, firstRow * ratio + pace.firstNeeded);
        end = b.min(end, (endRow - 1) * ratio + (1 - pace.delay / pace.period));
      }
      b.ifLess(begin, end, [&] {
        // Already so, but the bounds let later passes see it.
        Index rows = b.max(b.min(end - begin, b.constant(count)), b.constant(1));
        computeBand(stage, pace, {begin, count == 1 ? b.constant(1) : rows, begin - first});
      });
    };
    b.ifLess(b.constant(pace.delay - 1), time, [&] {
      if (schedule.span >= pace.period)
        takeBand();
      else
        b.ifLess((time - pace.delay) % pace.period, b.constant(1), takeBand);
    });
  }

  /// Each stage is a function, which equal stages share.
  void computeBand(const RowStage &stage, const Pace &pace, const Band &band) {
    SmallVector<ImageAccess> accesses(stage.reads.begin(), stage.reads.end());
    if (!stage.sumsImage)
      accesses.push_back(stage.write);
    auto views = llvm::map_to_vector(accesses, [&](const ImageAccess &access) {
      View view = rowsOf(access, pace, band);
      if (view.root.getDefiningOp<memref::GetGlobalOp>() && constantOf(view.offset))
        return view;
      view.root = loop::PointerOp::create(b, view.root, b.value(view.offset));
      view.offset = b.constant(0);
      return view;
    });
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop::ScopeOp::create(b, "row").getBody());
    if (stage.sumsImage)
      return addToTotals(cast<nn::PoolOp>(stage.op), views.front());
    auto operands = llvm::map_to_vector(views, [&](const View &v) { return v.materialize(b); });
    Operation *copy = b.clone(*stage.op);
    for (auto [access, operand] : llvm::zip(accesses, operands))
      copy->setOperand(access.operand, operand);
    auto identities = [&](size_t count) {
      return b.getAffineMapArrayAttr(SmallVector<AffineMap>(count, b.getMultiDimIdentityMap(4)));
    };
    if (auto generic = dyn_cast<linalg::GenericOp>(copy))
      generic.setIndexingMapsAttr(identities(operands.size()));
    if (auto op = dyn_cast<nn::AccumulatingOpInterface>(copy); op && !op.getExtras().empty())
      op.setExtraMapsAttr(identities(op.getExtras().size()));
  }

  void startTotals(const RowStage &stage) {
    ArrayRef<int64_t> sizes = stage.reads.front().sizes;
    int64_t start = -cast<nn::PoolOp>(stage.op).getInputZeroPoint() * sizes[1] * sizes[2];
    Value first = arith::ConstantIntOp::create(b, b.getI32Type(), start);
    linalg::FillOp::create(b, first, totals.materialize(b));
  }

  void addToTotals(nn::PoolOp pool, const View &row) {
    Index zero = b.constant(0);
    b.forLoop("n", zero, totals.sizes[0], 1, [&](Index n) {
      auto addPixel = [&](Index x, ValueRange sum) -> SmallVector<Value, 1> {
        Value term = convertScalarToDtype(b, b.getLoc(), row.load(b, {zero, zero, x, n}),
                                          b.getI32Type(), pool.getInputUnsigned());
        return {arith::AddIOp::create(b, sum.front(), term)};
      };
      Value before = totals.load(b, n);
      totals.store(b, b.carryingLoop("x", zero, row.sizes[2], 1, before, addPixel).getResult(0), n);
    });
  }

  void finishTotals(const RowStage &stage) {
    Index zero = b.constant(0);
    b.setLoc(stage.op->getLoc());
    b.forLoop("n", zero, totals.sizes[0], 1, [&](Index n) {
      Value result = applyEpilogue(b, cast<nn::PoolOp>(stage.op), totals.load(b, n), {}, {});
      whole(stage.write).store(b, result, {zero, zero, zero, n});
    });
  }

  ArrayRef<const RowLayer *> layers;
  const RowSchedule &schedule;
  int64_t strips;
  LoopBuilder b;
  /// The image of the batch, and the last stage's rows in this strip.
  Index image, firstRow, endRow;
  /// Both by the buffer that a window stands for.
  DenseMap<Value, View> windows;
  llvm::MapVector<Value, linalg::FillOp> padding;
  /// The sums of a last stage that adds up its image.
  View totals;
};

} // namespace

loop::ScopeOp emitRowLoop(ArrayRef<const RowLayer *> layers, const RowSchedule &schedule,
                          ArrayRef<Value> shrunk, int64_t strips) {
  return RowLoopEmitter(layers, schedule, strips).run(shrunk);
}

} // namespace ferrule
