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

class Outliner {
public:
  explicit Outliner(ModuleOp module) : symbols(module) {}

  void outline(loop::ScopeOp scope) {
    SetVector<Value> captured = isolate(scope.getRegion());
    func::FuncOp function = createFunction(scope, scope.getName(), captured.getArrayRef());
    if (scope.getLayer()) {
      function->setAttr(loop::kLayerAttr, scope.getLayerAttr());
      setNameHint(function, scope.getName());
    }
    function = declare(function, scope, /*share=*/!scope.getLayer());
    OpBuilder builder(scope);
    func::CallOp::create(builder, scope.getLoc(), function, arguments(scope, function, captured));
    scope.erase();
  }

  /// The task runs a range of the loop's iterations, numbered in row-major order.
  void outline(scf::ParallelOp parallel) {
    LoopBuilder b(parallel);
    Indices counts;
    Indices begins = b.indices(getAsOpFoldResult(parallel.getLowerBound()));
    Indices steps = b.indices(getAsOpFoldResult(parallel.getStep()));
    for (auto [end, begin, step] : llvm::zip(parallel.getUpperBound(), begins, steps))
      counts.push_back((b.index(end) - begin).ceilDiv(step));
    Index total = b.product(counts);
    Value count = b.value(total);

    auto scope = loop::ScopeOp::create(b, "");
    auto range = llvm::map_to_vector(ArrayRef<StringRef>({"begin", "end"}), [&](StringRef name) {
      auto bound = UnrealizedConversionCastOp::create(b, b.getIndexType(), ValueRange());
      setNameHint(bound, name);
      return bound.getResult(0);
    });
    b.setInsertionPointToStart(scope.getBody());
    auto names = parallel->getAttrOfType<ArrayAttr>(loop::kNameAttr);
    b.forLoop("task", b.index(range[0]), b.index(range[1]), 1, [&](Index task) {
      for (auto [axis, variable] : llvm::enumerate(parallel.getInductionVars())) {
        Index position = task.floorDiv(b.product(ArrayRef(counts).drop_front(axis + 1)));
        Index at = begins[axis] + (axis == 0 ? position : position % counts[axis]) * steps[axis];
        StringRef name = names ? cast<StringAttr>(names[axis]).getValue() : "i";
        variable.replaceAllUsesWith(b.value(b.let(name, at)));
      }
      parallel.getBody()->getTerminator()->erase();
      b.getBlock()->getOperations().splice(b.getInsertionPoint(),
                                           parallel.getBody()->getOperations());
    });

    SetVector<Value> captured = isolate(scope.getRegion());
    captured.set_subtract(range);
    SmallVector<Value> parameters(captured.getArrayRef());
    parameters.append(range);
    auto layer = parallel->getParentOfType<loop::ScopeOp>();
    func::FuncOp task =
        createFunction(scope, ((layer ? layer.getName() : "parallel") + "_task").str(), parameters);
    for (unsigned i : {1, 2})
      setArgumentBounds(task.getArgument(task.getNumArguments() - i),
                        {0, b.bounds(total).value_or(Interval{0, INT32_MAX}).max});
    task = declare(task, parallel, /*share=*/true);
    b.setInsertionPoint(parallel);
    loop::LaunchOp::create(b, task.getSymName(), count, arguments(parallel, task, captured));
    scope.erase();
    parallel.erase();
  }

private:
  /// Moves the body of `scope` into a function of `parameters`. A buffer is passed as a pointer, so
  /// that functions on buffers of different sizes can be equal.
  static func::FuncOp createFunction(loop::ScopeOp scope, StringRef name,
                                     ArrayRef<Value> parameters) {
    Builder builder(scope.getContext());
    auto types = llvm::map_to_vector(parameters, [](Value value) -> Type {
      if (!isa<MemRefType>(value.getType()))
        return value.getType();
      return MemRefType::get({ShapedType::kDynamic}, getElementTypeOrSelf(value));
    });
    auto function = func::FuncOp::create(scope.getLoc(), name, builder.getFunctionType(types, {}));
    function.setPrivate();
    Block *body = function.addEntryBlock();
    body->getOperations().splice(body->end(), scope.getBody()->getOperations());
    OpBuilder atEnd = OpBuilder::atBlockEnd(body);
    func::ReturnOp::create(atEnd, scope.getLoc());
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
    SmallVector<Operation *> innermostFirst;
    getOperation().walk([&](Operation *op) {
      if (isa<loop::ScopeOp, scf::ParallelOp>(op) && op->getNumResults() == 0)
        innermostFirst.push_back(op);
    });
    Outliner outliner(getOperation());
    for (Operation *op : innermostFirst) {
      if (auto scope = dyn_cast<loop::ScopeOp>(op))
        outliner.outline(scope);
      else
        outliner.outline(cast<scf::ParallelOp>(op));
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
