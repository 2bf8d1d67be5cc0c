// What ONNX Runtime's quantisers write for weights in blocks, and for scales found at run time.
#include "import/onnx/operators/Composition.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"
#include "ir/Constants.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// The values of the sixteen codes of bitsandbytes' two formats.
constexpr double kFloat4Values[] = {0,        1.0 / 192, 2.0 / 3,  1,          1.0 / 3,  0.5,
                                    1.0 / 6,  0.25,      -0.0,     -1.0 / 192, -2.0 / 3, -1,
                                    -1.0 / 3, -0.5,      -1.0 / 6, -0.25};
constexpr double kNormalFloat4Values[] = {-1,
                                          -0.6961928009986877,
                                          -0.5250730514526367,
                                          -0.39491748809814453,
                                          -0.28444138169288635,
                                          -0.18477343022823334,
                                          -0.09105003625154495,
                                          0,
                                          0.07958029955625534,
                                          0.16093020141124725,
                                          0.24611230194568634,
                                          0.33791524171829224,
                                          0.44070982933044434,
                                          0.5626170039176941,
                                          0.7229568362236023,
                                          1};

int64_t positiveAttribute(Node &node, StringRef name,
                          std::optional<int64_t> fallback = std::nullopt) {
  int64_t value = node.integer(name, fallback);
  require(value > 0 && value <= INT32_MAX, "{0} is {1}, which is out of range", name, value);
  return value;
}

int64_t codeWidth(Node &node) {
  int64_t bits = node.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "bits is {0}, but must be 2, 4 or 8", bits);
  return bits;
}

/// The code at `at`, where the bytes along the last axis each hold several, from the low bits up.
Scalar packedCode(Builder &b, const Tensor &bytes, SmallVector<Scalar> at, int64_t bits) {
  require(bytes.type == DType::U8, "packed codes must be uint8, not {0}", bytes.type);
  Scalar shift = (at.back() % (8 / bits) * bits).to(DType::I32);
  at.back() = at.back() / (8 / bits);
  return (b.load(bytes, at).to(DType::I32) >> shift) & ((1 << bits) - 1);
}

/// The first `count` codes of each row of `bytes`, in a byte each.
Tensor unpackedCodes(Builder &b, const Tensor &bytes, const Dim &count, int64_t bits) {
  Shape shape = bytes.shape;
  shape.back() = count;
  if (!bytes.elements || bytes.type != DType::U8 || bytes.isEmpty())
    return b.generate(shape, [&](Scalars i) {
      return packedCode(b, bytes, SmallVector<Scalar>(i), bits).to(DType::U8);
    });
  // Folding would give the same, but a language model has far too many codes for that.
  ArrayRef<uint8_t> packed = ConstantData::of(bytes.elements)->as<uint8_t>();
  int64_t rowBytes = fixedSize(bytes.shape.back(), "a row of codes");
  int64_t length = fixedSize(count, "a row of codes");
  return b.constant(DType::U8, shape, [&](MutableArrayRef<char> codes) {
    char *code = codes.data();
    for (const uint8_t *row = packed.begin(); row != packed.end(); row += rowBytes)
      for (int64_t bit = 0; bit < length * bits; bit += bits)
        *code++ = static_cast<char>((row[bit >> 3] >> (bit & 7)) & ((1 << bits) - 1));
  });
}

Tensor numberOf(Builder &b, int64_t value) {
  return b.realConstant(DType::F32, {}, static_cast<double>(value));
}

/// An order of the rows in which each block of `size` lies together, if `groups`, which gives the
/// block of each row, is known and fills the blocks.
std::optional<Shape> orderByBlock(Builder &b, const Tensor &groups, int64_t size) {
  std::optional<SmallVector<double>> known = b.knownReals(groups);
  if (!known)
    return std::nullopt;
  auto order = llvm::to_vector(llvm::seq(std::ssize(*known)));
  llvm::sort(order, [&](int64_t i, int64_t j) {
    return std::pair((*known)[i], i) < std::pair((*known)[j], j);
  });
  for (auto [place, row] : llvm::enumerate(order))
    if (std::llround((*known)[row]) != static_cast<int64_t>(place) / size)
      return std::nullopt;
  return Shape(order.begin(), order.end());
}

Tensor importMatMulNBits(Node &node) {
  constexpr int64_t kInt8Accuracy = 4;
  int64_t depth = positiveAttribute(node, "K");
  int64_t columns = positiveAttribute(node, "N");
  int64_t block = positiveAttribute(node, "block_size");
  int64_t bits = codeWidth(node);
  if (node.flag("weight_prepacked"))
    refuseOutright("weights that are packed for a GPU are not supported");
  Dim blocks = Dim(depth).ceilDiv(block);
  Tensor packed = node.reshape(node.input(1), {columns, (blocks * block * bits).ceilDiv(8)});
  Blocks weights{.codes = unpackedCodes(node, packed, depth, bits),
                 .scales = node.reshape(node.floatInput(2), {columns, blocks}),
                 .zeroPoints = numberOf(node, 1 << (bits - 1)),
                 .axis = 1,
                 .size = block,
                 .allowsQuantizedInput = node.integer("accuracy_level", 0) == kInt8Accuracy};
  if (std::optional<Tensor> zeros = node.optionalInput(3))
    weights.zeroPoints =
        isFloat(zeros->type)
            ? node.reshape(*zeros, {columns, blocks})
            : unpackedCodes(node, node.reshape(*zeros, {columns, (blocks * bits).ceilDiv(8)}),
                            blocks, bits);
  Tensor x = node.floatInput(0);
  if (node.hasInput(4)) {
    auto pick = [&](Tensor &rows, const Tensor &indices) {
      if (rows.rank() > 0)
        rows = outputOf(node, "Gather", {rows, indices}, {{"axis", int64_t{-1}}});
    };
    Tensor groups = node.reshape(node.input(4), {depth});
    std::optional<Shape> order = orderByBlock(node, groups, block);
    if (!order) {
      pick(weights.scales, groups);
      pick(weights.zeroPoints, groups);
      weights.size = 1;
    } else if (!llvm::equal(*order, axisRange(0, depth), std::equal_to<Dim>())) {
      require(x.rank() > 0 && mustHaveValue(x.shape.back(), depth),
              "the input has shape {0}, but K is {1}", x.shape, depth);
      pick(x, node.integerTensor({depth}, *order));
      pick(weights.codes, node.integerTensor({depth}, *order));
    }
  }
  Tensor product = matmul(node, x, node.transpose(dequantizeBlocks(node, weights), {1, 0}));
  return withBias(node, product, node.optionalInput(5));
}

Tensor importMatMulBnb4(Node &node) {
  int64_t depth = positiveAttribute(node, "K");
  int64_t columns = positiveAttribute(node, "N");
  int64_t block = positiveAttribute(node, "block_size");
  int64_t format = node.integer("quant_type");
  require(format == 0 || format == 1, "quant_type is {0}, but must be 0 or 1", format);
  node.ignore({"training_mode"});
  Dim count = Dim(depth) * columns;
  Tensor codes = node.reshape(node.input(1), {count.ceilDiv(2)});
  Tensor scales = node.reshape(node.floatInput(2), {count.ceilDiv(block)});
  Tensor values =
      node.realConstant(scales.type, {16}, format == 0 ? kFloat4Values : kNormalFloat4Values);
  Tensor weights = node.generate({depth, columns}, [&](Scalars i) {
    Scalar position = i[1] * depth + i[0];
    // The first of two codes is in the high half of its byte.
    Scalar code = packedCode(node, codes, {position + 1 - position % 2 * 2}, 4);
    return node.load(values, {code.to(DType::Index)}) * node.load(scales, {position / block});
  });
  return matmul(node, node.floatInput(0),
                node.flag("transB", true) ? weights : node.transpose(weights, {1, 0}));
}

/// Only the rows that are picked are dequantised, so the table stays as small as it is.
Tensor importGatherBlockQuantized(Node &node) {
  const Tensor &data = node.inputOfRank(0, 1);
  const Tensor &indices = node.input(1);
  const Tensor &scales = node.floatInput(2);
  std::optional<Tensor> zeros = node.optionalInput(3);
  if (!isInteger(data.type) || !isInteger(indices.type))
    refuseOutright("only tables and indices of integers are supported");
  int64_t axis = normalizeAxis(node.integer("gather_axis", 0), data.rank());
  int64_t blocked = normalizeAxis(node.integer("quantize_axis", 1), data.rank());
  int64_t block = positiveAttribute(node, "block_size", 128);
  int64_t bits = codeWidth(node);
  bool isPacked = node.storedType(0) == DType::U8;
  int64_t perByte = isPacked ? 8 / bits : 1;
  Shape table = data.shape;
  table.back() = table.back() * perByte;
  Shape entries = table;
  entries[blocked] = entries[blocked].ceilDiv(block);
  require(scales.shape == entries, "the scales have shape {0}, but need {1}", scales.shape,
          entries);
  entries.back() = entries.back().ceilDiv(perByte);
  require(!zeros || zeros->shape == entries, "the zero points need shape {0}", entries);

  // A constant matrix has the form of a layer's weights, so that the two can be one.
  std::optional<Tensor> matrix;
  if (data.elements && data.rank() == 2 && bitsOf(data.type) == 8 && scales.elements &&
      (!zeros || zeros->elements)) {
    auto unpacked = [&](const Tensor &x, const Dim &count) {
      return isPacked ? unpackedCodes(node, x, count, bits) : x;
    };
    Tensor zeroPoints = zeros ? unpacked(*zeros, scales.shape.back())
                              : numberOf(node, isPacked ? 1 << (bits - 1) : 0);
    matrix =
        dequantizeBlocks(node, {unpacked(data, table.back()), scales, zeroPoints, blocked, block});
  }

  Shape shape(ArrayRef(table).take_front(axis));
  shape.append(indices.shape);
  llvm::append_range(shape, llvm::drop_begin(table, axis + 1));
  int64_t end = axis + indices.rank();
  return node.compute(shape, {{indices, axisRange(axis, end)}}, [&](Scalars e) {
    Scalar index = e[0].to(DType::I64);
    index = select(index < 0, index + table[axis], index);
    Scalar row = clamp(index, 0, table[axis] - 1);
    SmallVector<Scalar> at = node.indices(0, axis);
    at.push_back(row.to(DType::Index));
    at.append(node.indices(end, std::ssize(shape)));
    if (matrix)
      return select(equal(row, index), node.load(*matrix, at), 0);
    auto read = [&](const Tensor &x) {
      return (isPacked ? packedCode(node, x, at, bits) : node.load(x, at)).to(scales.type);
    };
    Scalar code = read(data);
    at[blocked] = at[blocked] / block;
    Scalar zero = zeros ? read(*zeros) : node.scalar(scales.type, isPacked ? 1 << (bits - 1) : 0);
    return select(equal(row, index), (code - zero) * node.load(scales, at), 0);
  });
}

Tensor importMatMulIntegerToFloat(Node &node) {
  Tensor scale = outputOf(node, "Mul", {node.floatInput(2), node.input(3)});
  return withBias(node,
                  scaledProduct(node, node.input(0), node.optionalInput(4), node.input(1),
                                node.optionalInput(5), scale),
                  node.optionalInput(6));
}

Tensor importDynamicQuantizeMatMul(Node &node) {
  SmallVector<Tensor, 3> a = outputsOf(node, "DynamicQuantizeLinear", {node.input(0)}, {}, 3);
  Tensor scale = outputOf(node, "Mul", {a[1], node.input(2)});
  return withBias(node,
                  scaledProduct(node, a[0], a[2], node.input(1), node.optionalInput(3), scale),
                  node.optionalInput(4));
}

} // namespace

void addRuntimeQuantization(OperatorTable &table) {
  table["com.microsoft.MatMulNBits"] = importMatMulNBits;
  table["com.microsoft.MatMulBnb4"] = importMatMulBnb4;
  table["com.microsoft.GatherBlockQuantized"] = importGatherBlockQuantized;
  table["com.microsoft.MatMulIntegerToFloat"] = importMatMulIntegerToFloat;
  table["com.microsoft.DynamicQuantizeMatMul"] = importDynamicQuantizeMatMul;
}

} // namespace ferrule::importer
