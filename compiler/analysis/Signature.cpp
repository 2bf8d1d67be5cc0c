#include "analysis/Signature.h"

#include "ir/Loop.h"
#include "ir/OutputMarks.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace ferrule {
namespace {

std::optional<SymbolicDim> parseDim(DictionaryAttr fields) {
  auto name = fields.getAs<StringAttr>("name");
  auto min = fields.getAs<IntegerAttr>("min");
  auto max = fields.getAs<IntegerAttr>("max");
  if (!name || !min || !max || min.getInt() < 0 || min.getInt() > max.getInt())
    return std::nullopt;
  return SymbolicDim{name.str(), min.getInt(), max.getInt(), fields.contains("unbounded"),
                     fields.contains("room")};
}

std::optional<DataSize> parseDataSize(DictionaryAttr fields) {
  std::optional<SymbolicDim> range = parseDim(fields);
  auto bound = fields.getAs<AffineMapAttr>("bound");
  if (!range || !bound || bound.getValue().getNumResults() != 1)
    return std::nullopt;
  return DataSize{range->name, range->min, range->max, bound.getValue().getResult(0)};
}

std::optional<SizeCondition> parseCondition(DictionaryAttr fields) {
  auto valid = fields.getAs<IntegerSetAttr>("valid");
  auto text = fields.getAs<StringAttr>("text");
  auto branch = fields.getAs<StringAttr>("branch");
  if (!valid || !text || valid.getValue().getNumDims() != 0)
    return std::nullopt;
  return SizeCondition{valid.getValue(), text.str(), branch ? branch.str() : ""};
}

std::optional<TensorInfo> parseTensor(DictionaryAttr fields) {
  auto name = fields.getAs<StringAttr>("name");
  auto dtype = fields.getAs<StringAttr>("dtype");
  auto shape = fields.getAs<AffineMapAttr>("shape");
  if (!name || !dtype || !shape)
    return std::nullopt;
  TensorInfo tensor{name.str(), dtype.str(), shape.getValue()};
  auto scale = fields.getAs<FloatAttr>("scale");
  auto zeroPoint = fields.getAs<IntegerAttr>("zero_point");
  if (scale && zeroPoint)
    tensor.quantization = {static_cast<float>(scale.getValueAsDouble()), zeroPoint.getInt()};
  if (auto state = fields.getAs<StringAttr>("state"))
    tensor.state = state.str();
  tensor.holdsDataSizes = fields.contains("data_sizes");
  if (auto most = fields.getAs<IntegerAttr>("most_rows"))
    tensor.mostRows = most.getInt();
  return tensor;
}

template <typename T>
bool parseList(Attribute list, std::optional<T> (*parse)(DictionaryAttr),
               SmallVectorImpl<T> &items) {
  if (!list)
    return true;
  if (!isa<ArrayAttr>(list))
    return false;
  for (Attribute entry : cast<ArrayAttr>(list)) {
    auto fields = dyn_cast<DictionaryAttr>(entry);
    std::optional<T> item = fields ? parse(fields) : std::nullopt;
    if (!item)
      return false;
    items.push_back(std::move(*item));
  }
  return true;
}

bool deriveTensors(TypeRange types, StringRef stem, SmallVector<TensorInfo> &tensors) {
  for (auto [i, type] : llvm::enumerate(types)) {
    auto shaped = dyn_cast<ShapedType>(type);
    if (!shaped || !shaped.hasStaticShape() || !shaped.getElementType().isIntOrFloat())
      return false;
    std::string dtype;
    llvm::raw_string_ostream(dtype) << shaped.getElementType();
    MLIRContext *context = type.getContext();
    tensors.push_back(
        {(stem + Twine(i)).str(), dtype == "i1" ? "bool" : dtype,
         AffineMap::get(0, 0, getAffineConstantExprs(shaped.getShape(), context), context)});
  }
  return true;
}

Attribute toAttribute(Builder &builder, const TensorInfo &tensor) {
  NamedAttrList fields;
  fields.set("name", builder.getStringAttr(tensor.name));
  fields.set("dtype", builder.getStringAttr(tensor.dtype));
  fields.set("shape", AffineMapAttr::get(tensor.shape));
  if (tensor.quantization) {
    fields.set("scale", builder.getF32FloatAttr(tensor.quantization->scale));
    fields.set("zero_point", builder.getI64IntegerAttr(tensor.quantization->zeroPoint));
  }
  if (!tensor.state.empty())
    fields.set("state", builder.getStringAttr(tensor.state));
  if (tensor.holdsDataSizes)
    fields.set("data_sizes", builder.getUnitAttr());
  if (tensor.mostRows)
    fields.set("most_rows", builder.getI64IntegerAttr(*tensor.mostRows));
  return builder.getDictionaryAttr(fields);
}

Attribute toAttribute(Builder &builder, const SymbolicDim &dim) {
  NamedAttrList fields;
  fields.set("name", builder.getStringAttr(dim.name));
  fields.set("min", builder.getI64IntegerAttr(dim.min));
  fields.set("max", builder.getI64IntegerAttr(dim.max));
  if (dim.isUnbounded)
    fields.set("unbounded", builder.getUnitAttr());
  if (dim.isRoom)
    fields.set("room", builder.getUnitAttr());
  return builder.getDictionaryAttr(fields);
}

Attribute toAttribute(Builder &builder, const SizeCondition &condition) {
  NamedAttrList fields;
  fields.set("valid", IntegerSetAttr::get(condition.valid));
  fields.set("text", builder.getStringAttr(condition.text));
  if (!condition.branch.empty())
    fields.set("branch", builder.getStringAttr(condition.branch));
  return builder.getDictionaryAttr(fields);
}

Attribute toAttribute(Builder &builder, const DataSize &size) {
  NamedAttrList fields(
      cast<DictionaryAttr>(toAttribute(builder, SymbolicDim{size.name, size.min, size.max})));
  SmallVector<SmallVector<AffineExpr, 4>> results{{size.bound}};
  fields.set("bound",
             AffineMapAttr::get(AffineMap::inferFromExprList(results, builder.getContext())[0]));
  return builder.getDictionaryAttr(fields);
}

} // namespace

FailureOr<Signature> Signature::read(func::FuncOp entry) {
  Signature signature;
  DictionaryAttr fields = mark::kSignature.of(entry);
  if (!fields) {
    unsigned inputs = entry.getNumArguments();
    while (inputs > 0 && mark::kOutput.isOn(entry, inputs - 1))
      --inputs;
    if (!deriveTensors(entry.getArgumentTypes().take_front(inputs), "input", signature.inputs) ||
        !deriveTensors(entry.getArgumentTypes().drop_front(inputs), "output", signature.outputs) ||
        !deriveTensors(entry.getResultTypes(), "output", signature.outputs))
      return entry.emitError() << "a function without a " << mark::kSignature.name
                               << " must take and return tensors of static shapes";
    return signature;
  }
  if (!parseList(fields.get("dims"), parseDim, signature.dims) ||
      !parseList(fields.get("data_sizes"), parseDataSize, signature.dataSizes) ||
      !parseList(fields.get("conditions"), parseCondition, signature.conditions) ||
      !parseList(fields.get("inputs"), parseTensor, signature.inputs) ||
      !parseList(fields.get("outputs"), parseTensor, signature.outputs))
    return entry.emitError() << mark::kSignature.name << " is malformed";

  SmallVector<Type> types(entry.getArgumentTypes());
  llvm::append_range(types, entry.getResultTypes());
  size_t count = signature.dims.size() + signature.inputs.size() + signature.outputs.size();
  bool matches = types.size() >= count &&
                 llvm::all_of(signature.conditions, [&](const SizeCondition &condition) {
                   return condition.valid.getNumSymbols() == signature.dims.size();
                 });
  for (unsigned i = 0; matches && i < count; ++i) {
    const TensorInfo *tensor = signature.tensorOfArgument(i);
    matches = tensor ? isa<ShapedType>(types[i]) && tensor->shape.getNumDims() == 0 &&
                           tensor->shape.getNumSymbols() <=
                               signature.dims.size() + signature.dataSizes.size()
                     : types[i].isIndex();
  }
  if (!matches)
    return entry.emitError() << mark::kSignature.name << " does not match the function's type";
  return signature;
}

std::optional<Signature> Signature::around(BlockArgument argument) {
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  if (!function || !isPresent(function))
    return std::nullopt;
  return read(function);
}

bool Signature::isPresent(func::FuncOp function) { return mark::kSignature.isOn(function); }

void Signature::write(func::FuncOp entry) const {
  Builder builder(entry.getContext());
  auto list = [&](const auto &items) {
    return builder.getArrayAttr(
        llvm::map_to_vector(items, [&](const auto &item) { return toAttribute(builder, item); }));
  };
  NamedAttrList fields;
  fields.set("dims", list(dims));
  fields.set("inputs", list(inputs));
  fields.set("outputs", list(outputs));
  if (!dataSizes.empty())
    fields.set("data_sizes", list(dataSizes));
  if (!conditions.empty())
    fields.set("conditions", list(conditions));
  mark::kSignature.set(entry, builder.getDictionaryAttr(fields));
}

void Signature::eraseDim(unsigned position, MLIRContext *context) {
  auto renumbered =
      llvm::map_to_vector(llvm::seq<unsigned>(dims.size() + dataSizes.size()), [&](unsigned old) {
        return getAffineSymbolExpr(old > position ? old - 1 : old, context);
      });
  for (TensorInfo &tensor : llvm::concat<TensorInfo>(inputs, outputs)) {
    unsigned known = tensor.shape.getNumSymbols();
    tensor.shape =
        tensor.shape.replaceDimsAndSymbols({}, renumbered, 0, known > position ? known - 1 : known);
  }
  for (SizeCondition &condition : conditions)
    condition.valid = condition.valid.replaceDimsAndSymbols({}, renumbered, 0, dims.size() - 1);
  renumbered[position] = getAffineConstantExpr(dims[position].max, context);
  for (DataSize &size : dataSizes)
    size.bound = size.bound.replaceSymbols(renumbered);
  dims.erase(dims.begin() + position);
}

bool Signature::hasUnboundedDims() const {
  return llvm::any_of(dims, [](const SymbolicDim &dim) { return dim.isUnbounded; });
}

size_t Signature::roomsBefore(size_t position) const {
  return llvm::count_if(ArrayRef(dims).take_front(position), std::mem_fn(&SymbolicDim::isRoom));
}

bool Signature::dependsOnData(const TensorInfo &tensor) const {
  return llvm::any_of(llvm::seq(dataSizes.size()),
                      [&](size_t i) { return tensor.shape.isFunctionOfSymbol(dims.size() + i); });
}

const TensorInfo *Signature::tensorOfArgument(unsigned number) const {
  if (number < dims.size())
    return nullptr;
  size_t index = number - dims.size();
  if (index < inputs.size())
    return &inputs[index];
  index -= inputs.size();
  return index < outputs.size() ? &outputs[index] : nullptr;
}

LogicalResult pinSignature(ModuleOp module) {
  func::FuncOp entry = findEntry(module);
  if (!entry || Signature::isPresent(entry) || entry.getNumArguments() == 0 ||
      !mark::kOutput.isOn(entry, entry.getNumArguments() - 1))
    return success();
  FailureOr<Signature> signature = Signature::read(entry);
  if (succeeded(signature))
    signature->write(entry);
  return signature;
}

func::FuncOp findEntry(ModuleOp module) {
  if (auto entry = module.lookupSymbol<func::FuncOp>("main"))
    return entry;
  for (auto function : module.getOps<func::FuncOp>())
    if (mark::kEntry.isOn(function))
      return function;
  auto exported = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                         [](func::FuncOp f) { return f.isPublic(); });
  return exported.size() == 1 ? exported.front() : func::FuncOp();
}

} // namespace ferrule
