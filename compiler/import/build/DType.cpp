#include "import/build/DType.h"

#include "import/build/Refusal.h"
#include "import/onnx/onnx.pb.h"

#include "mlir/IR/BuiltinTypes.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

struct Description {
  StringLiteral name;
  int64_t bits;
  /// A `TensorProto.DataType`, as a number since older schemas lack the newer names.
  int64_t code;
};

/// In the order of `DType`.
constexpr Description kTypes[] = {
    {"f32", 32, 1},      {"f64", 64, 11},       {"i8", 8, 3},         {"i16", 16, 5},
    {"i32", 32, 6},      {"i64", 64, 7},        {"u8", 8, 2},         {"u16", 16, 4},
    {"u32", 32, 12},     {"u64", 64, 13},       {"bool", 8, 9},       {"index", 64, -1},
    {"f16", 16, 10},     {"bf16", 16, 16},      {"f8E4M3FN", 8, 17},  {"f8E4M3FNUZ", 8, 18},
    {"f8E5M2", 8, 19},   {"f8E5M2FNUZ", 8, 20}, {"f8E8M0FNU", 8, 24}, {"f6E2M3FN", 6, 27},
    {"f6E3M2FN", 6, 28}, {"f4E2M1FN", 4, 23},   {"i4", 4, 22},        {"i2", 2, 26},
    {"u4", 4, 21},       {"u2", 2, 25}};

} // namespace

DType dtypeFromOnnx(int64_t code) {
  require(code > 0 && code <= onnx::TensorProto::DataType_MAX, "{0} is not an ONNX element type",
          code);
  for (auto [i, type] : llvm::enumerate(kTypes))
    if (type.code == code)
      return static_cast<DType>(i);
  refuse("element type {0} is not supported",
         StringRef(onnx::TensorProto::DataType_Name(static_cast<int>(code))).lower());
}

StringRef nameOf(DType type) { return kTypes[llvm::to_underlying(type)].name; }

int64_t codeBits(DType type) { return kTypes[llvm::to_underlying(type)].bits; }

int64_t bitsOf(DType type) { return std::max<int64_t>(codeBits(type), 8); }

DType arithmeticType(DType type) {
  if (type >= DType::I4)
    return type >= DType::U4 ? DType::U8 : DType::I8;
  return isEncoded(type) ? DType::F32 : type;
}

Type storageType(DType type, MLIRContext *context) {
  switch (type) {
  case DType::F32:
    return Float32Type::get(context);
  case DType::F64:
    return Float64Type::get(context);
  case DType::Index:
    return IndexType::get(context);
  default:
    return IntegerType::get(context, bitsOf(type));
  }
}

} // namespace ferrule::importer
