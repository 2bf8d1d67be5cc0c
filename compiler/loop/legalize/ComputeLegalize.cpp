#include "ir/StorageMarks.h"
#include "loop/legalize/NarrowFloats.h"
#include "loop/legalize/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_BF16COMPUTELEGALIZEPASS
#define GEN_PASS_DEF_FP16COMPUTELEGALIZEPASS
#define GEN_PASS_DEF_FP8COMPUTELEGALIZEPASS
#include "loop/legalize/Passes.h.inc"

bool hasNarrowFloat(Operation *op) {
  auto isNarrow = [](Type type) {
    auto real = dyn_cast<FloatType>(getElementTypeOrSelf(type));
    return real && real.getWidth() < 32;
  };
  auto function = dyn_cast<func::FuncOp>(op);
  return llvm::any_of(function ? TypeRange(function.getArgumentTypes())
                               : TypeRange(op->getResultTypes()),
                      isNarrow);
}

namespace {

/// The others only move bits or convert them, which the storage passes take care of.
bool isArithmetic(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
         !isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp, arith::ExtFOp, arith::TruncFOp>(
             op);
}

/// Whether `allocation` is only loaded and stored, and does not pass values between layers.
bool isTemporary(Operation *allocation) {
  if (mark::kHoldsInput.isOn(allocation))
    return false;
  DenseSet<Operation *> layers;
  for (Operation *user : allocation->getUsers()) {
    if (!isa<memref::LoadOp, memref::StoreOp>(user))
      return false;
    auto scope = user->getParentOfType<loop::ScopeOp>();
    while (scope && !scope.getLayer())
      scope = scope->getParentOfType<loop::ScopeOp>();
    layers.insert(scope);
  }
  return layers.size() <= 1;
}

class Promoter {
public:
  Promoter(FloatFamily isNarrow, FloatType wide) : isNarrow(isNarrow), preferred(wide) {}

  /// Returns whether anything changed.
  bool run(ModuleOp module) {
    SmallVector<Operation *> temporaries, arithmetic;
    module.walk([&](Operation *op) {
      if (isa<memref::AllocOp, memref::AllocaOp>(op)) {
        if (isNarrow(getElementTypeOrSelf(op->getResult(0))) && isTemporary(op))
          temporaries.push_back(op);
      } else if ((llvm::any_of(op->getOperandTypes(), isNarrow) ||
                  llvm::any_of(op->getResultTypes(), isNarrow)) &&
                 isArithmetic(op)) {
        arithmetic.push_back(op);
      }
    });
    if (temporaries.empty() && arithmetic.empty())
      return false;
    for (Operation *allocation : temporaries)
      promoteBuffer(allocation->getResult(0));
    for (Operation *op : arithmetic)
      promoteArithmetic(op);
    eraseDeadCode(module);
    return true;
  }

private:
  FloatType wideType(Type narrow) const {
    return isa<Float8E8M0FNUType>(narrow) ? Float32Type::get(narrow.getContext()) : preferred;
  }

  Value extend(Value value, Operation *user) {
    if (Value known = exact.lookup(value))
      return known;
    LoopBuilder b(user);
    FloatType type = wideType(value.getType());
    APFloat constant(0.0F);
    if (!matchPattern(value, m_ConstantFloat(&constant)))
      return arith::ExtFOp::create(b, type, value);
    bool losesInfo = false;
    constant.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven, &losesInfo);
    return arith::ConstantFloatOp::create(b, type, constant);
  }

  /// Makes `result` wide, and gives its users the narrow value that it rounds to.
  Value widenResult(Value result) {
    Type narrow = result.getType();
    result.setType(wideType(narrow));
    LoopBuilder b(result.getDefiningOp());
    b.setInsertionPointAfterValue(result);
    auto rounded = arith::TruncFOp::create(b, narrow, result);
    result.replaceAllUsesExcept(rounded, rounded);
    return rounded;
  }

  void promoteBuffer(Value buffer) {
    auto type = cast<MemRefType>(buffer.getType());
    buffer.setType(type.clone(wideType(type.getElementType())));
    for (Operation *user : buffer.getUsers())
      if (auto load = dyn_cast<memref::LoadOp>(user))
        exact[widenResult(load)] = load;
    for (Operation *user : buffer.getUsers())
      if (auto store = dyn_cast<memref::StoreOp>(user))
        store.getValueMutable().assign(extend(store.getValue(), store));
  }

  void promoteArithmetic(Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (isNarrow(operand.get().getType()))
        operand.set(extend(operand.get(), op));
    for (Value result : op->getResults())
      if (isNarrow(result.getType()))
        widenResult(result);
  }

  FloatFamily isNarrow;
  FloatType preferred;
  /// For a narrow value, a wide one that is known to equal it.
  DenseMap<Value, Value> exact;
};

struct Bf16ComputeLegalize : impl::Bf16ComputeLegalizePassBase<Bf16ComputeLegalize> {
  void runOnOperation() override {
    if (!Promoter(isBf16, Float32Type::get(&getContext())).run(getOperation()))
      markAllAnalysesPreserved();
  }
};

struct Fp16ComputeLegalize : impl::Fp16ComputeLegalizePassBase<Fp16ComputeLegalize> {
  void runOnOperation() override {
    if (!Promoter(isFp16, Float32Type::get(&getContext())).run(getOperation()))
      markAllAnalysesPreserved();
  }
};

struct Fp8ComputeLegalize : impl::Fp8ComputeLegalizePassBase<Fp8ComputeLegalize> {
  using Base::Base;

  void runOnOperation() override {
    if (promoteDtype != "float32" && promoteDtype != "float16") {
      getOperation().emitError() << "promote-dtype must be float32 or float16, not '"
                                 << promoteDtype.getValue() << "'";
      return signalPassFailure();
    }
    Builder builder(&getContext());
    FloatType wide = promoteDtype == "float32" ? builder.getF32Type() : builder.getF16Type();
    if (!Promoter(isFp8, wide).run(getOperation()))
      markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace ferrule
