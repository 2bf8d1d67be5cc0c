#include "graph/support/LayerTag.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace ferrule {

constexpr StringLiteral kTagAttr = "ferrule.equals";

std::optional<LayerTag> LayerTag::of(Operation *op) {
  auto fields = dyn_cast_or_null<DictionaryAttr>(op->getDiscardableAttr(kTagAttr));
  if (!fields)
    return std::nullopt;
  auto node = fields.getAs<StringAttr>("node");
  auto order = fields.getAs<DenseI64ArrayAttr>("order");
  if (!node || !order)
    return std::nullopt;
  LayerTag tag{node.str(), llvm::to_vector(order.asArrayRef()), {}, fields.contains("unsigned")};
  auto scale = fields.getAs<FloatAttr>("scale");
  auto zeroPoint = fields.getAs<IntegerAttr>("zero_point");
  if (scale && zeroPoint)
    tag.quantization = {static_cast<float>(scale.getValueAsDouble()), zeroPoint.getInt()};
  return tag;
}

void LayerTag::removeFrom(Operation *op) { op->removeDiscardableAttr(kTagAttr); }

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
  op->setDiscardableAttr(kTagAttr, fields.getDictionary(op->getContext()));
}

} // namespace ferrule
