#include "import/build/DType.h"

#include "ferrule_element_types.h"

#include "mlir/IR/BuiltinTypes.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

const ElementType &rowOf(DType type) {
  static constexpr ElementType kIndex{FERRULE_INT64, "index"};
  return type == DType::Index ? kIndex : *elementTypeOf(llvm::to_underlying(type));
}

} // namespace

StringRef nameOf(DType type) { return rowOf(type).name; }

int64_t codeBits(DType type) { return rowOf(type).bits(); }

int64_t bitsOf(DType type) { return std::max<int64_t>(codeBits(type), 8); }

DType arithmeticType(DType type) {
  const ElementType &row = rowOf(type);
  if (row.isSignedInteger())
    return row.bits() < 8 ? DType::I8 : type;
  if (row.isUnsignedInteger())
    return row.bits() < 8 ? DType::U8 : type;
  return type == DType::Bool || type == DType::F64 ? type : DType::F32;
}

bool isUnsigned(DType type) {
  return type == DType::Bool || (rowOf(type).isUnsignedInteger() && !isEncoded(type));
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
