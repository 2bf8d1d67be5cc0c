#include "ir/LibraryCall.h"

#include "ir/Marks.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr std::pair<StringLiteral, int64_t LibraryCall::*> kNumbers[] = {
    {"macs", &LibraryCall::macs},
    {"least_cycles", &LibraryCall::leastCycles},
    {"alignment", &LibraryCall::alignment},
    {"channel_step", &LibraryCall::channelStep},
    {"preferred_channel_step", &LibraryCall::preferredChannelStep},
    {"guard_bytes", &LibraryCall::guardBytes}};

} // namespace

bool LibraryCall::marks(Operation *op) { return mark::kLibrary.isOn(op); }

std::optional<LibraryCall> LibraryCall::of(Operation *op) {
  DictionaryAttr fields = mark::kLibrary.of(op);
  if (!fields)
    return std::nullopt;
  LibraryCall call{.offloaded = fields.contains("offloaded")};
  if (auto function = fields.getAs<StringAttr>("function"))
    call.function = function.str();
  if (auto error = fields.getAs<FloatAttr>("error_units"))
    call.errorUnits = error.getValueAsDouble();
  if (auto points = fields.getAs<ArrayAttr>("unconfirmed"))
    for (StringRef point : points.getAsValueRange<StringAttr>())
      call.unconfirmed.push_back(point.str());
  for (auto [name, field] : kNumbers)
    if (auto number = fields.getAs<IntegerAttr>(name); number && number.getInt() > 0)
      call.*field = number.getInt();
  return call;
}

void LibraryCall::attachTo(Operation *op) const {
  Builder builder(op->getContext());
  NamedAttrList fields;
  fields.set("function", builder.getStringAttr(function));
  if (offloaded) {
    fields.set("offloaded", builder.getUnitAttr());
    fields.set("error_units", builder.getF64FloatAttr(errorUnits));
  }
  if (!unconfirmed.empty())
    fields.set("unconfirmed", builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(unconfirmed)));
  for (auto [name, field] : kNumbers)
    if (this->*field != LibraryCall().*field)
      fields.set(name, builder.getI64IntegerAttr(this->*field));
  mark::kLibrary.set(op, fields.getDictionary(op->getContext()));
}

} // namespace ferrule
