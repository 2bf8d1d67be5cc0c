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
  RowLoopEmitter(ArrayRef<const RowLayer *> layers, const RowSchedule &schedule)
      : layers(layers), schedule(schedule), b(layers.back()->scope) {}

  void run(ArrayRef<Value> shrunk) {
    for (Value root : shrunk) {
      RowWindow window = schedule.windows.lookup(root);
      b.setLoc(root.getLoc());
      windows[root] =
          allocate("window", {window.height, window.rowLength}, getElementTypeOrSelf(root));
    }
    const RowStage &last = *schedule.stages.back();
    if (last.sumsImage) {
      b.setLoc(last.op->getLoc());
      totals = allocate("totals", {last.write.sizes[3]}, b.getI32Type());
    }

    loop::ScopeOp scope = createScope();
    b.setInsertionPointToEnd(scope.getBody());
    fillPadding();
    b.setLoc(last.op->getLoc());
    if (totals)
      startTotals(last);
    b.forLoop("turn", b.constant(schedule.firstTurn), b.constant(schedule.endTurn), 1,
              [&](Index turn) {
                for (auto [stage, pace] : llvm::zip(schedule.stages, schedule.paces))
                  advance(*stage, pace, turn);
              });
    if (totals)
      finishTotals(last);
    for (const RowLayer *layer : layers)
      layer->scope->erase();
  }

private:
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

  /// A window starts as all padding. Its stage then never writes the columns at the sides.
  void fillPadding() {
    for (const RowLayer *layer : layers) {
      for (linalg::FillOp fill : layer->fills) {
        Value root = loop::underlyingBuffer(fill.output());
        b.setLoc(fill.getLoc());
        if (!windows.contains(root))
          b.clone(*fill);
        else if (padding.try_emplace(root, fill.value()).second)
          linalg::FillOp::create(b, fill.value(), windows[root].materialize(b));
      }
    }
  }

  View whole(const ImageAccess &access) {
    auto constant = [&](int64_t value) { return b.constant(value); };
    return {access.root, constant(access.offset), llvm::map_to_vector(access.sizes, constant),
            llvm::map_to_vector(access.strides, constant)};
  }

  /// What one row of a stage at `pace` touches of an operand. In a window that is always the same.
  View rowsOf(const ImageAccess &access, const Pace &pace, Index row) {
    bool isWindow = windows.contains(access.root);
    View view = whole(access).slice(1, isWindow ? b.constant(0) : row * access.step,
                                    b.constant(access.reach));
    if (isWindow) {
      RowWindow window = schedule.windows.lookup(access.root);
      view.root = windows[access.root].root;
      view.offset = view.offset + (window.height - 1 - window.newestFor(pace)) * window.rowLength;
    }
    return view;
  }

  /// Makes room for `row` at the bottom of the window that `stage` writes, and pads it if it lies
  /// below the image.
  void slide(const RowStage &stage, Index row) {
    Value root = stage.write.root;
    int64_t height = schedule.windows.lookup(root).height;
    auto rowAt = [&](int64_t place) { return windows[root].at(b.constant(place)).materialize(b); };
    for (int64_t place = 1; place < height; ++place) {
      Value from = rowAt(place);
      memref::CopyOp::create(b, from, rowAt(place - 1));
    }
    if (padding.contains(root))
      b.ifLess(b.constant(stage.rows - 1), row,
               [&] { linalg::FillOp::create(b, padding[root], rowAt(height - 1)); });
  }

  void advance(const RowStage &stage, const Pace &pace, Index turn) {
    b.setLoc(stage.op->getLoc());
    auto takeRow = [&] {
      Index row = b.let("row", (turn - pace.delay).floorDiv(pace.period));
      if (windows.contains(stage.write.root))
        slide(stage, row);
      b.ifLess(row, b.constant(stage.rows), [&] { computeRow(stage, pace, row); });
    };
    b.ifLess(b.constant(pace.delay - 1), turn,
             [&] { b.ifLess((turn - pace.delay) % pace.period, b.constant(1), takeRow); });
  }

  /// Each stage is a function, which equal stages share.
  void computeRow(const RowStage &stage, const Pace &pace, Index row) {
    SmallVector<ImageAccess> accesses(stage.reads.begin(), stage.reads.end());
    if (!stage.sumsImage)
      accesses.push_back(stage.write);
    auto views = llvm::map_to_vector(accesses, [&](const ImageAccess &access) {
      View view = rowsOf(access, pace, row);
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
  LoopBuilder b;
  /// Both by the buffer that a window stands for.
  DenseMap<Value, View> windows;
  DenseMap<Value, Value> padding;
  /// The sums of a last stage that adds up its image.
  View totals;
};

} // namespace

void emitRowLoop(ArrayRef<const RowLayer *> layers, const RowSchedule &schedule,
                 ArrayRef<Value> shrunk) {
  RowLoopEmitter(layers, schedule).run(shrunk);
}

} // namespace ferrule
