#include "import/tflite/ModelFile.h"

#include "import/build/Limits.h"
#include "import/tflite/Import.h"
#include "import/tflite/Sparsity.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

constexpr uint32_t kFormatVersion = 3;

/// Weights of four bits are read as bytes.
DType dtypeOf(file::Element element) {
  using enum file::Element;
  constexpr std::pair<file::Element, DType> kTypes[] = {
      {FLOAT32, DType::F32}, {FLOAT16, DType::F16}, {FLOAT64, DType::F64}, {BFLOAT16, DType::BF16},
      {INT4, DType::I8},     {INT8, DType::I8},     {INT16, DType::I16},   {INT32, DType::I32},
      {INT64, DType::I64},   {UINT8, DType::U8},    {UINT16, DType::U16},  {UINT32, DType::U32},
      {UINT64, DType::U64},  {BOOL, DType::Bool}};
  for (auto [known, type] : kTypes)
    if (known == element)
      return type;
  StringRef name = file::EnumNameElement(element);
  refuse("tensors of type {0} are not supported",
         name.empty() ? std::to_string(static_cast<int>(element)) : name.str());
}

void readScales(const file::Quantization &from, ModelTensor &tensor) {
  require(from.other_scheme() == 0,
          "quantisation in blocks, or of a custom kind, is not supported");
  tensor.scales = listOf(from.scales());
  // Converters leave a scale of zero on integers that stand for themselves.
  if (tensor.scales.empty() || (tensor.scales.size() == 1 && tensor.scales.front() == 0)) {
    tensor.scales.clear();
    return;
  }
  // Early converters did not align these.
  if (const auto *zeros = from.zero_points(); zeros && zeros->size() > 0) {
    tensor.zeroPoints.resize(zeros->size());
    std::memcpy(tensor.zeroPoints.data(), zeros->Data(), zeros->size() * sizeof(int64_t));
  }
  if (tensor.zeroPoints.size() <= 1)
    tensor.zeroPoints.assign(tensor.scales.size(),
                             tensor.zeroPoints.empty() ? 0 : int64_t{tensor.zeroPoints.front()});
  require(tensor.zeroPoints.size() == tensor.scales.size(), "it has {0} scales and {1} zero points",
          tensor.scales.size(), tensor.zeroPoints.size());
  int64_t bits = std::min<int64_t>(bitsOf(tensor.type), 32);
  for (auto [scale, zero] : llvm::zip(tensor.scales, tensor.zeroPoints)) {
    require(scale >= 0 && std::isfinite(scale), "its scale {0} is not a positive number", scale);
    scale = std::max(scale, std::numeric_limits<float>::min());
    require(isUnsigned(tensor.type) ? llvm::isUIntN(bits, zero) : llvm::isIntN(bits, zero),
            "its zero point {0} is not a value of type {1}", zero, tensor.type);
  }
  if (tensor.scales.size() == 1)
    return;
  // A bias may name the axis of the weights that it goes with.
  tensor.axis = tensor.rank() == 1 ? 0 : normalizeAxis(from.axis(), tensor.rank());
  require(tensor.shape[tensor.axis] == Dim(std::ssize(tensor.scales)),
          "it has {0} scales along axis {1} of shape {2}", tensor.scales.size(), tensor.axis,
          tensor.shape);
}

} // namespace

float ModelTensor::scale() const {
  require(scales.size() == 1, "a tensor of {0} {1} needs one scale, but has {2}", type, shape,
          scales.size());
  return scales.front();
}

int64_t ModelTensor::zeroPoint() const {
  std::ignore = scale();
  return zeroPoints.front();
}

Tensor flipSign(Builder &builder, const Tensor &x) {
  DType type = x.type == DType::U8 ? DType::I8 : DType::U8;
  return builder.map(x, [&](const Scalar &e) { return (e.to(DType::I8) ^ INT8_MIN).to(type); });
}

ModelTensor ModelTensor::raised(Builder &builder) const {
  return isLowered ? asInFile().holding(flipSign(builder, *this)) : *this;
}

ModelTensor ModelTensor::asInFile() const {
  ModelTensor result{{typeInFile(), shape}, scales, zeroPoints, axis};
  for (int64_t &zero : result.zeroPoints)
    zero -= isLowered ? INT8_MIN : 0;
  return result;
}

ModelFile::ModelFile(StringRef bytes, bool lowersUnsigned)
    : bytes(bytes), lowersUnsigned(lowersUnsigned) {
  require(!bytes.empty(), "the file is empty, not a TensorFlow Lite model");
  require(!bytes.starts_with("version https://git-lfs"),
          "the file is a Git LFS pointer, not a TensorFlow Lite model; fetch it with "
          "'git lfs pull'");
  require(isTflite(bytes), "the file is not a TensorFlow Lite model: it lacks the mark 'TFL3'");
  flatbuffers::Verifier verifier(bytes.bytes_begin(),
                                 std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  require(file::VerifyModelBuffer(verifier),
          "the file starts as a TensorFlow Lite model, but is truncated or damaged");
  model = file::GetModel(bytes.data());
  require(model->version() == kFormatVersion, "the file has version {0} of the format, not {1}",
          model->version(), kFormatVersion);
  for (const file::Metadata *entry : listOf(model->metadata()))
    require(textOf(entry->name()) != "COMPRESSION_METADATA",
            "the model's weights are compressed; compile the file that it was made from");
}

file::Code ModelFile::codeOf(const file::Operator &op) const {
  const file::Kind *kind = entryOf(model->kinds(), op.kind(), "operator code");
  return std::max(kind->code(), static_cast<file::Code>(kind->short_code()));
}

std::string ModelFile::nameOf(const file::Operator &op) const {
  file::Code code = codeOf(op);
  if (code == file::Code::CUSTOM)
    return textOf(model->kinds()->Get(op.kind())->custom_name()).str();
  StringRef name = file::EnumNameCode(code);
  return name.empty() ? "BUILTIN_" + std::to_string(static_cast<int>(code)) : name.str();
}

ModelTensor ModelFile::describe(const file::Tensor &tensor) const {
  ModelTensor result{{dtypeOf(tensor.type())}};
  require(!tensor.shape() || tensor.shape()->size() <= kMaxRank, "its rank is above {0}", kMaxRank);
  for (int32_t size : listOf(tensor.shape())) {
    require(size >= 0, "its shape holds the size {0}", size);
    result.shape.push_back(size);
  }
  require(result.size().bounds().max <= kMaxElements, "its shape {0} has too many elements",
          result.shape);
  if (tensor.quantization() && isInteger(result.type))
    readScales(*tensor.quantization(), result);
  if (lowersUnsigned && result.type == DType::U8 && result.isQuantized()) {
    result.type = DType::I8;
    result.isLowered = true;
    for (int64_t &zero : result.zeroPoints)
      zero += INT8_MIN;
  }
  return result;
}

std::optional<ModelTensor> ModelFile::constant(Builder &builder, const file::Tensor &tensor) const {
  require(tensor.external_buffer() == 0, "weights in another file are not supported");
  ModelTensor described = describe(tensor);
  if (described.isEmpty())
    return described.holding(builder.nothing(described.type, described.shape));
  if (!model->buffers() || model->buffers()->size() == 0)
    return std::nullopt;
  const file::Buffer *buffer = entryOf(model->buffers(), tensor.buffer(), "buffer");
  StringRef data;
  if (buffer->offset() > 1)
    data = bytes.substr(buffer->offset(), buffer->size());
  else if (buffer->data() && buffer->data()->size() > 0)
    data = {reinterpret_cast<const char *>(buffer->data()->data()), buffer->data()->size()};
  else
    return std::nullopt;

  bool isPacked = tensor.type() == file::Element::INT4;
  std::string dense;
  if (tensor.sparsity()) {
    require(!isPacked, "sparse weights of four bits are not supported");
    data = dense = densify(*tensor.sparsity(), described, data);
  }
  int64_t count = *described.size().constant();
  int64_t needed = isPacked ? (count + 1) / 2 : count * bitsOf(described.type) / 8;
  require(std::ssize(data) >= needed, "{0} {1} needs {2} bytes, but the file holds {3}",
          described.type, described.shape, needed, data.size());
  return described.holding(
      builder.constant(described.type, described.shape, [&](MutableArrayRef<char> elements) {
        for (auto [i, element] : llvm::enumerate(elements)) {
          if (isPacked)
            element = static_cast<char>(llvm::SignExtend32<4>(data[i / 2] >> (i % 2 * 4)));
          else if (described.isLowered)
            element = static_cast<char>(data[i] ^ INT8_MIN);
          else
            element = described.type == DType::Bool ? static_cast<char>(data[i] != 0) : data[i];
        }
      }));
}

} // namespace ferrule::importer::tflite
