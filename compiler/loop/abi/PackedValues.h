// The numbers by which TVM FFI and DLPack name types, and access to their structures.
#pragma once

#include "ferrule_element_types.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace ferrule {

enum class PackedType : int32_t { None = 0, Int = 1, Bool = 2, Float = 3, TensorPointer = 7 };

/// DLPack's type code times 256, plus the width. `dtype` is spelt as in a signature. DLPack packs
/// the types below eight bits, which we do not, so they have none.
inline std::optional<int32_t> dlpackType(llvm::StringRef dtype) {
  const ElementType *type = elementTypeNamed(dtype == "i1" ? "bool" : dtype);
  return type && type->bits() >= 8 ? std::optional<int32_t>(type->dtype) : std::nullopt;
}

inline mlir::Value getField(mlir::ImplicitLocOpBuilder &b, mlir::Type type, loop::AbiField field,
                            mlir::Value handle, uint64_t index = 0) {
  return loop::AbiGetOp::create(b, type, field, handle, index);
}

} // namespace ferrule
