#include "evaluate/KnownTensor.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cstring>

using namespace mlir;

namespace ferrule {
namespace {

/// The side of the squares in which a transposition copies, so that both arrays stay in cache.
constexpr int64_t kCopyBlock = 32;

struct CopyLoop {
  int64_t size, toStride, fromStride;
};

template <int64_t kBytes> void copyLoops(char *to, const char *from, ArrayRef<CopyLoop> loops) {
  auto [rows, toRow, fromRow] = loops[0];
  if (loops.size() > 2) {
    for (int64_t i = 0; i < rows; ++i)
      copyLoops<kBytes>(to + i * toRow * kBytes, from + i * fromRow * kBytes, loops.drop_front());
    return;
  }
  auto [columns, toColumn, fromColumn] = loops[1];
  for (int64_t top = 0; top < rows; top += kCopyBlock)
    for (int64_t left = 0; left < columns; left += kCopyBlock)
      for (int64_t i = top; i < std::min(top + kCopyBlock, rows); ++i)
        for (int64_t j = left; j < std::min(left + kCopyBlock, columns); ++j)
          std::memcpy(to + (i * toRow + j * toColumn) * kBytes,
                      from + (i * fromRow + j * fromColumn) * kBytes, kBytes);
}

} // namespace

bool isConstant(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  if (!constant || !isa<RankedTensorType>(value.getType()))
    return false;
  // Reading a splat would expand it.
  return isa<DenseIntOrFPElementsAttr>(constant.getValue()) || ConstantData::of(value);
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
  auto copy = bytesPerElement == 1   ? copyLoops<1>
              : bytesPerElement == 2 ? copyLoops<2>
              : bytesPerElement == 4 ? copyLoops<4>
                                     : copyLoops<8>;
  copy(to + toView.offset * bytesPerElement, from + fromView.offset * bytesPerElement, loops);
}

KnownTensor::KnownTensor(Type elementType, int64_t count, std::optional<ConstantData> constant)
    : elementType(elementType), codec(elementType), count(count),
      storage(constant ? nullptr
                       : std::make_shared<AsmResourceBlob>(allocateElements(count, elementType))),
      data(constant ? constant->bytes() : storage->getData()) {}

KnownTensor::KnownTensor(Type type)
    : KnownTensor(getElementTypeOrSelf(type),
                  isa<ShapedType>(type) ? cast<ShapedType>(type).getNumElements() : 1,
                  std::nullopt) {}

KnownTensor KnownTensor::ofConstant(TypedAttr elements) {
  auto type = cast<ShapedType>(elements.getType());
  return {type.getElementType(), type.getNumElements(), ConstantData::of(elements)};
}

bool KnownTensor::hasSymbols() const {
  return llvm::any_of(symbols, [](int64_t symbol) { return symbol != 0; });
}

std::vector<double> KnownTensor::numbers(bool isUnsigned) const {
  std::vector<double> result(count);
  for (auto [i, number] : llvm::enumerate(result))
    number = codec.loadNumber(data.data(), i, isUnsigned);
  return result;
}

void KnownTensor::setSymbol(int64_t index, int64_t symbol) {
  symbols.resize(count);
  symbols[index] = symbol;
}

void KnownTensor::copy(const StridedView &to, const KnownTensor &source, const StridedView &from,
                       ArrayRef<int64_t> sizes) {
  copyStrided(storage->getMutableData().data(), to, source.data.data(), from, sizes,
              elementBytes(elementType));
  if (symbols.empty() && source.symbols.empty())
    return;
  symbols.resize(count);
  std::vector<int64_t> incoming = source.symbols;
  incoming.resize(source.count);
  copyStrided(reinterpret_cast<char *>(symbols.data()), to,
              reinterpret_cast<const char *>(incoming.data()), from, sizes, sizeof(int64_t));
}

KnownTensor KnownTensor::clone() const {
  KnownTensor result(elementType, count, std::nullopt);
  llvm::copy(data, result.storage->getMutableData().data());
  result.symbols = symbols;
  return result;
}

TypedAttr KnownTensor::takeAsConstant(ShapedType type) && {
  return createElements(type, std::move(*storage));
}

} // namespace ferrule
