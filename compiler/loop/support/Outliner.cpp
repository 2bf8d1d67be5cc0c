#include "loop/support/Outliner.h"

#include "analysis/Bounds.h"
#include "analysis/Sources.h"
#include "ir/StorageMarks.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Whether an outlined function computes the value again instead of taking it as an argument.
bool isRecomputed(Operation *op) {
  return op && !mark::kName.isOn(op) &&
         (op->hasTrait<OpTrait::ConstantLike>() || isa<affine::AffineApplyOp, loop::ViewOp>(op));
}

/// Copies cheap values into `region`, and returns those that it still takes from outside.
SetVector<Value> isolate(Region &region) {
  while (true) {
    SetVector<Value> captured;
    getUsedValuesDefinedAbove(region, captured);
    bool changed = false;
    for (Value value : captured) {
      if (!isRecomputed(value.getDefiningOp()))
        continue;
      Operation *copy = OpBuilder::atBlockBegin(&region.front()).clone(*value.getDefiningOp());
      copy->setLoc(region.getLoc());
      replaceAllUsesInRegionWith(value, copy->getResult(0), region);
      changed = true;
    }
    if (!changed)
      return captured;
  }
}

StringAttr nameHintOf(Value value) {
  if (Operation *op = value.getDefiningOp())
    return mark::kName.of(op);
  auto argument = cast<BlockArgument>(value);
  Operation *owner = argument.getOwner()->getParentOp();
  if (auto function = dyn_cast<func::FuncOp>(owner))
    return mark::kName.of(function, argument.getArgNumber());
  if (ArrayAttr names = mark::kCounterNames.of(owner))
    return argument.getArgNumber() < names.size() ? cast<StringAttr>(names[argument.getArgNumber()])
                                                  : StringAttr();
  return mark::kName.of(owner);
}

/// A callee may want the size that a buffer has lost by becoming a pointer.
void restoreTypeForCalls(BlockArgument argument, Type type) {
  for (OpOperand &use : llvm::make_early_inc_range(argument.getUses())) {
    if (argument.getType() == type || !isa<func::CallOp, loop::LaunchOp>(use.getOwner()))
      continue;
    LoopBuilder b(use.getOwner());
    use.set(memref::CastOp::create(b, type, argument));
  }
}

/// Moves `region` into a function of `parameters`. A buffer is passed as a pointer, so
/// that functions on buffers of different sizes can be equal.
func::FuncOp createFunction(Region &region, StringRef name, ArrayRef<Value> parameters) {
  Builder builder(region.getContext());
  auto types = llvm::map_to_vector(parameters, [](Value value) -> Type {
    if (!isa<MemRefType>(value.getType()))
      return value.getType();
    return MemRefType::get({ShapedType::kDynamic}, getElementTypeOrSelf(value));
  });
  auto function = func::FuncOp::create(region.getLoc(), name, builder.getFunctionType(types, {}));
  function.setPrivate();
  Block *body = function.addEntryBlock();
  body->getOperations().splice(body->end(), region.front().getOperations());
  OpBuilder atEnd = OpBuilder::atBlockEnd(body);
  func::ReturnOp::create(atEnd, region.getLoc());
  // By a walk of the body, since a buffer that every layer takes has a long list of uses.
  IRMapping arguments;
  arguments.map(parameters, body->getArguments());
  function.walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (Value argument = arguments.lookupOrNull(operand.get()))
        operand.set(argument);
  });
  for (auto [parameter, argument] : llvm::zip(parameters, body->getArguments())) {
    restoreTypeForCalls(argument, parameter.getType());
    if (StringAttr hint = nameHintOf(parameter))
      mark::kName.set(function, argument.getArgNumber(), hint);
    if (parameter.getType().isIndex())
      if (std::optional<Interval> bounds = boundsOf(parameter))
        setArgumentBounds(argument, *bounds);
  }
  return function;
}

SmallVector<Value> arguments(Operation *site, func::FuncOp function,
                             const SetVector<Value> &captured) {
  LoopBuilder b(site);
  SmallVector<Value> values(captured.getArrayRef());
  for (auto [value, type] : llvm::zip(values, function.getArgumentTypes()))
    if (value.getType() != type)
      value = memref::CastOp::create(b, type, value);
  return values;
}

} // namespace

// All at once, since adding one caller at a time would build every list of sources anew.
void Outliner::mergeSources() {
  for (auto &[function, duplicates] : sharedSources) {
    size_t position = 0;
    function->walk([&](Operation *op) {
      SmallVector<Location> locations{op->getLoc()};
      for (ArrayRef<Location> duplicate : duplicates)
        locations.push_back(duplicate[position]);
      op->setLoc(fuseSources(locations));
      ++position;
    });
  }
}

Outliner::Outliner(ModuleOp module) : symbols(module) {
  module.walk([](memref::GetGlobalOp reference) {
    Block &body = reference->getParentOfType<func::FuncOp>().front();
    if (reference->getBlock() != &body)
      reference->moveBefore(body.findAncestorOpInBlock(*reference));
  });
}

void Outliner::outline(loop::ScopeOp scope) {
  SetVector<Value> captured = isolate(scope.getRegion());
  func::FuncOp function =
      createFunction(scope.getRegion(), scope.getName(), captured.getArrayRef());
  if (scope.getLayer()) {
    mark::kLayer.set(function, scope.getLayerAttr());
    setNameHint(function, scope.getName());
  }
  if (mark::kInPlace.isOn(scope))
    mark::kInPlace.set(function);
  function = declare(function, scope, /*share=*/!scope.getLayer());
  OpBuilder builder(scope);
  func::CallOp::create(builder, scope.getLoc(), function, arguments(scope, function, captured));
  scope.erase();
}

void Outliner::outline(loop::RangesOp ranges) {
  SetVector<Value> captured = isolate(ranges.getRegion());
  SmallVector<Value> parameters(captured.getArrayRef());
  llvm::append_range(parameters, ranges.getBody()->getArguments());
  StringRef host = ranges->getParentOfType<func::FuncOp>().getSymName();
  func::FuncOp task = createFunction(ranges.getRegion(), (host + "_kernel").str(), parameters);
  task = declare(task, ranges, /*share=*/true);
  OpBuilder builder(ranges);
  loop::LaunchOp::create(builder, ranges.getLoc(), task.getSymName(), ranges.getCount(),
                         arguments(ranges, task, captured));
  ranges.erase();
}

func::FuncOp Outliner::declare(func::FuncOp function, Operation *site, bool share) {
  if (share) {
    std::string name = function.getSymName().str();
    function.setSymName("shared");
    std::string text;
    llvm::raw_string_ostream stream(text);
    function->print(stream,
                    OpPrintingFlags().printGenericOpForm().useLocalScope().enableDebugInfo(false));
    function.setSymName(name);
    auto [known, isNew] = shared.try_emplace(text, function);
    if (!isNew) {
      SmallVector<Location> &locations = sharedSources[known->second].emplace_back();
      function.walk([&](Operation *op) { locations.push_back(op->getLoc()); });
      function.erase();
      return known->second;
    }
  }
  symbols.insert(function, site->getParentOfType<func::FuncOp>()->getIterator());
  return function;
}

} // namespace ferrule
