#include "import/onnx/TensorReader.h"

#include "evaluate/KnownTensor.h"
#include "import/build/Limits.h"
#include "import/onnx/TypeCodes.h"
#include "import/onnx/onnx.pb.h"

#include <filesystem>
#include <fstream>

using namespace mlir;
namespace fs = std::filesystem;

namespace ferrule::importer {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is copied as it is");

struct ExternalData {
  std::string location;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
};

ExternalData describeExternal(const onnx::TensorProto &proto) {
  ExternalData data;
  for (const onnx::StringStringEntryProto &entry : proto.external_data()) {
    if (entry.key() == "location") {
      data.location = entry.value();
    } else if (entry.key() == "offset" || entry.key() == "length") {
      uint64_t &field = entry.key() == "offset" ? data.offset : data.length.emplace();
      require(llvm::to_integer(entry.value(), field, 10), "its external {0} '{1}' is not a size",
              entry.key(), entry.value());
    }
  }
  return data;
}

/// Follows symbolic links before it compares, so that none can lead out of the folder.
fs::path resolveInside(const DataFolder &folder, const std::string &location) {
  require(!folder.path.empty(),
          "its data is in the file '{0}', but the model has no folder; pass the "
          "model by its path, or load it with its external data",
          location);
  fs::path relative = fs::path(location).lexically_normal();
  require(!relative.empty() && !StringRef(location).contains('\0'), "it names no valid data file");
  auto requireInside = [&](const fs::path &path) {
    require(path.is_relative() && !path.empty() && *path.begin() != "..",
            "its data file '{0}' is outside the model's folder", location);
  };
  requireInside(relative);
  std::error_code error;
  fs::path root = fs::canonical(folder.path, error);
  fs::path file = error ? fs::path() : fs::canonical(root / relative, error);
  require(!error, "cannot open its data file '{0}': {1}", location, error.message());
  if (folder.modelFile.empty() ||
      file.parent_path() != fs::canonical(folder.modelFile, error).parent_path())
    requireInside(file.lexically_relative(root));
  require(fs::is_regular_file(file, error), "its data file '{0}' is not a regular file", location);
  return file;
}

/// Opens the file at the first of the tensor's `size` bytes.
std::ifstream openExternal(const onnx::TensorProto &proto, const DataFolder &folder,
                           uint64_t size) {
  ExternalData data = describeExternal(proto);
  fs::path path = resolveInside(folder, data.location);
  require(data.length.value_or(size) == size, "its shape needs {0} bytes, but its length is {1}",
          size, data.length.value_or(size));
  std::error_code error;
  uint64_t available = fs::file_size(path, error);
  std::ifstream file(path, std::ios::binary);
  require(!error && file.is_open(), "cannot read its data file '{0}'", data.location);
  require(data.offset <= available && size <= available - data.offset,
          "its data file '{0}' is too short: it has {1} bytes, and {2} are needed at offset {3}",
          data.location, available, size, data.offset);
  file.seekg(static_cast<std::streamoff>(data.offset));
  return file;
}

/// The typed field that holds a tensor without raw data. Narrow integers are stored widened.
struct Field {
  template <typename T>
  Field(const google::protobuf::RepeatedField<T> &values)
      : data(reinterpret_cast<const char *>(values.data())), count(values.size()),
        stride(sizeof(T)) {}

  const char *data;
  int64_t count, stride;
};

Field typedField(const onnx::TensorProto &proto, DType type) {
  switch (type) {
  case DType::F32:
    return proto.float_data();
  case DType::F64:
    return proto.double_data();
  case DType::I64:
    return proto.int64_data();
  case DType::U32:
  case DType::U64:
    return proto.uint64_data();
  default:
    return proto.int32_data();
  }
}

/// Spreads elements of fewer than eight bits, which fill the start of `bytes` from the low bit up,
/// to a byte each.
void unpack(MutableArrayRef<char> bytes, int64_t bits) {
  for (int64_t i = std::ssize(bytes) - 1; i >= 0; --i) {
    auto [byte, shift] = std::div(i * bits, int64_t{8});
    unsigned pair = static_cast<uint8_t>(bytes[byte]);
    if (shift + bits > 8)
      pair |= static_cast<uint8_t>(bytes[byte + 1]) << 8;
    bytes[i] = static_cast<char>((pair >> shift) & ((1 << bits) - 1));
  }
}

Tensor readDense(Builder &builder, const onnx::TensorProto &proto, const DataFolder &folder) {
  DType type = dtypeFromOnnx(proto.data_type());
  Shape shape(proto.dims().begin(), proto.dims().end());
  int64_t count = tensorType(type, shape, builder.context()).getNumElements();
  int64_t width = bitsOf(type) / 8;
  require(!proto.has_segment(), "segmented tensors are not supported");
  bool isExternal = proto.data_location() == onnx::TensorProto::EXTERNAL;
  // Only raw data packs elements of six bits.
  int64_t bits =
      codeBits(type) == 6 && !isExternal && proto.raw_data().empty() ? 8 : codeBits(type);
  int64_t size = llvm::divideCeilSigned(count * bits, 8);
  auto build = [&](function_ref<void(MutableArrayRef<char>)> copy) {
    return builder.constant(type, shape, [&](MutableArrayRef<char> bytes) {
      copy(bytes.take_front(size));
      if (bits < 8)
        unpack(bytes, bits);
      if (type == DType::Bool)
        for (char &flag : bytes)
          flag = static_cast<char>(flag != 0);
    });
  };

  if (isExternal) {
    std::ifstream file = openExternal(proto, folder, size);
    Tensor tensor =
        build([&](MutableArrayRef<char> bytes) { file.read(bytes.data(), std::ssize(bytes)); });
    require(!file.fail(), "cannot read its data file");
    return tensor;
  }
  if (!proto.raw_data().empty()) {
    require(std::ssize(proto.raw_data()) == size,
            "shape {0} of {1} needs {2} bytes, but it has {3}", shape, type, size,
            proto.raw_data().size());
    return build([&](MutableArrayRef<char> bytes) { llvm::copy(proto.raw_data(), bytes.data()); });
  }
  Field field = typedField(proto, type);
  require(field.count == size / width, "shape {0} needs {1} elements, but it has {2}", shape,
          size / width, field.count);
  return build([&](MutableArrayRef<char> bytes) {
    for (int64_t i = 0; i < field.count; ++i)
      std::memcpy(&bytes[i * width], field.data + i * field.stride, width);
  });
}

Tensor readSparse(Builder &builder, const onnx::SparseTensorProto &proto,
                  const DataFolder &folder) {
  Tensor values = readDense(builder, proto.values(), folder);
  Shape shape(proto.dims().begin(), proto.dims().end());
  int64_t count = tensorType(values.type, shape, builder.context()).getNumElements();
  require(count <= kMaxSparseElements, "shape {0} is above the limit of {1} for a sparse tensor",
          shape, kMaxSparseElements);
  if (values.isEmpty())
    return builder.constant(values.type, shape, [](MutableArrayRef<char>) {});
  Tensor indices = readDense(builder, proto.indices(), folder);
  // Each value has one position in the flat tensor, or one for each axis.
  Shape sizes = indices.rank() == 1 ? Shape{count} : shape;
  require(isInteger(indices.type) && values.rank() == 1 &&
              (indices.shape == values.shape ||
               indices.shape == Shape{values.size(), std::ssize(shape)}),
          "indices of shape {0} do not fit values of shape {1}", indices.shape, values.shape);
  KnownTensor given = KnownTensor::ofConstant(values.elements);
  KnownTensor subscripts = KnownTensor::ofConstant(indices.elements);
  std::vector<int64_t> positions(given.size());
  int64_t next = 0;
  for (int64_t &position : positions) {
    for (const Dim &size : sizes) {
      int64_t index = subscripts[next++].integer;
      require(index >= 0 && index < *size.constant(), "index {0} is outside shape {1}", index,
              shape);
      position = position * *size.constant() + index;
    }
  }
  int64_t width = bitsOf(values.type) / 8;
  return builder.constant(values.type, shape, [&](MutableArrayRef<char> bytes) {
    for (auto [i, position] : llvm::enumerate(positions))
      llvm::copy(given.bytes().slice(i * width, width), &bytes[position * width]);
  });
}

/// Data that cannot be read is a fault of the file, wherever it is used.
Tensor readOutright(function_ref<Tensor()> read) {
  try {
    return read();
  } catch (const Refusal &refusal) {
    refuseOutright("{0}", refusal.reason);
  }
}

} // namespace

Tensor readTensor(Builder &builder, const onnx::TensorProto &proto, const DataFolder &folder) {
  return readOutright([&] { return readDense(builder, proto, folder); });
}

Tensor readTensor(Builder &builder, const onnx::SparseTensorProto &proto,
                  const DataFolder &folder) {
  return readOutright([&] { return readSparse(builder, proto, folder); });
}

} // namespace ferrule::importer
