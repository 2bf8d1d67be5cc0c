#include "graph/support/LayerTag.h"

#include "ir/Marks.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace ferrule {

std::optional<LayerTag> LayerTag::of(Operation *op) {
  DictionaryAttr fields = mark::kEquals.of(op);
  if (!fields)
    return std::nullopt;
  LayerTag tag{fields.getAs<StringAttr>("node").str(),
               llvm::to_vector(fields.getAs<DenseI64ArrayAttr>("order").asArrayRef()),
               {},
               fields.contains("unsigned")};
  auto scale = fields.getAs<FloatAttr>("scale");
  auto zeroPoint = fields.getAs<IntegerAttr>("zero_point");
  if (scale && zeroPoint)
    tag.quantization = {static_cast<float>(scale.getValueAsDouble()), zeroPoint.getInt()};
  return tag;
}

void LayerTag::removeFrom(Operation *op) { mark::kEquals.takeFrom(op); }

void LayerTag::attachTo(Operation *op) const {
  Builder builder(op->getContext());
  NamedAttrList fields;
  fields.set("node", builder.getStringAttr(node));
  fields.set("order", builder.getDenseI64ArrayAttr(order));
  if (quantization) {
    fields.set("scale", builder.getF32FloatAttr(quantization->scale));
    fields.set("zero_point", builder.getI64IntegerAttr(quantization->zeroPoint));
  }
  if (isUnsigned)
    fields.set("unsigned", builder.getUnitAttr());
  mark::kEquals.set(op, fields.getDictionary(op->getContext()));
}

} // namespace ferrule
