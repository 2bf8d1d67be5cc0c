#include "ir/Constants.h"
#include "ir/OutputMarks.h"
#include "loop/legalize/NarrowFloats.h"
#include "loop/legalize/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_BF16STORAGELEGALIZEPASS
#define GEN_PASS_DEF_FP16STORAGELEGALIZEPASS
#define GEN_PASS_DEF_FP8STORAGELEGALIZEPASS
#include "loop/legalize/Passes.h.inc"

namespace {

class Retyper {
public:
  Retyper(FloatFamily isNarrow, StringRef computePass)
      : isNarrow(isNarrow), computePass(computePass) {}

  /// Gives whether anything changed.
  FailureOr<bool> run(ModuleOp module) {
    SmallVector<Operation *> ops;
    module.walk([&](Operation *op) {
      if (mentionsNarrow(op))
        ops.push_back(op);
    });
    for (Operation *op : ops)
      if (computes(op))
        return op->emitOpError() << "computes on a narrow float; run " << computePass
                                 << " first, on plain loops";
    if (!ops.empty() && failed(pinSignature(module)))
      return failure();
    // A conversion's direction is read from the types, so those must still be there.
    for (Operation *&op : ops)
      if (isa<arith::ExtFOp, arith::TruncFOp>(op))
        lowerConversion(std::exchange(op, nullptr));
    llvm::erase(ops, nullptr);
    for (Operation *op : ops)
      retype(op);
    for (Operation *op : ops)
      if (isa<arith::BitcastOp>(op) && op->getOperand(0).getType() == op->getResultTypes()[0]) {
        op->replaceAllUsesWith(op->getOperands());
        op->erase();
      }
    return hasConverted || !ops.empty();
  }

private:
  [[nodiscard]] bool holdsNarrow(Type type) const { return isNarrow(getElementTypeOrSelf(type)); }

  bool mentionsNarrow(Operation *op) const {
    auto any = [&](TypeRange types) {
      return llvm::any_of(types, [&](Type type) { return holdsNarrow(type); });
    };
    if (auto global = dyn_cast<memref::GlobalOp>(op))
      return holdsNarrow(global.getType());
    if (auto function = dyn_cast<func::FuncOp>(op))
      return any(function.getArgumentTypes()) || any(function.getResultTypes());
    return any(op->getOperandTypes()) || any(op->getResultTypes());
  }

  static bool computes(Operation *op) {
    if (isa<arith::ExtFOp, arith::TruncFOp>(op))
      return !isa<FloatType>(op->getResultTypes().front());
    if (isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp, linalg::FillOp>(op))
      return false;
    return isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
           isa<linalg::LinalgOp, nn::AccumulatingOpInterface>(op);
  }

  [[nodiscard]] Type storageOf(Type type) const {
    if (!holdsNarrow(type))
      return type;
    Type bits = IntegerType::get(type.getContext(), 8 * elementBytes(getElementTypeOrSelf(type)));
    auto shaped = dyn_cast<ShapedType>(type);
    return shaped ? shaped.clone(bits) : bits;
  }

  /// Every narrow value is exact in f32, so going through it rounds only once.
  void lowerConversion(Operation *op) {
    LoopBuilder b(op);
    Value value = op->getOperand(0);
    Type from = formats.lookup_or(value, value.getType());
    Type to = op->getResultTypes().front();
    if (isNarrow(from))
      value = loop::DecodeFloatOp::create(b, b.getF32Type(), value, cast<FloatType>(from));
    else if (from.getIntOrFloatBitWidth() < 32)
      value = arith::ExtFOp::create(b, b.getF32Type(), value);
    if (isNarrow(to)) {
      value = loop::EncodeFloatOp::create(b, storageOf(to), value, cast<FloatType>(to));
      formats[value] = to;
    } else if (to != value.getType()) {
      value = convertScalarToDtype(b, b.getLoc(), value, to, /*isUnsignedCast=*/false);
    }
    op->getResult(0).replaceAllUsesWith(value);
    op->erase();
    hasConverted = true;
  }

  [[nodiscard]] TypedAttr sameBits(Attribute constant) const {
    Type type = storageOf(cast<TypedAttr>(constant).getType());
    return TypeSwitch<Attribute, TypedAttr>(constant)
        .Case([&](FloatAttr real) {
          return IntegerAttr::get(
              type, real.getValue().bitcastToAPInt().zext(type.getIntOrFloatBitWidth()));
        })
        .Case([&](DenseElementsAttr dense) {
          return DenseElementsAttr::getFromRawBuffer(cast<ShapedType>(type), dense.getRawData());
        })
        .Case([&](DenseResourceElementsAttr blob) {
          return DenseResourceElementsAttr::get(cast<ShapedType>(type), blob.getRawHandle());
        })
        .Default(cast<TypedAttr>(constant));
  }

  void retype(Operation *op) const {
    auto storage = [&](Type type) { return storageOf(type); };
    for (Value result : op->getResults())
      result.setType(storageOf(result.getType()));
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (Value argument : block.getArguments())
          argument.setType(storageOf(argument.getType()));
    TypeSwitch<Operation *>(op)
        .Case([&](arith::ConstantOp constant) {
          constant.setValueAttr(sameBits(constant.getValue()));
        })
        .Case([&](memref::GlobalOp global) {
          global.setType(cast<MemRefType>(storageOf(global.getType())));
          if (isa_and_present<ElementsAttr>(global.getInitialValueAttr()))
            global.setInitialValueAttr(sameBits(global.getInitialValueAttr()));
        })
        .Case([&](func::FuncOp function) {
          function.setType(FunctionType::get(
              op->getContext(), llvm::map_to_vector(function.getArgumentTypes(), storage),
              llvm::map_to_vector(function.getResultTypes(), storage)));
        });
  }

  FloatFamily isNarrow;
  StringRef computePass;
  /// The narrow type that each new integer stands for.
  DenseMap<Value, Type> formats;
  bool hasConverted = false;
};

template <typename Base> struct StorageLegalize : Base {
  void legalize(FloatFamily family, StringRef computePass) {
    FailureOr<bool> changed = Retyper(family, computePass).run(this->getOperation());
    if (failed(changed))
      return this->signalPassFailure();
    if (!*changed)
      this->markAllAnalysesPreserved();
  }
};

struct Bf16StorageLegalize
    : StorageLegalize<impl::Bf16StorageLegalizePassBase<Bf16StorageLegalize>> {
  void runOnOperation() override { legalize(isBf16, "bf16-compute-legalize"); }
};

struct Fp16StorageLegalize
    : StorageLegalize<impl::Fp16StorageLegalizePassBase<Fp16StorageLegalize>> {
  void runOnOperation() override { legalize(isFp16, "fp16-compute-legalize"); }
};

struct Fp8StorageLegalize : StorageLegalize<impl::Fp8StorageLegalizePassBase<Fp8StorageLegalize>> {
  void runOnOperation() override { legalize(isFp8, "fp8-compute-legalize"); }
};

} // namespace
} // namespace ferrule
