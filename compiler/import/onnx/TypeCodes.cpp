#include "import/onnx/TypeCodes.h"

#include "import/build/Refusal.h"
#include "import/onnx/onnx.pb.h"

namespace ferrule::importer {

DType dtypeFromOnnx(int64_t code) {
  using enum DType;
  // As numbers, since older schemas lack the newer names.
  static constexpr std::pair<int64_t, DType> kCodes[] = {
      {1, F32},     {2, U8},          {3, I8},    {4, U16},       {5, I16},
      {6, I32},     {7, I64},         {9, Bool},  {10, F16},      {11, F64},
      {12, U32},    {13, U64},        {16, BF16}, {17, F8E4M3FN}, {18, F8E4M3FNUZ},
      {19, F8E5M2}, {20, F8E5M2FNUZ}, {21, U4},   {22, I4},       {23, F4E2M1},
      {24, F8E8M0}, {25, U2},         {26, I2},   {27, F6E2M3},   {28, F6E3M2}};
  require(code > 0 && code <= onnx::TensorProto::DataType_MAX, "{0} is not an ONNX element type",
          code);
  for (auto [known, type] : kCodes)
    if (known == code)
      return type;
  refuse("element type {0} is not supported",
         llvm::StringRef(onnx::TensorProto::DataType_Name(static_cast<int>(code))).lower());
}

} // namespace ferrule::importer
