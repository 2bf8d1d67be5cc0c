// Runs Ferrule's passes on textual IR.
#include "UpstreamPasses.h"

#include "driver/Pipeline.h"
#include "ir/Registry.h"
#include "provenance/Tracking.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  ferrule::registerDialects(registry);
  ferrule::registerPassesAndPipelines();
  ferrule::registerUpstreamPasses(registry);
  provenance::registerMutationTracking(registry);
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Ferrule's pass driver\n", registry));
}
