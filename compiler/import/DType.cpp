#include "import/DType.h"

#include "import/Refusal.h"
#include "import/onnx.pb.h"

#include "mlir/IR/BuiltinTypes.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

struct Description {
  StringLiteral name;
  int64_t bits;
  onnx::TensorProto::DataType code;
};

/// In the order of `DType`.
constexpr Description kTypes[] = {
    {"f32", 32, onnx::TensorProto::FLOAT},  {"f64", 64, onnx::TensorProto::DOUBLE},
    {"i8", 8, onnx::TensorProto::INT8},     {"i16", 16, onnx::TensorProto::INT16},
    {"i32", 32, onnx::TensorProto::INT32},  {"i64", 64, onnx::TensorProto::INT64},
    {"u8", 8, onnx::TensorProto::UINT8},    {"u16", 16, onnx::TensorProto::UINT16},
    {"u32", 32, onnx::TensorProto::UINT32}, {"u64", 64, onnx::TensorProto::UINT64},
    {"bool", 8, onnx::TensorProto::BOOL},   {"index", 64, onnx::TensorProto::UNDEFINED}};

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

int64_t bitsOf(DType type) { return kTypes[llvm::to_underlying(type)].bits; }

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
