#include "graph/support/ConstantArrays.h"

#include "graph/support/Editing.h"
#include "ir/NN.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

#include <bit>
#include <cstring>

using namespace mlir;

namespace ferrule {
namespace {

/// The side of the squares in which a transposition copies, so that both arrays stay in cache.
constexpr int64_t kCopyBlock = 32;

template <typename T> T loadAs(const char *elements, int64_t index) {
  T value;
  std::memcpy(&value, elements + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T> void storeAs(char *elements, int64_t index, T value) {
  std::memcpy(elements + index * sizeof(T), &value, sizeof(T));
}

APFloat convert(APFloat value, const llvm::fltSemantics &to) {
  bool inexact = false;
  value.convert(to, APFloat::rmNearestTiesToEven, &inexact);
  return value;
}

struct CopyLoop {
  int64_t size, toStride, fromStride;
};

template <typename T> void copyLoops(char *to, const char *from, ArrayRef<CopyLoop> loops) {
  auto [rows, toRow, fromRow] = loops[0];
  if (loops.size() > 2) {
    for (int64_t i = 0; i < rows; ++i)
      copyLoops<T>(to + i * toRow * int64_t{sizeof(T)}, from + i * fromRow * int64_t{sizeof(T)},
                   loops.drop_front());
    return;
  }
  auto [columns, toColumn, fromColumn] = loops[1];
  for (int64_t top = 0; top < rows; top += kCopyBlock)
    for (int64_t left = 0; left < columns; left += kCopyBlock)
      for (int64_t i = top; i < std::min(top + kCopyBlock, rows); ++i)
        for (int64_t j = left; j < std::min(left + kCopyBlock, columns); ++j)
          storeAs(to, i * toRow + j * toColumn, loadAs<T>(from, i * fromRow + j * fromColumn));
}

} // namespace

ElementCodec::ElementCodec(Type type)
    : bits(type.isIndex() ? 64 : type.getIntOrFloatBitWidth()), bytes(elementBytes(type)) {
  if (auto real = dyn_cast<FloatType>(type))
    semantics = &real.getFloatSemantics();
}

Scalar ElementCodec::load(const char *elements, int64_t index) const {
  uint64_t raw = bytes == 1   ? loadAs<uint8_t>(elements, index)
                 : bytes == 2 ? loadAs<uint16_t>(elements, index)
                 : bytes == 4 ? loadAs<uint32_t>(elements, index)
                              : loadAs<uint64_t>(elements, index);
  if (!semantics)
    return {.integer = llvm::SignExtend64(raw, bits)};
  if (bits == 32)
    return {.real = std::bit_cast<float>(static_cast<uint32_t>(raw))};
  return {.real = convert({*semantics, APInt(bits, raw)}, APFloat::IEEEdouble()).convertToDouble()};
}

void ElementCodec::store(char *elements, int64_t index, Scalar value) const {
  uint64_t raw = !semantics ? value.integer & llvm::maxUIntN(bits)
                 : bits == 32
                     ? std::bit_cast<uint32_t>(static_cast<float>(value.real))
                     : convert(APFloat(value.real), *semantics).bitcastToAPInt().getZExtValue();
  if (bytes == 1)
    storeAs<uint8_t>(elements, index, raw);
  else if (bytes == 2)
    storeAs<uint16_t>(elements, index, raw);
  else if (bytes == 4)
    storeAs<uint32_t>(elements, index, raw);
  else
    storeAs<uint64_t>(elements, index, raw);
}

Scalar ElementCodec::narrow(Scalar value) const {
  if (!semantics)
    return {.integer = llvm::SignExtend64(value.integer, bits)};
  if (bits == 32)
    return {.real = static_cast<float>(value.real)};
  std::array<char, sizeof(double)> stored{};
  store(stored.data(), 0, value);
  return load(stored.data(), 0);
}

double ElementCodec::loadNumber(const char *elements, int64_t index, bool isUnsigned) const {
  Scalar value = load(elements, index);
  if (semantics)
    return value.real;
  return isUnsigned ? static_cast<double>(value.integer & llvm::maxUIntN(bits))
                    : static_cast<double>(value.integer);
}

void ElementCodec::storeNumber(char *elements, int64_t index, double value) const {
  store(elements, index,
        semantics ? Scalar{.real = value} : Scalar{.integer = static_cast<int64_t>(value)});
}

bool isConstant(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  if (!constant || !isa<RankedTensorType>(value.getType()))
    return false;
  // Reading a splat would expand it.
  return isa<DenseIntOrFPElementsAttr>(constant.getValue()) || ConstantData::of(value);
}

bool isConstantOrDequantized(Value value) {
  auto dequantize = value.getDefiningOp<nn::DequantizeOp>();
  return isConstant(dequantize ? dequantize.getInput() : value);
}

std::vector<double> numbersOf(Value value) {
  auto dequantize = value.getDefiningOp<nn::DequantizeOp>();
  Value stored = dequantize ? dequantize.getInput() : value;
  RankedTensorType type = tensorType(stored);
  ConstantData data = *ConstantData::of(stored);
  ElementCodec codec(type.getElementType());
  bool isUnsigned = dequantize && dequantize.getIsUnsigned();
  std::vector<double> numbers(type.getNumElements());
  for (auto [i, number] : llvm::enumerate(numbers))
    number = codec.loadNumber(data.bytes().data(), i, isUnsigned);
  if (!dequantize)
    return numbers;
  ArrayRef<float> scales = dequantize.getScales();
  ArrayRef<int64_t> zeroPoints = dequantize.getZeroPoints();
  std::optional<int64_t> axis = dequantize.getAxis();
  int64_t stride = axis ? StridedView::ofWhole(type.getShape()).strides[*axis] : 1;
  for (auto [i, number] : llvm::enumerate(numbers)) {
    size_t channel = i / stride % scales.size();
    number = (number - static_cast<double>(zeroPoints[channel])) * scales[channel];
  }
  return numbers;
}

TypedAttr uniformElement(Value tensor) {
  TypedAttr element;
  Type type = getElementTypeOrSelf(tensor);
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    return matchPattern(fill.value(), m_Constant(&element)) && element.getType() == type
               ? element
               : TypedAttr();
  if (SplatElementsAttr splat; matchPattern(tensor, m_Constant(&splat)))
    return splat.getSplatValue<TypedAttr>();
  std::optional<ConstantData> data = ConstantData::of(tensor);
  if (!data || data->bytes().empty())
    return {};
  ArrayRef<char> bytes = data->bytes();
  if (bytes.drop_front(elementBytes(type)) != bytes.drop_back(elementBytes(type)))
    return {};
  Scalar first = ElementCodec(type).load(bytes.data(), 0);
  if (isa<FloatType>(type))
    return FloatAttr::get(type, first.real);
  return IntegerAttr::get(type, first.integer);
}

Value createConstantOfNumbers(OpBuilder &builder, Location loc, ShapedType type,
                              ArrayRef<double> numbers) {
  ElementCodec codec(type.getElementType());
  return createConstantWith(builder, loc, type, [&](MutableArrayRef<char> bytes) {
    for (auto [i, number] : llvm::enumerate(numbers))
      codec.storeNumber(bytes.data(), i, number);
  });
}

StridedView StridedView::ofWhole(ArrayRef<int64_t> shape) {
  StridedView view{0, SmallVector<int64_t>(shape.size(), 1)};
  for (size_t i = shape.size(); i-- > 1;)
    view.strides[i - 1] = view.strides[i] * shape[i];
  return view;
}

void copyStrided(char *to, const StridedView &toView, const char *from, const StridedView &fromView,
                 ArrayRef<int64_t> sizes, int64_t bytesPerElement) {
  SmallVector<CopyLoop> loops(2, {1, 0, 0});
  for (auto [size, toStride, fromStride] : llvm::zip(sizes, toView.strides, fromView.strides)) {
    CopyLoop &outer = loops.back();
    if (size == 1)
      continue;
    if (outer.toStride == size * toStride && outer.fromStride == size * fromStride)
      outer = {outer.size * size, toStride, fromStride};
    else
      loops.push_back({size, toStride, fromStride});
  }
  auto copy = bytesPerElement == 1   ? copyLoops<uint8_t>
              : bytesPerElement == 2 ? copyLoops<uint16_t>
              : bytesPerElement == 4 ? copyLoops<uint32_t>
                                     : copyLoops<uint64_t>;
  copy(to + toView.offset * bytesPerElement, from + fromView.offset * bytesPerElement, loops);
}

Value transposeConstant(OpBuilder &builder, Value constant, ArrayRef<int64_t> permutation) {
  RankedTensorType type = tensorType(constant);
  SmallVector<int64_t> shape = applyPermutation(type.getShape(), permutation);
  StridedView from = StridedView::ofWhole(type.getShape());
  applyPermutationToVector(from.strides, permutation);
  return createConstantWith(builder, constant.getLoc(), type.clone(shape),
                            [&](MutableArrayRef<char> bytes) {
                              copyStrided(bytes.data(), StridedView::ofWhole(shape),
                                          ConstantData::of(constant)->bytes().data(), from, shape,
                                          elementBytes(type.getElementType()));
                            });
}

Value gatherConstant(OpBuilder &builder, Value constant, unsigned axis, ArrayRef<int64_t> indices) {
  RankedTensorType type = tensorType(constant);
  SmallVector<int64_t> shape(type.getShape());
  int64_t extent = std::exchange(shape[axis], std::ssize(indices));
  int64_t run = StridedView::ofWhole(shape).strides[axis] * elementBytes(type.getElementType());
  ConstantData data = *ConstantData::of(constant);
  return createConstantWith(
      builder, constant.getLoc(), type.clone(shape), [&](MutableArrayRef<char> bytes) {
        const char *from = data.bytes().data();
        for (char *to = bytes.begin(); to != bytes.end(); from += extent * run)
          for (int64_t index : indices)
            to = std::copy_n(from + index * run, run, to);
      });
}

} // namespace ferrule
