#include "loop/abi/PackedValues.h"
#include "loop/abi/Passes.h"
#include "loop/support/View.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERTVMBUILTINPASS
#include "loop/abi/Passes.h.inc"

namespace {

using loop::AbiField;

class CallLowering {
public:
  explicit CallLowering(loop::CallPackedOp call) : b(call), call(call) {}

  LogicalResult run() {
    uint64_t count = call->getNumOperands();
    values = loop::AbiAllocaOp::create(b, handleType(), count + 1);
    SmallVector<Value> inputs, outputs;
    for (auto [slot, operand] : llvm::enumerate(call->getOperands())) {
      if (!isa<MemRefType>(operand.getType()))
        packScalar(slot, operand);
      else if (failed(packBuffer(slot, operand, slot < call.getInputs().size() ? inputs : outputs)))
        return failure();
    }
    pack(count, PackedType::None, AbiField::Integer, arith::ConstantIntOp::create(b, 0, 64));
    loop::CallPackedLoweredOp::create(b, call.getCallee(), values, count, inputs, outputs);
    if (Value result = call.getResult())
      result.replaceAllUsesWith(unpack(count, result.getType()));
    call.erase();
    return success();
  }

private:
  Type handleType() { return loop::HandleType::get(b.getContext()); }
  Value number(PackedType type) {
    return arith::ConstantIntOp::create(b, llvm::to_underlying(type), 32);
  }

  void pack(uint64_t slot, PackedType type, AbiField field, Value value) {
    loop::AbiSetOp::create(b, AbiField::TypeIndex, values, slot, number(type));
    loop::AbiSetOp::create(b, AbiField::Padding, values, slot, number(PackedType::None));
    loop::AbiSetOp::create(b, field, values, slot, value);
  }

  void packScalar(uint64_t slot, Value value) {
    bool isFloat = isa<FloatType>(value.getType()), isBool = value.getType().isInteger(1);
    Type wide = isFloat ? Type(b.getF64Type()) : b.getI64Type();
    value = value.getType().isIndex() ? arith::IndexCastOp::create(b, wide, value)
                                      : convertScalarToDtype(b, b.getLoc(), value, wide, isBool);
    if (isFloat)
      pack(slot, PackedType::Float, AbiField::Real, value);
    else
      pack(slot, isBool ? PackedType::Bool : PackedType::Int, AbiField::Integer, value);
  }

  LogicalResult packBuffer(uint64_t slot, Value buffer, SmallVector<Value> &reached) {
    std::string name;
    llvm::raw_string_ostream(name) << getElementTypeOrSelf(buffer);
    std::optional<int32_t> dtype = dlpackType(name);
    if (!dtype)
      return call.emitOpError() << "cannot pass a buffer of " << name << " as a DLPack tensor";
    View view = View::of(b, buffer);
    auto operands = [&](ArrayRef<Index> indices) {
      return llvm::map_to_vector(indices, [&](Index index) { return b.value(index); });
    };
    Value data = reached.emplace_back(loop::PointerOp::create(b, view.root, b.value(view.offset)));
    SmallVector<Value> sizes = operands(view.sizes);
    pack(slot, PackedType::TensorPointer, AbiField::Tensor,
         loop::AbiTensorOp::create(b, handleType(), data, sizes, operands(view.strides), *dtype));
    return success();
  }

  /// An integer may be a boolean, and a float either of those.
  Value unpack(uint64_t slot, Type type) {
    bool isFloat = isa<FloatType>(type);
    Value found = getField(b, b.getI32Type(), AbiField::TypeIndex, values, slot);
    Value isSome =
        arith::CmpIOp::create(b, arith::CmpIPredicate::sge, found, number(PackedType::Int));
    Value isNumber = arith::CmpIOp::create(b, arith::CmpIPredicate::sle, found,
                                           number(isFloat ? PackedType::Float : PackedType::Bool));
    loop::AssertOp::create(
        b, arith::AndIOp::create(b, isSome, isNumber), "TypeError",
        ("'" + call.getCallee() + "' must return " + (isFloat ? "a number" : "an integer")).str(),
        Value());
    return getField(b, type, isFloat ? AbiField::Real : AbiField::Integer, values, slot);
  }

  LoopBuilder b;
  loop::CallPackedOp call;
  Value values;
};

struct LowerTvmBuiltin : impl::LowerTvmBuiltinPassBase<LowerTvmBuiltin> {
  void runOnOperation() override {
    SmallVector<loop::CallPackedOp> calls;
    getOperation().walk([&](loop::CallPackedOp call) { calls.push_back(call); });
    if (calls.empty())
      return markAllAnalysesPreserved();
    for (loop::CallPackedOp call : calls)
      if (failed(CallLowering(call).run()))
        return signalPassFailure();
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
