// Element types as a model declares them. The IR's integers are signless, so the sign lives here.
#pragma once

#include "ferrule_abi.h"

#include "mlir/IR/Types.h"
#include "llvm/Support/FormatVariadic.h"

namespace ferrule::importer {

/// Each is its `ferrule_dtype`, except for `Index`, which is for subscripts and in no tensor.
enum class DType : int32_t {
  Index = 0,
  F32 = FERRULE_FLOAT32,
  F64 = FERRULE_FLOAT64,
  I8 = FERRULE_INT8,
  I16 = FERRULE_INT16,
  I32 = FERRULE_INT32,
  I64 = FERRULE_INT64,
  U8 = FERRULE_UINT8,
  U16 = FERRULE_UINT16,
  U32 = FERRULE_UINT32,
  U64 = FERRULE_UINT64,
  Bool = FERRULE_BOOL,
  F16 = FERRULE_FLOAT16,
  BF16 = FERRULE_BFLOAT16,
  F8E4M3FN = FERRULE_FLOAT8_E4M3FN,
  F8E4M3FNUZ = FERRULE_FLOAT8_E4M3FNUZ,
  F8E5M2 = FERRULE_FLOAT8_E5M2,
  F8E5M2FNUZ = FERRULE_FLOAT8_E5M2FNUZ,
  F8E8M0 = FERRULE_FLOAT8_E8M0FNU,
  F6E2M3 = FERRULE_FLOAT6_E2M3FN,
  F6E3M2 = FERRULE_FLOAT6_E3M2FN,
  F4E2M1 = FERRULE_FLOAT4_E2M1FN,
  I4 = FERRULE_INT4,
  I2 = FERRULE_INT2,
  U4 = FERRULE_UINT4,
  U2 = FERRULE_UINT2,
};

/// As `TensorInfo::dtype` spells it.
llvm::StringRef nameOf(DType type);
/// The bits that an element takes in memory.
int64_t bitsOf(DType type);
/// The bits that hold its value, which for a type narrower than a byte are fewer.
int64_t codeBits(DType type);
/// The type in which to compute with `type`. It holds every value exactly.
DType arithmeticType(DType type);
/// Narrow floats, and integers of fewer than eight bits, are *encoded*: a tensor holds each
/// element's bits in an i16 or at the low end of an i8, and nothing computes with them.
inline bool isEncoded(DType type) { return arithmeticType(type) != type; }
inline bool isFloat(DType type) { return type == DType::F32 || type == DType::F64; }
inline bool isInteger(DType type) {
  return !isFloat(type) && !isEncoded(type) && type != DType::Bool;
}
/// True of a bool, and of no encoded type.
bool isUnsigned(DType type);

/// The type of an element in memory, where a bool is an i8.
mlir::Type storageType(DType type, mlir::MLIRContext *context);

} // namespace ferrule::importer

template <> struct llvm::format_provider<ferrule::importer::DType> {
  static void format(const ferrule::importer::DType &type, raw_ostream &out, StringRef) {
    out << nameOf(type);
  }
};
