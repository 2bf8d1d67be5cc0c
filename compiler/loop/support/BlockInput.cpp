#include "loop/support/BlockInput.h"

#include "ir/BlockLayout.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
namespace {

/// -128 is left out, so that a kernel may negate any byte.
constexpr nn::Saturation kSymmetricByte{0, -127, 127};

/// Declared ahead of the layer around `op`, as the layer's other buffers are.
View scratchFor(LoopBuilder &b, Operation *op, StringRef name, Type element,
                ArrayRef<Index> sizes) {
  OpBuilder::InsertionGuard guard(b);
  auto layer = op->getParentOfType<loop::ScopeOp>();
  b.setInsertionPoint(layer ? layer.getOperation() : op);
  OpFoldResult count = b.fold(b.product(sizes));
  auto alloc = memref::AllocOp::create(b, ArrayRef(count), element);
  setNameHint(alloc, name);
  return View::dense(b, alloc, sizes);
}

Value floatOf(LoopBuilder &b, float value) {
  return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
}

void forEachOf(LoopBuilder &b, Index count, function_ref<void(Index)> body) {
  mark::kVectorize.set(b.forLoop("k", b.constant(0), count, 1, body));
}

Value reduceOver(LoopBuilder &b, Index count, Value initial,
                 function_ref<Value(Index, Value)> step) {
  scf::ForOp loop =
      b.carryingLoop("k", b.constant(0), count, 1, initial, [&](Index k, ValueRange sofar) {
        return SmallVector<Value, 1>{step(k, sofar.front())};
      });
  mark::kVectorize.set(loop);
  return loop.getResult(0);
}

/// A run of zeros gets the scale 0, so it does not matter that its bytes come from NaN.
void quantizeRun(LoopBuilder &b, const View &run, const BlockInput &to) {
  Index count = run.sizes[0];
  Value largest = reduceOver(b, count, floatOf(b, 0), [&](Index k, Value sofar) -> Value {
    return arith::MaximumFOp::create(b, sofar, math::AbsFOp::create(b, run.load(b, k)));
  });
  Value steps = floatOf(b, kSymmetricByte.max);
  Value inverse = arith::DivFOp::create(b, steps, largest);
  to.scales.store(b, arith::DivFOp::create(b, largest, steps), b.constant(0));
  auto byteAt = [&](Index k, Type type) -> Value {
    Value scaled = arith::MulFOp::create(b, run.load(b, k), inverse);
    return nn::RoundSaturateOp::create(b, type, scaled, kSymmetricByte);
  };
  Value zero = arith::ConstantIntOp::create(b, 0, 32);
  Value sum = reduceOver(b, count, zero, [&](Index k, Value sofar) -> Value {
    Value byte = byteAt(k, b.getI8Type());
    to.values.store(b, byte, k);
    return arith::AddIOp::create(b, sofar, arith::ExtSIOp::create(b, b.getI32Type(), byte));
  });
  to.scales.store(b, arith::SIToFPOp::create(b, b.getF32Type(), sum), b.constant(1));
}

void fillRun(LoopBuilder &b, const View &run, const BlockInput &to) {
  if (to.scales)
    quantizeRun(b, run, to);
  else
    forEachOf(b, run.sizes[0], [&](Index k) { to.values.store(b, run.load(b, k), k); });
  Index padding = to.values.sizes[0] - run.sizes[0];
  if (equals(padding, 0))
    return;
  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(to.values.elementType()));
  forEachOf(b, padding, [&](Index k) { to.values.store(b, zero, run.sizes[0] + k); });
}

} // namespace

BlockInput BlockInput::prepare(LoopBuilder &b, nn::BlockMatmulOp op, const View &input,
                               bool usesThreads) {
  int64_t size = op.getFormat().getSize(), depth = BlockLayout(op.getFormat()).depth;
  int64_t length = op.getInput().getType().getShape().back();
  ArrayRef<Index> rows = ArrayRef(input.sizes).drop_back();
  auto sizesWith = [&](int64_t last) {
    Indices sizes(rows);
    sizes.append({b.constant(llvm::divideCeilSigned(length, size)), b.constant(last)});
    return sizes;
  };
  bool quantizes = op.getQuantizesInput();
  if (!quantizes && size == depth && length % size == 0 && equals(input.strides.back(), 1)) {
    View values = input;
    values.insertAxis(rows.size(), b.constant(length / size), b.constant(size));
    values.sizes.back() = b.constant(size);
    return {values, {}};
  }

  Type element = quantizes ? Type(b.getI8Type()) : b.getF32Type();
  BlockInput scratch{scratchFor(b, op, "runs", element, sizesWith(depth)),
                     quantizes ? scratchFor(b, op, "scales", b.getF32Type(), sizesWith(2))
                               : View()};
  auto fillRow = [&](ArrayRef<Index> row) {
    auto fill = [&](Index block, int64_t count) {
      fillRun(b, input.at(row).slice(0, block * size, b.constant(count)),
              scratch.at(row).at(block));
    };
    if (length >= size)
      b.nest({{"block", b.constant(length / size)}},
             [&](ArrayRef<Index> block) { fill(block[0], size); });
    if (length % size != 0)
      fill(b.constant(length / size), length % size);
  };
  b.nest(llvm::map_to_vector(rows, [](Index count) { return LoopRange{"row", count}; }), fillRow,
         usesThreads ? rows.size() : 0);
  return scratch;
}

} // namespace ferrule
