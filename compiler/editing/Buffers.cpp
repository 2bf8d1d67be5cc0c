#include "analysis/Bounds.h"
#include "editing/EditableModule.h"
#include "ir/Constants.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Of one TVM FFI value.
constexpr int64_t kPackedValueBytes = 16;

/// Whether `buffer` brings memory into the function, where any other only renames some.
bool isDeclaration(Value buffer) {
  Operation *op = buffer.getDefiningOp();
  if (!op)
    return buffer.getParentBlock()->isEntryBlock() &&
           !isa<RegionBranchOpInterface>(buffer.getParentBlock()->getParentOp());
  return isa<memref::ViewOp>(op) ||
         !isa<ViewLikeOpInterface, RegionBranchOpInterface, arith::SelectOp>(op);
}

std::string spaceOf(Value buffer) {
  if (buffer.getDefiningOp<loop::AbiAllocaOp>())
    return "stack";
  if (Attribute space = cast<BaseMemRefType>(buffer.getType()).getMemorySpace()) {
    if (auto name = dyn_cast<StringAttr>(space))
      return name.str();
    return llvm::formatv("{0}", space);
  }
  Operation *op = buffer.getDefiningOp();
  DictionaryAttr marks = op ? op->getAttrDictionary() : DictionaryAttr();
  if (auto function = dyn_cast<func::FuncOp>(buffer.getParentBlock()->getParentOp());
      function && !op && buffer.getParentBlock()->isEntryBlock())
    marks = function.getArgAttrDict(cast<BlockArgument>(buffer).getArgNumber());
  if (auto named = marks ? marks.getAs<StringAttr>(mark::kMemory.name) : StringAttr())
    return named.str();
  if (marks && marks.contains(mark::kArena.name))
    return "arena";
  if (!op)
    return "caller";
  if (auto view = dyn_cast<ViewLikeOpInterface>(op))
    return spaceOf(view.getViewSource());
  if (isa<loop::FastMemoryOp>(op) || mark::kFast.isOn(op))
    return "fast";
  if (isa<memref::AllocaOp>(op))
    return "stack";
  if (isa<memref::GetGlobalOp>(op))
    return "weights";
  return isa<memref::AllocOp>(op) ? "unplanned" : "caller";
}

std::optional<int64_t> largestBytes(Value buffer) {
  if (auto slots = buffer.getDefiningOp<loop::AbiAllocaOp>())
    return llvm::checkedMul<int64_t>(slots.getCount(), kPackedValueBytes);
  auto type = dyn_cast<MemRefType>(buffer.getType());
  Type scalar = type ? getElementTypeOrSelf(type.getElementType()) : Type();
  if (!scalar || !scalar.isIntOrIndexOrFloat())
    return std::nullopt;
  SmallVector<OpFoldResult> sizes;
  if (auto view = buffer.getDefiningOp<memref::ViewOp>())
    sizes = getMixedValues(type.getShape(), view.getSizes(), type.getContext());
  else if (auto alloc = buffer.getDefiningOp<memref::AllocOp>())
    sizes = alloc.getMixedSizes();
  else if (type.hasStaticShape())
    sizes = getAsIndexOpFoldResult(type.getContext(), type.getShape());
  else
    return std::nullopt;
  auto vector = dyn_cast<VectorType>(type.getElementType());
  std::optional<int64_t> bytes = elementBytes(scalar) * (vector ? vector.getNumElements() : 1);
  for (OpFoldResult size : sizes) {
    std::optional<Interval> bounds = boundsOf(size);
    bytes = bytes && bounds ? llvm::checkedMul(*bytes, bounds->max) : std::nullopt;
  }
  return bytes;
}

/// An operation that does not say what it does, such as a call, may do both.
std::pair<bool, bool> accessOf(OpOperand &use) {
  auto effects = dyn_cast<MemoryEffectOpInterface>(use.getOwner());
  if (!effects)
    return isa<RegionBranchOpInterface>(use.getOwner()) ? std::pair(false, false)
                                                        : std::pair(true, true);
  SmallVector<MemoryEffects::EffectInstance> all;
  effects.getEffects(all);
  auto has = [&]<typename Effect>(Effect *) {
    return llvm::any_of(all, [&](const MemoryEffects::EffectInstance &effect) {
      return isa<Effect>(effect.getEffect()) &&
             (!effect.getValue() || effect.getValue() == use.get());
    });
  };
  return {has(MemoryEffects::Read::get()), has(MemoryEffects::Write::get())};
}

} // namespace

std::vector<BufferFacts> EditableModule::buffers(OpHandle handle) {
  auto function = dyn_cast<func::FuncOp>(get(handle));
  if (!function)
    throw EditError("only a function has buffers");
  attempt([&] { return succeeded(mlir::verify(function)); });

  DenseMap<Value, size_t> valueOrder;
  DenseMap<Operation *, size_t> opOrder;
  // All the references to one global are one buffer.
  llvm::MapVector<const void *, SmallVector<Value, 1>> declared;
  auto visit = [&](Value value) {
    if (!isa<BaseMemRefType>(value.getType()) && !value.getDefiningOp<loop::AbiAllocaOp>())
      return;
    valueOrder.try_emplace(value, valueOrder.size());
    if (auto global = value.getDefiningOp<memref::GetGlobalOp>())
      declared[global.getNameAttr().getAsOpaquePointer()].push_back(value);
    else if (isDeclaration(value))
      declared[value.getAsOpaquePointer()].push_back(value);
  };
  function->walk<WalkOrder::PreOrder>([&](Operation *op) {
    opOrder.try_emplace(op, opOrder.size());
    llvm::for_each(op->getResults(), visit);
    for (Region &region : op->getRegions())
      for (Block &block : region)
        llvm::for_each(block.getArguments(), visit);
  });

  BufferViewFlowAnalysis flow(function);
  auto namesOf = [&](ArrayRef<Value> roots) {
    DenseSet<Value> reached;
    for (Value root : roots)
      reached.insert_range(flow.resolve(root));
    // What is carved from it is a buffer in its own right.
    for (Value value : llvm::to_vector(reached))
      if (value.getDefiningOp<memref::ViewOp>() && value != roots.front())
        for (Value carved : flow.resolve(value))
          reached.erase(carved);
    auto names = llvm::filter_to_vector(reached, [&](Value v) { return valueOrder.contains(v); });
    llvm::sort(names, [&](Value a, Value b) { return valueOrder[a] < valueOrder[b]; });
    return names;
  };

  std::vector<BufferFacts> list;
  SymbolTableCollection symbols;
  for (ArrayRef<Value> roots : llvm::make_second_range(declared)) {
    Value root = roots.front();
    Operation *declaration = root.getDefiningOp();
    if (auto global = dyn_cast_or_null<memref::GetGlobalOp>(declaration))
      if (Operation *symbol = symbols.lookupNearestSymbolFrom(global, global.getNameAttr()))
        declaration = symbol;
    BufferFacts facts{
        .value = handleOf(root),
        .declaration = handleOf(declaration ? declaration : root.getParentBlock()->getParentOp()),
        .space = spaceOf(root),
        .bytes = largestBytes(root)};
    if (auto view = root.getDefiningOp<memref::ViewOp>()) {
      facts.storage = handleOf(view.getSource());
      facts.offset = getConstantIntValue(view.getByteShift());
    }
    SmallVector<OpOperand *> operands;
    for (Value name : namesOf(roots)) {
      if (name != root)
        facts.aliases.push_back(handleOf(name));
      for (OpOperand &use : name.getUses())
        if (!isa<ViewLikeOpInterface>(use.getOwner()))
          operands.push_back(&use);
    }
    llvm::sort(operands, [&](OpOperand *a, OpOperand *b) {
      return std::pair(opOrder.lookup(a->getOwner()), a->getOperandNumber()) <
             std::pair(opOrder.lookup(b->getOwner()), b->getOperandNumber());
    });
    for (OpOperand *use : operands) {
      auto [reads, writes] = accessOf(*use);
      facts.uses.emplace_back(handleOf(use->getOwner()), use->getOperandNumber(), reads, writes);
    }
    list.push_back(std::move(facts));
  }
  return list;
}

} // namespace ferrule
