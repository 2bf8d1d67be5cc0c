#include "ir/Marks.h"

#include "ir/Loop.h"
#include "ir/StorageMarks.h"
#include "ir/WorkMarks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule::mark {
namespace {

/// Where a mark may stand.
struct Place {
  StringLiteral description;
  bool (*includes)(Operation *);
  bool includesArguments = false;
};

template <typename... Ops> bool isOneOf(Operation *op) { return isa<Ops...>(op); }

constexpr Place kOnModule{"the module", isOneOf<ModuleOp>};
constexpr Place kOnFunction{"a function", isOneOf<func::FuncOp>};
constexpr Place kOnArgument{"a function's argument", [](Operation *) { return false; }, true};
constexpr Place kOnAnything{"", [](Operation *) { return true; }, true};
constexpr Place kOnControl{"a loop, a branch or a device region",
                           isOneOf<scf::ForOp, scf::WhileOp, scf::IfOp, loop::DeviceOp>};
constexpr Place kOnLoop{"an scf.for", isOneOf<scf::ForOp>};
constexpr Place kOnFill{"a linalg.fill", isOneOf<linalg::FillOp>};
constexpr Place kOnLayer{"a convolution, a matmul or a pool", isOneOf<nn::AccumulatingOpInterface>};
constexpr Place kOnBuffer{"a buffer's declaration", isOneOf<memref::AllocOp, memref::ViewOp>};
constexpr Place kOnIndexCast{"an arith.index_cast", isOneOf<arith::IndexCastOp>};

using Test = bool (*)(Attribute);

/// What its value must be.
struct Form {
  StringLiteral description;
  Test accepts;
};

template <typename Attr> bool is(Attribute value) { return isa<Attr>(value); }

template <Test Accepts> bool isListOf(Attribute value) {
  return isa<ArrayAttr>(value) && llvm::all_of(cast<ArrayAttr>(value), Accepts);
}

struct Field {
  StringLiteral name;
  Test accepts;
  bool isRequired = false;
};

bool isRecord(Attribute value, ArrayRef<Field> fields) {
  auto record = dyn_cast<DictionaryAttr>(value);
  size_t known = 0;
  return record &&
         llvm::all_of(fields,
                      [&](const Field &field) {
                        Attribute member = record.get(field.name);
                        known += member ? 1 : 0;
                        return member ? field.accepts(member) : !field.isRequired;
                      }) &&
         known == record.size();
}

/// Python's `True` arrives as an integer.
constexpr Form kIsFlag{"no value", [](Attribute value) {
                         auto number = dyn_cast<IntegerAttr>(value);
                         return isa<UnitAttr>(value) || (number && !number.getValue().isZero());
                       }};
constexpr Form kIsAnything{"", [](Attribute) { return true; }};
constexpr Form kIsString{"a string", is<StringAttr>};
constexpr Form kIsInteger{"an integer", is<IntegerAttr>};
constexpr Form kIsMaps{"a list of affine maps", isListOf<is<AffineMapAttr>>};
constexpr Form kIsNames{"a string, or a list of them", [](Attribute value) {
                          return isa<StringAttr>(value) || isListOf<is<StringAttr>>(value);
                        }};
constexpr Form kIsSide{R"("host", "device" or "both")", [](Attribute value) {
                         auto side = dyn_cast<StringAttr>(value);
                         return side &&
                                llvm::is_contained({"host", "device", "both"}, side.getValue());
                       }};

bool isPair(Attribute value) {
  auto numbers = dyn_cast<DenseI64ArrayAttr>(value);
  return numbers && numbers.size() == 2;
}
constexpr Form kIsBounds{"an array<i64> of the least and the greatest value", isPair};

bool isPadding(Attribute value) {
  auto numbers = dyn_cast<DenseI64ArrayAttr>(value);
  return numbers && numbers.size() == 6;
}

bool isDecline(Attribute value) {
  auto pair = dyn_cast<ArrayAttr>(value);
  return pair && pair.size() == 2 && isa<LocationAttr>(pair[0]) && isa<StringAttr>(pair[1]);
}

/// `Signature::read` checks the entries, against the function's type.
bool isSignature(Attribute value) {
  constexpr Test kEntries = isListOf<is<DictionaryAttr>>;
  return isa<DictionaryAttr>(value) &&
         llvm::all_of(cast<DictionaryAttr>(value),
                      [](NamedAttribute list) { return kEntries(list.getValue()); });
}

bool isLayer(Attribute value) {
  return isRecord(
      value, {{"kernel", is<StringAttr>}, {"dtype", is<StringAttr>}, {"macs", is<IntegerAttr>}});
}

bool isLayerTag(Attribute value) {
  return isRecord(value, {{"node", is<StringAttr>, /*isRequired=*/true},
                          {"order", is<DenseI64ArrayAttr>, /*isRequired=*/true},
                          {"scale", is<FloatAttr>},
                          {"zero_point", is<IntegerAttr>},
                          {"unsigned", is<UnitAttr>}});
}

bool isLibraryCall(Attribute value) {
  return isRecord(value, {{"function", is<StringAttr>, /*isRequired=*/true},
                          {"offloaded", is<UnitAttr>},
                          {"error_units", is<FloatAttr>},
                          {"unconfirmed", isListOf<is<StringAttr>>},
                          {"macs", is<IntegerAttr>},
                          {"least_cycles", is<IntegerAttr>},
                          {"alignment", is<IntegerAttr>},
                          {"channel_step", is<IntegerAttr>},
                          {"preferred_channel_step", is<IntegerAttr>},
                          {"guard_bytes", is<IntegerAttr>}});
}

struct Rule {
  StringLiteral name;
  Place place;
  Form form;
};

constexpr Rule kRules[] = {
    {kTarget.name, kOnModule, kIsString},
    {kDeclined.name, kOnModule, {"a list of [location, reason] pairs", isListOf<isDecline>}},
    {kHalfFloats.name, kOnModule, kIsFlag},
    {kReference.name, kOnModule, kIsFlag},
    {kEntry.name, kOnFunction, kIsFlag},
    {kSignature.name, kOnFunction, {"lists of dimensions, inputs and outputs", isSignature}},
    {kArenaSlots.name, kOnFunction, kIsMaps},
    {kLayer.name, kOnFunction, {"a layer's kernel, dtype and macs", isLayer}},
    {kSide.name, kOnFunction, kIsSide},
    {kPacked.name, kOnFunction, kIsFlag},
    {kOutput.name, kOnArgument, kIsFlag},
    {kBounds.name, kOnArgument, kIsBounds},
    {kArena.name, kOnArgument, kIsFlag},
    {kName.name, kOnAnything, kIsNames},
    {kMemory.name, kOnAnything, kIsAnything},
    {kEquals.name, kOnAnything, {"a node's name and the order of its axes", isLayerTag}},
    {kControl.name, kOnControl, kIsFlag},
    {kVectorize.name, kOnLoop, kIsFlag},
    {kIndependent.name, kOnLoop, kIsFlag},
    {kUnroll.name, kOnLoop, kIsFlag},
    {kStream.name, kOnLoop, kIsFlag},
    {kDoubleBuffered.name, kOnLoop, kIsFlag},
    {kLibrary.name, kOnLayer, {"a function's name and the facts of its call", isLibraryCall}},
    {kCold.name, kOnLayer, kIsFlag},
    {kAuxiliary.name, kOnLayer, kIsFlag},
    {kPadding.name, kOnLayer, {"an array<i64> of four widths and two sizes", isPadding}},
    {kStage.name, kOnAnything, kIsInteger},
    {kBorder.name, kOnFill, kIsFlag},
    {kFast.name, kOnBuffer, kIsFlag},
    {kHoldsInput.name, kOnBuffer, kIsInteger},
    {kOverwritten.name, kOnBuffer, kIsInteger},
    {kOverwrites.name,
     kOnBuffer,
     {"an array<i64> of a buffer's number and a count of bytes", isPair}},
    {kInPlace.name, {"a scope or a function", isOneOf<loop::ScopeOp, func::FuncOp>}, kIsFlag},
    {kNarrow.name, kOnIndexCast, kIsFlag},
    {kDistinct.name, kOnBuffer, kIsInteger}};

LogicalResult check(Operation *op, NamedAttribute mark, bool isOnArgument) {
  StringRef name = mark.getName();
  const Rule *rule = llvm::find_if(kRules, [&](const Rule &row) { return row.name == name; });
  if (rule == std::end(kRules)) {
    const Rule *nearest = llvm::min_element(kRules, [&](const Rule &a, const Rule &b) {
      return name.edit_distance(a.name) < name.edit_distance(b.name);
    });
    return op->emitOpError() << "has the unknown mark '" << name << "'; did you mean '"
                             << nearest->name << "'?";
  }
  if (isOnArgument ? !rule->place.includesArguments : !rule->place.includes(op))
    return op->emitOpError() << "has the mark '" << name << "'"
                             << (isOnArgument ? " on an argument" : "") << ", which belongs on "
                             << rule->place.description;
  if (!rule->form.accepts(mark.getValue()))
    return op->emitOpError() << "has a malformed mark '" << name << "', which takes "
                             << rule->form.description;
  return success();
}

} // namespace

LogicalResult verify(Operation *op, NamedAttribute mark) {
  return check(op, mark, /*isOnArgument=*/false);
}

LogicalResult verifyOnArgument(Operation *function, NamedAttribute mark) {
  return check(function, mark, /*isOnArgument=*/true);
}

} // namespace ferrule::mark

namespace ferrule {

LogicalResult nn::NNDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  return mark::verify(op, attribute);
}

LogicalResult loop::LoopDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  return mark::verify(op, attribute);
}

LogicalResult loop::LoopDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned,
                                                          NamedAttribute attribute) {
  return mark::verifyOnArgument(op, attribute);
}

} // namespace ferrule
