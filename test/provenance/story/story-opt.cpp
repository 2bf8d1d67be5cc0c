// Two toy dialects and three passes that know nothing of the tracker, and keep only the location of
// the operation that they replace.
#include "provenance/IRMutationManager.h"
#include "provenance/Tracking.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

using namespace mlir;

namespace {

template <typename Self> struct OpenDialect : Dialect {
  explicit OpenDialect(MLIRContext *context)
      : Dialect(Self::getDialectNamespace(), context, TypeID::get<Self>()) {
    allowUnknownOperations();
  }
};

struct Tf : OpenDialect<Tf> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Tf)
  using OpenDialect::OpenDialect;
  static StringRef getDialectNamespace() { return "tf"; }
};

struct Tfl : OpenDialect<Tfl> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Tfl)
  using OpenDialect::OpenDialect;
  static StringRef getDialectNamespace() { return "tfl"; }
};

bool is(Operation *op, StringRef name) { return op && op->getName().getStringRef() == name; }

Value create(Operation *at, StringRef name, ValueRange operands, Type type) {
  OpBuilder builder(at);
  return builder.create(at->getLoc(), builder.getStringAttr(name), operands, type)->getResult(0);
}

void replace(Operation *op, StringRef name, ValueRange operands) {
  op->getResult(0).replaceAllUsesWith(create(op, name, operands, op->getResult(0).getType()));
  op->erase();
}

void prepare(Operation *op) {
  if (is(op, "tf.BatchMatMul"))
    replace(op, "tf.MatMul", op->getOperands());
}

void legalize(Operation *op) {
  if (is(op, "tf.AddV2"))
    replace(op, "tfl.add", op->getOperands());
  else if (is(op, "tf.MatMul"))
    replace(op, "tfl.fully_connected",
            {op->getOperand(0), op->getOperand(1),
             create(op, "tfl.no_value", {}, NoneType::get(op->getContext()))});
}

void optimize(Operation *op) {
  Operation *dense = is(op, "tfl.add") ? op->getOperand(0).getDefiningOp() : nullptr;
  if (!is(dense, "tfl.fully_connected"))
    return;
  Operation *noBias = dense->getOperand(2).getDefiningOp();
  replace(op, "tfl.fully_connected",
          {dense->getOperand(0), dense->getOperand(1), op->getOperand(1)});
  dense->erase();
  noBias->erase();
}

/// Uses the manager directly, around each of the three rewrites.
void printLineage(Operation *module) {
  if (module->getParentOp())
    return;
  provenance::IRMutationManager manager;
  for (auto [name, rewrite] : {std::pair(StringRef("prepare"), &prepare),
                               {"legalize", &legalize},
                               {"optimize", &optimize}}) {
    manager.reset(module, name);
    module->walk(rewrite);
    manager.getMutations(module);
  }
  Operation *result = module->getRegion(0).front().back().getOperand(0).getDefiningOp();
  for (const auto &ancestor : manager.getLineage(*manager.idOf(result)))
    llvm::errs() << ancestor.step << " " << ancestor.op.name << "\n";
}

struct Walk : PassWrapper<Walk, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Walk)
  Walk(StringRef name, void (*visit)(Operation *)) : name(name), visit(visit) {}
  StringRef getArgument() const override { return name; }
  void getDependentDialects(DialectRegistry &registry) const override { registry.insert<Tfl>(); }
  void runOnOperation() override { getOperation()->walk(visit); }

  StringRef name;
  void (*visit)(Operation *);
};

} // namespace

int main(int argc, char **argv) {
  DialectRegistry registry;
  registry.insert<Tf, Tfl>();
  registerPass([] { return std::make_unique<Walk>("tfl-prepare-tf", prepare); });
  registerPass([] { return std::make_unique<Walk>("tfl-legalize-tf", legalize); });
  registerPass([] { return std::make_unique<Walk>("tfl-optimize", optimize); });
  registerPass([] { return std::make_unique<Walk>("print-lineage", printLineage); });
  provenance::registerMutationTracking(registry);
  return asMainReturnCode(MlirOptMain(argc, argv, "story-opt", registry));
}
