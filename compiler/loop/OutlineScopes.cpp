#include "dialect/Sources.h"
#include "loop/LoopBuilder.h"
#include "loop/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/StringMap.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_OUTLINESCOPESPASS
#include "loop/Passes.h.inc"

namespace {

/// Whether an outlined function computes the value again instead of taking it as an argument.
bool isRecomputed(Operation *op) {
  return op && !op->hasAttr(loop::kNameAttr) &&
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

Attribute nameHintOf(Value value) {
  if (Operation *op = value.getDefiningOp())
    return op->getAttr(loop::kNameAttr);
  auto argument = cast<BlockArgument>(value);
  return argument.getOwner()->getParentOp()->getAttrOfType<StringAttr>(loop::kNameAttr);
}

/// A thread takes a range of the loop's iterations, numbered in row-major order.
void convertToRanges(scf::ParallelOp parallel) {
  if (parallel.getNumResults() != 0)
    return;
  LoopBuilder b(parallel);
  Indices counts;
  Indices begins = b.indices(getAsOpFoldResult(parallel.getLowerBound()));
  Indices steps = b.indices(getAsOpFoldResult(parallel.getStep()));
  for (auto [end, begin, step] : llvm::zip(parallel.getUpperBound(), begins, steps))
    counts.push_back((b.index(end) - begin).ceilDiv(step));
  auto names = parallel->getAttrOfType<ArrayAttr>(loop::kNameAttr);
  auto iteration = [&](Index task) {
    for (auto [axis, variable] : llvm::enumerate(parallel.getInductionVars())) {
      Index position = task.floorDiv(b.product(ArrayRef(counts).drop_front(axis + 1)));
      Index at = begins[axis] + (axis == 0 ? position : position % counts[axis]) * steps[axis];
      StringRef name = names ? cast<StringAttr>(names[axis]).getValue() : "i";
      variable.replaceAllUsesWith(b.value(b.let(name, at)));
    }
    parallel.getBody()->getTerminator()->erase();
    b.getBlock()->getOperations().splice(b.getInsertionPoint(),
                                         parallel.getBody()->getOperations());
  };
  b.shareOut(b.product(counts),
             [&](Index begin, Index end) { b.forLoop("task", begin, end, 1, iteration); });
  parallel.erase();
}

class Outliner {
public:
  explicit Outliner(ModuleOp module) : symbols(module) {}

  void outline(loop::ScopeOp scope) {
    SetVector<Value> captured = isolate(scope.getRegion());
    func::FuncOp function =
        createFunction(scope.getRegion(), scope.getName(), captured.getArrayRef());
    if (scope.getLayer()) {
      function->setAttr(loop::kLayerAttr, scope.getLayerAttr());
      setNameHint(function, scope.getName());
    }
    function = declare(function, scope, /*share=*/!scope.getLayer());
    OpBuilder builder(scope);
    func::CallOp::create(builder, scope.getLoc(), function, arguments(scope, function, captured));
    scope.erase();
  }

  void outline(loop::RangesOp ranges) {
    SetVector<Value> captured = isolate(ranges.getRegion());
    SmallVector<Value> parameters(captured.getArrayRef());
    llvm::append_range(parameters, ranges.getBody()->getArguments());
    auto layer = ranges->getParentOfType<loop::ScopeOp>();
    func::FuncOp task = createFunction(
        ranges.getRegion(), ((layer ? layer.getName() : "parallel") + "_task").str(), parameters);
    task = declare(task, ranges, /*share=*/true);
    OpBuilder builder(ranges);
    loop::LaunchOp::create(builder, ranges.getLoc(), task.getSymName(), ranges.getCount(),
                           arguments(ranges, task, captured));
    ranges.erase();
  }

private:
  /// Moves `region` into a function of `parameters`. A buffer is passed as a pointer, so
  /// that functions on buffers of different sizes can be equal.
  static func::FuncOp createFunction(Region &region, StringRef name, ArrayRef<Value> parameters) {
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
    for (auto [parameter, argument] : llvm::zip(parameters, body->getArguments())) {
      replaceAllUsesInRegionWith(parameter, argument, function.getBody());
      if (Attribute hint = nameHintOf(parameter))
        function.setArgAttr(argument.getArgNumber(), loop::kNameAttr, hint);
      if (parameter.getType().isIndex())
        if (std::optional<Interval> bounds = boundsOf(parameter))
          setArgumentBounds(argument, *bounds);
    }
    return function;
  }

  static SmallVector<Value> arguments(Operation *site, func::FuncOp function,
                                      const SetVector<Value> &captured) {
    LoopBuilder b(site);
    SmallVector<Value> values(captured.getArrayRef());
    for (auto [value, type] : llvm::zip(values, function.getArgumentTypes()))
      if (value.getType() != type)
        value = memref::CastOp::create(b, type, value);
    return values;
  }

  /// Adds `function` to the module ahead of its caller, or gives an equal one that is there.
  func::FuncOp declare(func::FuncOp function, Operation *site, bool share) {
    if (share) {
      std::string name = function.getSymName().str();
      function.setSymName("shared");
      std::string text;
      llvm::raw_string_ostream stream(text);
      function->print(
          stream, OpPrintingFlags().printGenericOpForm().useLocalScope().enableDebugInfo(false));
      function.setSymName(name);
      auto [known, isNew] = shared.try_emplace(text, function);
      if (!isNew) {
        mergeSources(known->second, function);
        function.erase();
        return known->second;
      }
    }
    symbols.insert(function, site->getParentOfType<func::FuncOp>()->getIterator());
    return function;
  }

  /// A shared operation stands for the sources of all its callers.
  static void mergeSources(func::FuncOp kept, func::FuncOp duplicate) {
    SmallVector<Location> locations;
    duplicate.walk([&](Operation *op) { locations.push_back(op->getLoc()); });
    Location *next = locations.begin();
    kept.walk([&](Operation *op) { op->setLoc(fuseSources({op->getLoc(), *next++})); });
  }

  SymbolTable symbols;
  llvm::StringMap<func::FuncOp> shared;
};

struct OutlineScopes : impl::OutlineScopesPassBase<OutlineScopes> {
  void runOnOperation() override {
    // Only the entry function knows where weights lie; the others are given pointers.
    getOperation().walk([](memref::GetGlobalOp reference) {
      Block &body = reference->getParentOfType<func::FuncOp>().front();
      if (reference->getBlock() != &body)
        reference->moveBefore(body.findAncestorOpInBlock(*reference));
    });
    getOperation().walk(convertToRanges);
    SmallVector<Operation *> innermostFirst;
    getOperation().walk([&](Operation *op) {
      if (isa<loop::ScopeOp, loop::RangesOp>(op))
        innermostFirst.push_back(op);
    });
    Outliner outliner(getOperation());
    for (Operation *op : innermostFirst) {
      if (auto scope = dyn_cast<loop::ScopeOp>(op))
        outliner.outline(scope);
      else
        outliner.outline(cast<loop::RangesOp>(op));
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
