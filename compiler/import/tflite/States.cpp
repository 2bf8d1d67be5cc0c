#include "import/tflite/States.h"

#include "analysis/Sources.h"
#include "ir/Constants.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

Tensor exclusiveOr(Builder &b, const Tensor &x, const std::optional<Tensor> &initial) {
  if (!initial)
    return x;
  return b.compute(x.shape, {x, *initial}, [&](Scalars e) {
    if (x.type != DType::F32)
      return e[0] ^ e[1];
    return bitcast(bitcast(e[0], DType::I32) ^ bitcast(e[1], DType::I32), DType::F32);
  });
}

} // namespace

TensorInfo infoOf(const std::string &name, const Tensor &tensor, MLIRContext *context) {
  SmallVector<AffineExpr> sizes = llvm::map_to_vector(tensor.shape, [&](const Dim &size) {
    return getAffineConstantExpr(fixedSize(size, "a size of an output"), context);
  });
  return {name, nameOf(tensor.type).str(), AffineMap::get(0, 0, sizes, context)};
}

void States::requireTopLevel(Builder &builder) const {
  require(builder.ir().getInsertionBlock() == &entry,
          "a variable inside a branch or a loop is not supported");
}

void States::initialize(const std::string &name, const Tensor &value) {
  require(static_cast<bool>(value.elements), "the initial value of '{0}' is not a constant", name);
  require(!states[name].current, "'{0}' is given its initial value after its first use", name);
  ConstantData data = *ConstantData::of(value.elements);
  bool isZero = llvm::all_of(data.bytes(), [](char byte) { return byte == 0; });
  states[name].initial = isZero ? std::nullopt : std::optional(value);
}

void States::startAtZero(Builder &builder, const std::string &name, const ModelTensor &described) {
  if (bitsOf(described.type) == 8 && described.isQuantized())
    initialize(name, builder.constant(described.type, {}, [&](MutableArrayRef<char> bytes) {
      bytes[0] = static_cast<char>(described.zeroPoint());
    }));
}

Tensor States::read(Builder &builder, const std::string &name, const Tensor &described) {
  requireTopLevel(builder);
  State &state = states[name];
  if (!state.current) {
    Location loc = Source{name, "input"}.toLocation(builder.context());
    Type type = tensorType(described.type, described.shape, builder.context());
    state.current = exclusiveOr(
        builder, {described.type, described.shape, entry.addArgument(type, loc)}, state.initial);
    kept.push_back(name);
  }
  return *state.current;
}

void States::write(Builder &builder, const std::string &name, const Tensor &value) {
  requireTopLevel(builder);
  std::optional<Tensor> &current = states[name].current;
  if (current)
    require(current->type == value.type && current->shape == value.shape,
            "the variable '{0}' changes from {1} {2} to {3} {4}", name, current->type,
            current->shape, value.type, value.shape);
  current = value;
}

void States::finish(Builder &builder, Signature &signature, SmallVectorImpl<Value> &results) {
  for (const std::string &name : kept) {
    const State &state = states[name];
    std::string nextName = name + ".next";
    Builder b = builder.at(Source{nextName, "output"}.toLocation(builder.context()));
    Tensor next = exclusiveOr(b, *state.current, state.initial);
    results.push_back(b.valueOf(next));
    signature.inputs.emplace_back(infoOf(name, next, b.context())).state = nextName;
    signature.outputs.emplace_back(infoOf(nextName, next, b.context())).state = name;
  }
}

} // namespace ferrule::importer::tflite
