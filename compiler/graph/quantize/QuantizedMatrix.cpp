#include "graph/quantize/QuantizedMatrix.h"

#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/HalfFloats.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

using namespace mlir;

namespace ferrule {
namespace {

/// A longer run than a block can be is cut into blocks that each repeat its parameters.
int64_t blockSizeFor(int64_t run, int64_t rows) {
  if (run >= rows) {
    int64_t blocks = llvm::divideCeilSigned(rows, BlockLayout::kLongest);
    return blocks == 1 ? rows : llvm::divideCeilSigned(rows, blocks * 8) * 8;
  }
  int64_t size = std::min(run, BlockLayout::kLongest);
  while (run % size != 0)
    --size;
  return size;
}

void writeParameter(char *list, int64_t lane, Type type, float value) {
  if (type.isInteger()) {
    list[lane] = static_cast<char>(static_cast<uint8_t>(value));
  } else if (type.isF32()) {
    std::memcpy(list + lane * sizeof value, &value, sizeof value);
  } else {
    uint16_t bits = *halfFloatBits(value, type.isBF16());
    std::memcpy(list + lane * sizeof bits, &bits, sizeof bits);
  }
}

} // namespace

bool convertsFloats(Operation *op) {
  linalg::GenericOp generic = asElementwise(op);
  if (!generic || generic.getNumDpsInputs() != 1 || isCopy(generic) ||
      !readsInPlace(generic, generic->getOpOperand(0)))
    return false;
  // A narrow float is kept as an integer. Reading those bits as another float would be no
  // conversion, so a bitcast must stand next to a change of width.
  return llvm::all_of(generic.getBody()->without_terminator(), [](Operation &scalar) {
    auto bitcast = dyn_cast<arith::BitcastOp>(scalar);
    return bitcast ? bitcast.getType().getIntOrFloatBitWidth() == 16
                   : isa<arith::ExtFOp, arith::TruncFOp>(scalar);
  });
}

std::optional<QuantizedMatrix> QuantizedMatrix::of(Value tensor) {
  SmallVector<Operation *> steps;
  Operation *op = tensor.getDefiningOp();
  for (; op && (isReshape(op) || isa<linalg::TransposeOp, tensor::ExtractSliceOp>(op) ||
                convertsFloats(op));
       op = op->getOperand(0).getDefiningOp())
    steps.push_back(op);
  QuantizedMatrix matrix;
  if (!op || !matrix.readSource(op) ||
      !llvm::all_of(llvm::reverse(steps), [&](Operation *step) { return matrix.follow(step); }))
    return std::nullopt;
  for (; matrix.shape.size() > 2 && matrix.shape.front() == 1;
       matrix.shape.erase(matrix.shape.begin()))
    matrix.view.strides.erase(matrix.view.strides.begin());
  if (matrix.shape.size() != 2 || llvm::is_contained(matrix.shape, 0))
    return std::nullopt;
  return matrix;
}

bool QuantizedMatrix::readSource(Operation *op) {
  if (!isa<nn::DequantizeOp, nn::DequantizeBlocksOp>(op) ||
      !llvm::all_of(op->getOperands().drop_back(), isConstant) ||
      !getElementTypeOrSelf(op->getOperand(0)).isInteger(8))
    return false;
  source = op;
  integers = ConstantData::of(op->getOperand(0))->bytes();
  shape.assign(tensorType(op->getResult(0)).getShape());
  view = StridedView::ofWhole(shape);
  std::optional<int64_t> axis;
  if (auto blocks = dyn_cast<nn::DequantizeBlocksOp>(op)) {
    scales = ConstantData::of(blocks.getScales())->as<float>().vec();
    zeroPoints = ConstantData::of(blocks.getZeroPoints())->as<float>().vec();
    isUnsigned = blocks.getIsUnsigned();
    axis = blocks.getAxis();
    blockSize = blocks.getBlockSize();
  } else {
    auto plain = cast<nn::DequantizeOp>(op);
    scales = plain.getScales().vec();
    zeroPoints.assign(plain.getZeroPoints().begin(), plain.getZeroPoints().end());
    isUnsigned = plain.getIsUnsigned();
    axis = plain.getAxis();
  }
  if (axis) {
    axisLength = shape[*axis];
    axisStride = view.strides[*axis];
  }
  return true;
}

bool QuantizedMatrix::follow(Operation *step) {
  RankedTensorType result = tensorType(step->getResult(0));
  if (!result.hasStaticShape())
    return false;
  if (auto transpose = dyn_cast<linalg::TransposeOp>(step)) {
    view.strides = applyPermutation(view.strides, transpose.getPermutation());
  } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(step)) {
    if (slice->getNumOperands() > 1 || result.getRank() != std::ssize(shape))
      return false;
    view.offset += linearize(slice.getStaticOffsets(), view.strides);
    view.strides = computeElementwiseMul(view.strides, slice.getStaticStrides());
  } else if (isReshape(step)) {
    SmallVector<int64_t> own, dense;
    for (auto [size, stride, whole] :
         llvm::zip(shape, view.strides, StridedView::ofWhole(shape).strides))
      if (size != 1) {
        own.push_back(stride);
        dense.push_back(whole);
      }
    if (own != dense && !differByUnitDims(shape, result.getShape()))
      return false;
    view.strides = StridedView::ofWhole(result.getShape()).strides;
    for (size_t axis = 0, next = 0; own != dense && axis < view.strides.size(); ++axis)
      if (result.getDimSize(axis) != 1)
        view.strides[axis] = own[next++];
  } else {
    conversions.push_back(step);
  }
  shape.assign(result.getShape());
  return true;
}

QuantizedMatrix QuantizedMatrix::transposed() const {
  QuantizedMatrix other = *this;
  std::swap(other.shape[0], other.shape[1]);
  std::swap(other.view.strides[0], other.view.strides[1]);
  return other;
}

int64_t QuantizedMatrix::parameterOf(int64_t place) const {
  int64_t index = place / axisStride % axisLength;
  if (!blockSize)
    return index;
  int64_t outer = place / axisStride / axisLength;
  int64_t block = outer * llvm::divideCeilSigned(axisLength, *blockSize) + index / *blockSize;
  return block * axisStride + place % axisStride;
}

/// How many rows from the one at `place` on are sure to have its parameters.
int64_t QuantizedMatrix::runFrom(int64_t place) const {
  int64_t step = view.strides[0];
  if (blockSize) {
    int64_t index = place / axisStride % axisLength;
    return step == axisStride ? std::min(*blockSize - index % *blockSize, axisLength - index) : 1;
  }
  if (axisLength == 1 || step % (axisLength * axisStride) == 0)
    return rows();
  return llvm::divideCeilSigned(axisStride - place % axisStride, step);
}

int64_t QuantizedMatrix::runLength() const {
  // A reshape may have given each weight parameters of its own, which are equal in runs.
  auto startsRun = [&](int64_t row, int64_t column) {
    int64_t own = parameterOf(placeOf(row, column)), last = parameterOf(placeOf(row - 1, column));
    return scales[own] != scales[last] || zeroPoints[own] != zeroPoints[last];
  };
  int64_t length = 0;
  for (int64_t column = 0; column < columns() && length != 1; ++column)
    for (int64_t row = 0; row < rows(); row += runFrom(placeOf(row, column)))
      if (row > 0 && (blockSize || startsRun(row, column)))
        length = std::gcd(length, row);
  return length == 0 ? rows() : length;
}

std::optional<QuantizedMatrix::Packing> QuantizedMatrix::choosePacking() const {
  auto isFinite = [](float x) { return std::isfinite(x); };
  if (!llvm::all_of(scales, isFinite) || !llvm::all_of(zeroPoints, isFinite))
    return std::nullopt;
  int64_t low = INT64_MAX, high = INT64_MIN;
  size_t inner = view.strides[0] < view.strides[1] ? 0 : 1;
  for (int64_t i = 0; i < shape[1 - inner]; ++i)
    for (int64_t j = 0; j < shape[inner]; ++j) {
      int64_t integer = integerAt(inner == 0 ? placeOf(j, i) : placeOf(i, j));
      low = std::min(low, integer);
      high = std::max(high, integer);
    }
  int64_t bits = high - low < 16 ? 4 : 8;
  int64_t codes = int64_t{1} << bits;
  auto [least, most] = std::ranges::minmax(zeroPoints);
  bool areWhole = llvm::all_of(zeroPoints, [](float z) { return z == std::round(z); }) &&
                  least >= INT8_MIN && most <= UINT8_MAX;
  auto keepsCodes = [&](int64_t shift) { return low + shift >= 0 && high + shift < codes; };

  Builder builder(source->getContext());
  // A fraction is left as it is, since a shift could round it.
  int64_t shift = keepsCodes(0) ? 0 : -low;
  Type zero = builder.getF32Type();
  if (areWhole) {
    int64_t centring = codes / 2 - std::llround(least);
    int64_t lifting = -std::min<int64_t>(low, std::llround(least));
    if (least == most && keepsCodes(centring)) {
      shift = centring;
      zero = {};
    } else if (keepsCodes(lifting) && std::llround(most) + lifting <= UINT8_MAX) {
      shift = lifting;
      zero = builder.getI8Type();
    }
  }
  Type scale = halfFloatOf(builder.getContext(), scales);
  BlockLayout layout(nn::BlockFormatAttr::get(builder.getContext(), bits,
                                              blockSizeFor(runLength(), rows()),
                                              scale ? scale : builder.getF32Type(), zero));
  return Packing{layout, shift, llvm::product_of(layout.shapeFor(rows(), columns()))};
}

TypedAttr QuantizedMatrix::pack(const Packing &packing) const {
  const BlockLayout &layout = packing.layout;
  SmallVector<int64_t> records = layout.shapeFor(rows(), columns());
  int64_t size = layout.format.getSize(), streams = BlockLayout::streamsOf(records[0]);
  auto fill = [&](MutableArrayRef<char> bytes) {
    std::vector<uint8_t> codes(layout.depth);
    for (int64_t column = 0; column < columns(); ++column) {
      int64_t lane = column % BlockLayout::kPanel;
      int64_t panel = column / BlockLayout::kPanel;
      int64_t place = panel % streams * (records[0] / streams) + panel / streams;
      char *record = &bytes[place * records[1] * layout.bytes];
      for (int64_t row = 0; row < rows(); row += size, record += layout.bytes) {
        int64_t first = placeOf(row, column), count = std::min(size, rows() - row);
        int64_t parameter = parameterOf(first);
        writeParameter(record, lane, layout.format.getScale(), scales[parameter]);
        if (Type zero = layout.format.getZero())
          writeParameter(record + layout.zerosAt, lane, zero,
                         zeroPoints[parameter] + static_cast<float>(packing.shift));
        for (int64_t k = 0; k < count; ++k)
          codes[k] = integerAt(first + k * view.strides[0]) + packing.shift;
        std::fill(codes.begin() + count, codes.end(), 0);
        layout.writeCodes(record, lane, codes.data());
      }
    }
  };
  return createElements(RankedTensorType::get(records, IntegerType::get(source->getContext(), 8)),
                        fill);
}

} // namespace ferrule
