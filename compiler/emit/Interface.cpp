#include "emit/Interface.h"

#include "ferrule_abi.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace ferrule {
namespace {

/// With its role and a number, a name stays within the 63 characters that C99 tells apart.
constexpr size_t kMaxStemLength = 40;

class ParameterNames {
public:
  explicit ParameterNames(StringRef prefix) : symbolPrefix((prefix + "_").str()) {}

  std::string claim(StringRef role, StringRef name) {
    std::string stem = (role + "_").str();
    for (char c : name.take_front(kMaxStemLength))
      if (llvm::isAlnum(c) || stem.back() != '_')
        stem += llvm::isAlnum(c) ? c : '_';
    stem = StringRef(stem).rtrim('_').str();
    if (StringRef(stem).starts_with_insensitive(symbolPrefix))
      stem.insert(0, "arg_");
    std::string candidate = stem;
    for (int copy = 2; !taken.insert(StringRef(candidate).lower()).second; ++copy)
      candidate = stem + "_" + std::to_string(copy);
    return candidate;
  }

private:
  std::string symbolPrefix;
  llvm::StringSet<> taken;
};

FailureOr<InterfaceTensor> describe(const TensorInfo &info, std::string cName,
                                    ArrayRef<SymbolicDim> dims, Location loc) {
  auto error = [&] { return emitError(loc) << "the tensor '" << info.name << "' "; };
  const ElementType *type = elementTypeNamed(info.dtype);
  if (!type)
    return error() << "has the type " << info.dtype << ", which no input or output can have";
  if (info.shape.getNumResults() > FERRULE_MAX_RANK)
    return error() << "has rank " << info.shape.getNumResults()
                   << ", and an input or output can have at most " << FERRULE_MAX_RANK;

  InterfaceTensor tensor{info, std::move(cName), type};
  int64_t bytes = type->bytes();
  for (AffineExpr extent : info.shape.getResults()) {
    std::optional<Interval> bounds =
        boundsOver(extent, 0, [&](unsigned i) { return Interval{dims[i].min, dims[i].max}; });
    if (!bounds || bounds->max < 0 || llvm::MulOverflow(bytes, bounds->max, bytes))
      return error() << "has a size that cannot be bounded";
    tensor.bounds.push_back({std::max<int64_t>(bounds->min, 0), bounds->max});
  }
  tensor.maxElements = bytes / type->bytes();
  return tensor;
}

std::optional<InterfaceDim> locate(const Signature &signature, size_t position) {
  if (signature.dims[position].isRoom) {
    size_t number = signature.roomsBefore(position);
    return InterfaceDim{signature.dims[position], "", number, number};
  }
  size_t input = 0;
  for (const TensorInfo &info : signature.inputs) {
    if (!info.state.empty())
      continue;
    for (auto [axis, extent] : llvm::enumerate(info.shape.getResults()))
      if (extent == getAffineSymbolExpr(position, extent.getContext()))
        return InterfaceDim{signature.dims[position], "", input, axis};
    ++input;
  }
  return std::nullopt;
}

/// The tensors of the state block. An entry point checks only the row counts that it uses.
SmallVector<TensorInfo> stateBlockOf(const Signature &signature, ArrayRef<TensorInfo> shared) {
  SmallVector<TensorInfo> states(shared);
  for (TensorInfo &state : states)
    state.mostRows.reset();
  for (const TensorInfo &own : signature.inputs) {
    if (own.state.empty())
      continue;
    auto *known = llvm::find_if(states, [&](const TensorInfo &x) { return x.name == own.name; });
    (known == states.end() ? states.emplace_back() : *known) = own;
  }
  return states;
}

std::string print(AffineExpr expr, const Interface &interface, bool asC) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return std::to_string(constant.getValue());
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr)) {
    size_t position = symbol.getPosition();
    if (position < interface.dims.size())
      return asC ? interface.dims[position].cName : interface.dims[position].dim.name;
    position -= interface.dims.size();
    return asC ? "(ptrdiff_t)sizes[" + std::to_string(position) + "]"
               : interface.dataSizes[position].name;
  }
  auto binary = cast<AffineBinaryOpExpr>(expr);
  std::string left = print(binary.getLHS(), interface, asC),
              right = print(binary.getRHS(), interface, asC);
  if (expr.getKind() == AffineExprKind::Add)
    return isa<AffineConstantExpr>(binary.getRHS()) && right.starts_with('-')
               ? left + " - " + right.substr(1)
               : left + " + " + right;

  auto call = [&](StringRef name) { return (name + "(" + left + ", " + right + ")").str(); };
  auto infix = [&](StringRef symbol) {
    auto group = [](AffineExpr operand, const std::string &text) {
      return isa<AffineBinaryOpExpr>(operand) ? "(" + text + ")" : text;
    };
    return (group(binary.getLHS(), left) + symbol + group(binary.getRHS(), right)).str();
  };
  switch (expr.getKind()) {
  case AffineExprKind::Mod:
    return asC ? call("fr_shape_mod") : infix(" % ");
  case AffineExprKind::FloorDiv:
    return asC ? call("fr_shape_floordiv") : infix(" // ");
  case AffineExprKind::CeilDiv:
    return call(asC ? "fr_shape_ceildiv" : "ceildiv");
  default:
    return infix(" * ");
  }
}

} // namespace

FailureOr<Interface> Interface::of(const Signature &signature, StringRef prefix, Location loc,
                                   ArrayRef<TensorInfo> sharedStates) {
  Interface interface{.dataSizes = signature.dataSizes, .conditions = signature.conditions};
  ParameterNames names(prefix);
  for (auto [position, dim] : llvm::enumerate(signature.dims)) {
    std::optional<InterfaceDim> located = locate(signature, position);
    if (!located)
      return emitError(loc) << "the dimension '" << dim.name << "' is not an extent of any input";
    located->cName = names.claim("dim", dim.name);
    interface.arguments.push_back(located->cName);
    interface.dims.push_back(std::move(*located));
  }
  SmallVector<SymbolicDim> symbols = signature.dims;
  for (const DataSize &size : signature.dataSizes)
    symbols.push_back({size.name, size.min, size.max});
  auto add = [&](const TensorInfo &info, StringRef role, auto &tensors) -> InterfaceTensor * {
    FailureOr<InterfaceTensor> tensor = describe(info, names.claim(role, info.name), symbols, loc);
    if (failed(tensor))
      return nullptr;
    for (AffineExpr extent : info.shape.getResults())
      for (auto [position, dim] : llvm::enumerate(signature.dims))
        tensor->isUnbounded |=
            dim.isUnbounded && interface.capacityOf(extent).isFunctionOfSymbol(position);
    return &tensors.emplace_back(std::move(*tensor));
  };
  llvm::StringMap<int64_t> offsets;
  for (const TensorInfo &info : stateBlockOf(signature, sharedStates)) {
    InterfaceTensor *tensor = add(info, "state", interface.states);
    if (!tensor)
      return failure();
    tensor->offset = offsets[info.name] = interface.stateBytes;
    interface.stateBytes += static_cast<int64_t>(
        llvm::alignTo(tensor->maxElements * tensor->type->bytes(), FERRULE_ALIGNMENT));
  }
  for (const TensorInfo &info : signature.inputs) {
    if (!info.state.empty()) {
      interface.arguments.push_back("(char *)context->state + " +
                                    std::to_string(offsets[info.name]));
      continue;
    }
    InterfaceTensor *tensor = add(info, "in", interface.inputs);
    if (!tensor)
      return failure();
    interface.arguments.push_back("(const void *)" + tensor->cName);
  }
  for (const TensorInfo &info : signature.outputs) {
    if (info.holdsDataSizes)
      interface.arguments.emplace_back("sizes");
    if (info.holdsDataSizes || !info.state.empty())
      continue;
    InterfaceTensor *tensor = add(info, "out", interface.outputs);
    if (!tensor)
      return failure();
    interface.arguments.push_back("(void *)" + tensor->cName);
  }
  if (prefix == "cg" && !interface.states.empty())
    return emitError(loc) << "with state, the name 'cg' would clash with cg_reset_state, which "
                             "every such module exports";
  // An entry point may do nothing but leave state for the others.
  if (interface.outputs.empty() && sharedStates.empty())
    return emitError(loc)
           << "the model has no outputs"
           << (interface.states.empty()
                   ? ""
                   : " besides its state; name what it should return with --outputs");
  return interface;
}

std::string Interface::toC(AffineExpr extent) const { return print(extent, *this, /*asC=*/true); }

std::string Interface::toText(AffineExpr extent) const {
  return print(extent, *this, /*asC=*/false);
}

AffineExpr Interface::capacityOf(AffineExpr extent) const {
  return extremeOf(extent, /*greatest=*/true, [&](unsigned position, bool greatest) {
    if (position < dims.size())
      return getAffineSymbolExpr(position, extent.getContext());
    const DataSize &size = dataSizes[position - dims.size()];
    return greatest ? size.bound : getAffineConstantExpr(size.min, extent.getContext());
  });
}

} // namespace ferrule
