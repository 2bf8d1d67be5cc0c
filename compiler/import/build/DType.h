// Element types as ONNX sees them. The IR's integers are signless, so the sign lives here.
#pragma once

#include "mlir/IR/Types.h"
#include "llvm/Support/FormatVariadic.h"

namespace ferrule::importer {

/// No tensor holds `Index`, which is for subscripts. The types after it are *encoded*: a tensor
/// holds each element's bits in an i16 or at the low end of an i8, and nothing computes with them.
enum class DType {
  // clang-format off
  F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, Index,
  F16, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0, F6E2M3, F6E3M2, F4E2M1,
  I4, I2, U4, U2
  // clang-format on
};

/// Refuses a `TensorProto.DataType` that we cannot compute with.
DType dtypeFromOnnx(int64_t code);

/// As `TensorInfo::dtype` spells it.
llvm::StringRef nameOf(DType type);
/// The bits that an element takes in memory, and those of them that it uses.
int64_t bitsOf(DType type);
int64_t codeBits(DType type);
inline bool isEncoded(DType type) { return type > DType::Index; }
/// The type in which to compute with `type`. It holds every value exactly.
DType arithmeticType(DType type);
inline bool isFloat(DType type) { return type == DType::F32 || type == DType::F64; }
inline bool isInteger(DType type) {
  return !isFloat(type) && !isEncoded(type) && type != DType::Bool;
}
inline bool isUnsigned(DType type) { return type >= DType::U8 && type <= DType::Bool; }

/// The type of an element in memory, where a bool is an i8.
mlir::Type storageType(DType type, mlir::MLIRContext *context);

} // namespace ferrule::importer

template <> struct llvm::format_provider<ferrule::importer::DType> {
  static void format(const ferrule::importer::DType &type, raw_ostream &out, StringRef) {
    out << nameOf(type);
  }
};
