// The families of float types that C99 lacks.
#pragma once

#include "mlir/IR/BuiltinTypes.h"

namespace ferrule {

using FloatFamily = bool (*)(mlir::Type);

inline bool isBf16(mlir::Type type) { return type.isBF16(); }
inline bool isFp16(mlir::Type type) { return type.isF16(); }
inline bool isFp8(mlir::Type type) {
  return llvm::isa<mlir::Float8E4M3FNType, mlir::Float8E4M3FNUZType, mlir::Float8E5M2Type,
                   mlir::Float8E5M2FNUZType, mlir::Float8E8M0FNUType, mlir::Float4E2M1FNType>(type);
}

} // namespace ferrule
