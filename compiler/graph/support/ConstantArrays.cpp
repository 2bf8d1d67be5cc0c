#include "graph/support/ConstantArrays.h"

#include "evaluate/Environment.h"
#include "graph/support/Editing.h"
#include "ir/NN.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace ferrule {

bool isConstantOrDequantized(Value value) {
  auto dequantize = value.getDefiningOp<nn::DequantizeOp>();
  return isConstant(dequantize ? dequantize.getInput() : value);
}

std::vector<double> numbersOf(Value value) {
  auto dequantize = value.getDefiningOp<nn::DequantizeOp>();
  Value stored = dequantize ? dequantize.getInput() : value;
  RankedTensorType type = tensorType(stored);
  std::vector<double> numbers =
      Environment().find(stored)->numbers(dequantize && dequantize.getIsUnsigned());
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
  return attributeOf(ElementCodec(type).load(bytes.data(), 0), type);
}

Value createConstantOfNumbers(OpBuilder &builder, Location loc, ShapedType type,
                              ArrayRef<double> numbers) {
  ElementCodec codec(type.getElementType());
  return createConstantWith(builder, loc, type, [&](MutableArrayRef<char> bytes) {
    for (auto [i, number] : llvm::enumerate(numbers))
      codec.storeNumber(bytes.data(), i, number);
  });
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
