#ifndef FERRULE_NN_INTERFACES
#define FERRULE_NN_INTERFACES

include "mlir/IR/OpBase.td"

def AccumulatingOpInterface : OpInterface<"AccumulatingOpInterface"> {
  let cppNamespace = "::ferrule::nn";
  let description = [{
    An operation that reduces a window of its input to one accumulator per output element, and
    then applies its *epilogue* to the accumulator before storing it.

    The epilogue is a region of scalar operations. Its arguments are the accumulator and one
    element of each `extras` operand; `extra_maps` takes an output index to that element's index.
    An empty region stores the accumulator as it is.

    Integer input is read as `x - input_zero_point`, unsigned if `input_unsigned` is set.
    Weights and bias are signed. The accumulator is i32 or i64, and whoever builds the operation
    guarantees that no partial sum overflows, whether or not the zero point is subtracted.
  }];
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getInput">,
    InterfaceMethod<"", "::mlir::Value", "getOutput">,
    InterfaceMethod<"", "::mlir::OperandRange", "getExtras">,
    InterfaceMethod<"", "::mlir::MutableOperandRange", "getExtrasMutable">,
    InterfaceMethod<"", "::mlir::ArrayAttr", "getExtraMapsAttr">,
    InterfaceMethod<"", "void", "setExtraMapsAttr", (ins "::mlir::ArrayAttr":$maps)>,
    InterfaceMethod<"", "::mlir::Region &", "getEpilogue">,
    InterfaceMethod<"", "bool", "getInputUnsigned">,
    InterfaceMethod<"", "int64_t", "getInputZeroPoint">,
  ];
  let extraSharedClassDeclaration = [{
    ::mlir::Type getAccumulatorType() {
      ::mlir::Region &epilogue = $_op.getEpilogue();
      return epilogue.empty() ? ::mlir::getElementTypeOrSelf($_op.getOutput())
                              : epilogue.getArgument(0).getType();
    }
    ::llvm::SmallVector<::mlir::AffineMap> getExtraMapList() {
      ::mlir::ArrayAttr maps = $_op.getExtraMapsAttr();
      if (!maps)
        return {};
      return ::llvm::to_vector(maps.template getAsValueRange<::mlir::AffineMapAttr>());
    }
  }];
  let verify = [{ return verifyEpilogue($_op); }];
}

#endif
