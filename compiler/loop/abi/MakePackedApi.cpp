#include "analysis/Signature.h"
#include "loop/abi/PackedValues.h"
#include "loop/abi/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_MAKEPACKEDAPIPASS
#include "loop/abi/Passes.h.inc"

namespace {

using llvm::formatv;
using loop::AbiField;

constexpr StringLiteral kPackedName = "__tvm_ffi_main";
constexpr int64_t kDlpackCpu = 1;

/// An extent as a caller would write it, over the names of the dimensions.
std::string describe(AffineExpr extent, ArrayRef<SymbolicDim> dims) {
  std::string printed, text;
  llvm::raw_string_ostream(printed) << extent;
  for (StringRef rest = printed; !rest.empty();) {
    size_t symbol = 0;
    if (!rest.consume_front("s"))
      text += std::exchange(rest, rest.drop_front()).front();
    else if (!rest.consumeInteger(10, symbol))
      text += dims[symbol].name;
  }
  return text;
}

class WrapperBuilder {
public:
  WrapperBuilder(func::FuncOp entry, const Signature &signature)
      : b(entry), entry(entry), signature(signature), dims(signature.dims.size()) {
    bool hasArena =
        entry.getNumArguments() > 0 && mark::kArena.isOn(entry, entry.getNumArguments() - 1);
    for (unsigned number = dims.size(); number < entry.getNumArguments() - hasArena; ++number)
      arguments.push_back({signature.tensorOfArgument(number), entry.getArgumentTypes()[number]});
    arena = hasArena ? entry.getArgumentTypes().back() : Type();
  }

  LogicalResult run() {
    if (failed(checkExportable()))
      return failure();
    Block *body = declare();
    require(equal(body->getArgument(2), std::ssize(arguments)), "TypeError",
            formatv("{0} takes {1} arguments", usage(), arguments.size()), body->getArgument(2));
    for (auto [number, argument] : llvm::enumerate(arguments))
      unpack(body->getArgument(1), number, argument);
    if (const auto *unbound = llvm::find(dims, Value()); unbound != dims.end())
      return entry.emitError() << "the dimension '" << signature.dims[unbound - dims.begin()].name
                               << "' is not an extent of any argument";
    checkConditions();
    SmallVector<Value> operands(dims);
    for (const Argument &argument : arguments)
      operands.push_back(declareBuffer(argument));
    if (arena)
      operands.push_back(body->getArguments().back());
    func::CallOp::create(b, entry, operands);
    func::ReturnOp::create(b, arith::ConstantIntOp::create(b, 0, 32).getResult());
    return success();
  }

private:
  struct Argument {
    const TensorInfo *info;
    Type type;
    std::string label;
    Value tensor;
    SmallVector<Value> extents;
  };

  LogicalResult checkExportable() {
    auto refuse = [&] { return entry.emitError("-packed-api=1 cannot export a function "); };
    if (entry.getNumResults() != 0 || llvm::any_of(arguments, [](const Argument &argument) {
          return !argument.info || !isa<MemRefType>(argument.type);
        }))
      return refuse() << "that is not bufferized";
    if (signature.hasUnboundedDims())
      return refuse() << "with a dimension that has no bound";
    if (!signature.dataSizes.empty())
      return refuse() << "whose outputs have sizes that the data decides";
    for (const Argument &argument : arguments)
      if (!dlpackType(argument.info->dtype))
        return refuse() << "whose tensor '" << argument.info->name << "' has the type "
                        << argument.info->dtype << ", which DLPack packs";
    return success();
  }

  Block *declare() {
    Type handle = loop::HandleType::get(b.getContext());
    SmallVector<Type> types{handle, handle, b.getI32Type(), handle};
    if (arena)
      types.push_back(arena);
    b.setInsertionPointAfter(entry);
    auto wrapper = func::FuncOp::create(b, kPackedName, b.getFunctionType(types, b.getI32Type()));
    mark::kPacked.set(wrapper);
    constexpr StringLiteral kParameters[] = {"self", "values", "count", "result"};
    for (auto [number, name] : llvm::enumerate(kParameters))
      mark::kName.set(wrapper, number, b.getStringAttr(name));
    if (arena)
      mark::kArena.set(wrapper, types.size() - 1);
    b.setInsertionPointToStart(wrapper.addEntryBlock());
    return &wrapper.front();
  }

  [[nodiscard]] std::string typeOf(const TensorInfo &tensor) const {
    auto extents = llvm::map_to_vector(tensor.shape.getResults(), [&](AffineExpr extent) {
      return describe(extent, signature.dims);
    });
    return formatv("{0}[{1}]", tensor.dtype, llvm::join(extents, ", "));
  }

  [[nodiscard]] std::string usage() const {
    auto names = llvm::map_to_vector(arguments, [](const Argument &a) { return a.info->name; });
    return formatv("main({0})", llvm::join(names, ", "));
  }

  Value compare(arith::CmpIPredicate predicate, Value value, int64_t number) {
    return arith::CmpIOp::create(
        b, predicate, value,
        arith::ConstantOp::create(b, b.getIntegerAttr(value.getType(), number)));
  }
  Value equal(Value value, int64_t n) { return compare(arith::CmpIPredicate::eq, value, n); }

  void require(Value condition, StringRef kind, const std::string &message, Value got = {}) {
    loop::AssertOp::create(b, condition, kind, message, got);
  }

  void unpack(Value values, uint64_t number, Argument &argument) {
    const TensorInfo &info = *argument.info;
    std::string label = formatv("argument {0} ({1}: {2})", number, info.name, typeOf(info));
    require(getField(b, b.getI1Type(), AbiField::IsTensor, values, number), "TypeError",
            label + " must be a tensor");
    Value tensor = getField(b, values.getType(), AbiField::Tensor, values, number);
    setNameHint(tensor.getDefiningOp(), "tensor_" + info.name);
    auto read = [&](AbiField field) { return getField(b, b.getI32Type(), field, tensor); };
    require(equal(read(AbiField::DType), *dlpackType(info.dtype)), "TypeError",
            label + " has the wrong element type");
    require(equal(read(AbiField::Device), kDlpackCpu), "ValueError",
            label + " must be in the CPU's memory");
    Value rank = read(AbiField::Rank);
    require(equal(rank, info.shape.getNumResults()), "ValueError",
            formatv("{0} must have rank {1}", label, info.shape.getNumResults()), rank);
    for (auto [axis, extent] : llvm::enumerate(info.shape.getResults())) {
      Value found = getField(b, b.getIndexType(), AbiField::Extent, tensor, axis);
      argument.extents.push_back(found);
      if (auto symbol = dyn_cast<AffineSymbolExpr>(extent); symbol && !dims[symbol.getPosition()])
        bind(symbol.getPosition(), found, label);
    }
    argument.label = label;
    argument.tensor = tensor;
  }

  void bind(size_t position, Value extent, StringRef label) {
    const SymbolicDim &dim = signature.dims[position];
    setNameHint(extent.getDefiningOp(), "dim_" + dim.name);
    Value isAbove = compare(arith::CmpIPredicate::sge, extent, dim.min);
    require(arith::AndIOp::create(b, isAbove, compare(arith::CmpIPredicate::sle, extent, dim.max)),
            "ValueError",
            formatv("{0} must have {1} from {2} to {3}", label, dim.name, dim.min, dim.max),
            extent);
    dims[position] = extent;
  }

  void checkConditions() {
    for (const SizeCondition &condition : signature.conditions) {
      if (!condition.branch.empty())
        continue;
      AffineMap map =
          AffineMap::get(0, dims.size(), condition.valid.getConstraints(), b.getContext());
      Indices gaps = b.apply(map, b.indices(getAsOpFoldResult(dims)));
      for (auto [gap, isEquality] : llvm::zip(gaps, condition.valid.getEqFlags()))
        require(compare(isEquality ? arith::CmpIPredicate::eq : arith::CmpIPredicate::sge,
                        b.value(gap), 0),
                "ValueError", condition.text);
    }
  }

  Value declareBuffer(const Argument &argument) {
    Indices shape = b.apply(argument.info->shape, b.indices(getAsOpFoldResult(dims)));
    for (auto [axis, found, extent] : llvm::enumerate(argument.extents, shape))
      if (Value expected = b.value(extent); expected != found)
        require(arith::CmpIOp::create(b, arith::CmpIPredicate::eq, found, expected), "ValueError",
                formatv("{0} must have the extent {1} on axis {2}", argument.label,
                        describe(argument.info->shape.getResult(axis), signature.dims), axis),
                found);
    require(getField(b, b.getI1Type(), AbiField::IsDense, argument.tensor), "ValueError",
            argument.label + " must be contiguous and row-major");
    require(getField(b, b.getI1Type(), AbiField::HasData, argument.tensor), "ValueError",
            argument.label + " has a null or misaligned address");

    auto type = cast<MemRefType>(argument.type);
    if (type.getRank() != std::ssize(shape))
      shape = {b.product(shape)};
    SmallVector<Value> sizes;
    for (auto [extent, size] : llvm::zip(type.getShape(), shape))
      if (ShapedType::isDynamic(extent))
        sizes.push_back(b.value(size));
    auto buffer = loop::AbiBufferOp::create(b, type, argument.tensor, sizes);
    setNameHint(buffer, "data_" + argument.info->name);
    return buffer;
  }

  LoopBuilder b;
  func::FuncOp entry;
  const Signature &signature;
  SmallVector<Value> dims;
  SmallVector<Argument, 2> arguments;
  Type arena;
};

struct MakePackedApi : impl::MakePackedApiPassBase<MakePackedApi> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry || !entry.isPublic() || getOperation().lookupSymbol(kPackedName))
      return;
    FailureOr<Signature> signature = Signature::read(entry);
    if (failed(signature) || failed(WrapperBuilder(entry, *signature).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace ferrule
