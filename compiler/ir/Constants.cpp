#include "ir/Constants.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace ferrule {

/// Constants up to this size are ordinary attributes, which read well in a dump.
constexpr int64_t kLargestInlineBytes = 128;
constexpr size_t kBlobAlignment = 64;

int64_t elementBytes(Type type) {
  return type.isIndex() ? 8 : llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
}

std::optional<ConstantData> ConstantData::of(Value value) {
  if (auto constant = value.getDefiningOp<arith::ConstantOp>())
    return of(constant.getValue());
  auto reference = value.getDefiningOp<memref::GetGlobalOp>();
  if (!reference)
    return std::nullopt;
  auto global =
      SymbolTable::lookupNearestSymbolFrom<memref::GlobalOp>(reference, reference.getNameAttr());
  return global ? of(global.getConstantInitValue()) : std::nullopt;
}

std::optional<ConstantData> ConstantData::of(Attribute elements) {
  ConstantData constant;
  if (auto resource = dyn_cast_or_null<DenseResourceElementsAttr>(elements)) {
    constant.data = resource.getData();
    int64_t expected = resource.getNumElements() * elementBytes(resource.getElementType());
    return std::ssize(constant.data) == expected ? std::optional(constant) : std::nullopt;
  }
  auto dense = dyn_cast_or_null<DenseIntOrFPElementsAttr>(elements);
  if (!dense || !dense.getElementType().isIntOrIndexOrFloat())
    return std::nullopt;
  constant.data = dense.getRawData();
  bool isBits = dense.getElementType().isInteger(1);
  if (!dense.isSplat() && !isBits)
    return constant;

  SmallVector<char> bytes;
  if (isBits)
    llvm::append_range(bytes, dense.getValues<bool>());
  else
    for (int64_t i = 0; i < dense.getNumElements(); ++i)
      llvm::append_range(bytes, constant.data);
  // As an attribute, the expanded bytes live as long as the context.
  auto byte = IntegerType::get(elements.getContext(), 8);
  constant.data = DenseArrayAttr::get(byte, bytes.size(), bytes).getRawData();
  return constant;
}

int64_t ConstantData::integerAt(int64_t index, Type type) const {
  switch (cast<IntegerType>(type).getWidth()) {
  case 64:
    return as<int64_t>()[index];
  case 32:
    return as<int32_t>()[index];
  case 16:
    return as<int16_t>()[index];
  default:
    return as<int8_t>()[index];
  }
}

AsmResourceBlob allocateElements(int64_t count, Type type) {
  AsmResourceBlob blob = HeapAsmResourceBlob::allocate(count * elementBytes(type), kBlobAlignment);
  llvm::fill(blob.getMutableData(), 0);
  return blob;
}

TypedAttr createElements(ShapedType type, function_ref<void(MutableArrayRef<char>)> fill) {
  AsmResourceBlob blob = allocateElements(type.getNumElements(), type.getElementType());
  fill(blob.getMutableData());
  return createElements(type, std::move(blob));
}

TypedAttr createElements(ShapedType shaped, AsmResourceBlob blob) {
  auto type = RankedTensorType::get(shaped.getShape(), shaped.getElementType());
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(type, SmallVector<bool>(blob.getData()));
  if (std::ssize(blob.getData()) <= kLargestInlineBytes)
    return DenseElementsAttr::getFromRawBuffer(type, blob.getData());
  // The blob manager makes a name unique by counting up from it, so equal names cost quadratic
  // time.
  auto &manager = DenseResourceElementsHandle::getManagerInterface(type.getContext());
  size_t number = 1;
  auto isTaken = [&](size_t n) { return manager.getBlobManager().lookup("w" + std::to_string(n)); };
  while (isTaken(number))
    number *= 2;
  auto candidates = llvm::seq(number / 2 + 1, number + 1);
  number = *llvm::partition_point(candidates, isTaken);
  return DenseResourceElementsAttr::get(type, "w" + std::to_string(number), std::move(blob));
}

Value createConstantWith(OpBuilder &builder, Location loc, ShapedType type,
                         function_ref<void(MutableArrayRef<char>)> fill) {
  return arith::ConstantOp::create(builder, loc, createElements(type, fill));
}

SmallVector<DenseResourceElementsAttr> referencedBlobs(ModuleOp module) {
  SmallVector<DenseResourceElementsAttr> blobs;
  module.walk([&](Operation *op) {
    Attribute elements;
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      elements = constant.getValue();
    else if (auto global = dyn_cast<memref::GlobalOp>(op))
      elements = global.getInitialValueAttr();
    if (auto blob = dyn_cast_or_null<DenseResourceElementsAttr>(elements))
      blobs.push_back(blob);
  });
  return blobs;
}

void releaseUnusedConstants(ModuleOp module, ArrayRef<DenseResourceElementsAttr> candidates) {
  // Attributes of different shapes may share one blob, so compare the blobs.
  DenseSet<const void *> used;
  for (DenseResourceElementsAttr blob : referencedBlobs(module))
    used.insert(blob.getRawHandle().getResource());
  for (DenseResourceElementsAttr blob : candidates)
    if (!used.contains(blob.getRawHandle().getResource()))
      releaseConstant(blob);
}

void releaseConstant(Attribute elements) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(elements))
    if (AsmResourceBlob *blob = resource.getRawHandle().getBlob())
      AsmResourceBlob released = std::exchange(*blob, AsmResourceBlob());
}

} // namespace ferrule
