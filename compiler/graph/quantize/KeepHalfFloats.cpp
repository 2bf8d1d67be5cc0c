#include "analysis/Decisions.h"
#include "graph/quantize/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/HalfFloats.h"
#include "graph/support/Movement.h"
#include "ir/BlockLayout.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_KEEPHALFFLOATSPASS
#include "graph/quantize/Passes.h.inc"

namespace {

/// A smaller table saves less than the code that would widen its entries takes.
constexpr int64_t kLeastHalvedTable = 256;

/// A tensor of i16, and the float whose bits it holds. Null if there is none.
struct Halves {
  Value bits;
  Type type;
};

/// What `tensor` is computed from, if that is only widened and reshaped.
Halves beforeWidening(Value tensor) {
  if (Operation *reshape = tensor.getDefiningOp(); reshape && isReshape(reshape)) {
    Halves halves = beforeWidening(reshape->getOperand(0));
    OpBuilder builder(reshape);
    if (halves.bits)
      halves.bits = Movement::of(reshape)->rebuild(builder, halves.bits, /*isUnsigned=*/false, {});
    return halves;
  }
  linalg::GenericOp generic = asElementwise(tensor.getDefiningOp());
  if (!generic || generic.getNumDpsInputs() != 1 ||
      !readsInPlace(generic, generic->getOpOperand(0)))
    return {};
  auto widen = yieldedBy(*generic.getBody()).getDefiningOp<arith::ExtFOp>();
  auto read = widen ? widen.getIn().getDefiningOp<arith::BitcastOp>() : arith::BitcastOp();
  if (!read || read.getIn() != generic.getBody()->getArgument(0) ||
      !read.getIn().getType().isInteger(16))
    return {};
  return {generic.getOperand(0), read.getType()};
}

class Narrower {
public:
  void visit(nn::ConvOp conv) {
    // A depthwise kernel loads a weight for each product, and has few weights.
    if (conv.getLayout() == nn::Layout::NHWC &&
        (conv.getWeights().getType().getDimSize(1) > 1 || conv.getGroups() == 1))
      multiplyBy(conv, narrowed(conv.getWeights()));
  }

  void visit(nn::MatmulOp matmul) {
    Halves stored = beforeWidening(matmul.getWeights());
    if (stored.bits && matmul.getAccumulatorType().isF32())
      addSources(matmul, matmul.getWeights().getLoc());
    multiplyBy(matmul, stored.bits ? stored : narrowed(matmul.getWeights()));
  }

  void visit(tensor::ExtractOp read) {
    RankedTensorType type = read.getTensor().getType();
    if (!type.hasStaticShape() || type.getNumElements() < kLeastHalvedTable)
      return;
    Halves table = narrowed(read.getTensor());
    if (!table.bits)
      return;
    ImplicitLocOpBuilder b(read.getLoc(), read);
    Value bits = tensor::ExtractOp::create(b, table.bits, read.getIndices());
    read.replaceAllUsesWith(floatFromBits(b, bits, table.type));
    read.erase();
  }

private:
  template <typename Op> static void multiplyBy(Op op, const Halves &weights) {
    if (!weights.bits || !op.getAccumulatorType().isF32())
      return;
    op.getWeightsMutable().assign(weights.bits);
    op.setWeightFloat(weights.type);
    noteDecision(op.getLoc(), "reads 16-bit floats, and widens them as it multiplies");
  }

  Halves narrowed(Value constant) {
    auto [entry, isNew] = made.try_emplace(constant);
    Halves &halves = entry->second;
    if (isNew)
      halves.type = halfFloatOf(constant);
    if (!isNew || !halves.type)
      return halves;
    OpBuilder builder(constant.getDefiningOp());
    bool isBfloat = halves.type.isBF16();
    auto fill = [&](MutableArrayRef<char> bytes) {
      llvm::transform(ConstantData::of(constant)->as<float>(),
                      reinterpret_cast<uint16_t *>(bytes.data()),
                      [&](float x) { return *halfFloatBits(x, isBfloat); });
    };
    halves.bits = createConstantWith(builder, constant.getLoc(),
                                     tensorType(constant).clone(builder.getI16Type()), fill);
    return halves;
  }

  DenseMap<Value, Halves> made;
};

struct KeepHalfFloats : impl::KeepHalfFloatsPassBase<KeepHalfFloats> {
  void runOnOperation() override {
    Narrower narrower;
    getOperation().walk([&](Operation *op) {
      llvm::TypeSwitch<Operation *>(op).Case<nn::ConvOp, nn::MatmulOp, tensor::ExtractOp>(
          [&](auto typed) { narrower.visit(typed); });
    });
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace ferrule
