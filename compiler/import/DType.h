// Element types as ONNX sees them. The IR's integers are signless, so the sign lives here.
#pragma once

#include "mlir/IR/Types.h"
#include "llvm/Support/FormatVariadic.h"

namespace ferrule::importer {

/// No tensor holds `Index`, which is for subscripts.
enum class DType { F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, Index };

/// Refuses a `TensorProto.DataType` that we cannot compute with.
DType dtypeFromOnnx(int64_t code);

/// As `TensorInfo::dtype` spells it.
llvm::StringRef nameOf(DType type);
int64_t bitsOf(DType type);
inline bool isFloat(DType type) { return type == DType::F32 || type == DType::F64; }
inline bool isInteger(DType type) { return !isFloat(type) && type != DType::Bool; }
inline bool isUnsigned(DType type) { return type >= DType::U8 && type <= DType::Bool; }

/// The type of an element in memory, where a bool is an i8.
mlir::Type storageType(DType type, mlir::MLIRContext *context);

} // namespace ferrule::importer

template <> struct llvm::format_provider<ferrule::importer::DType> {
  static void format(const ferrule::importer::DType &type, raw_ostream &out, StringRef) {
    out << nameOf(type);
  }
};
