// The mutation tracker for a stock mlir-opt. It is a dialect plugin, since that kind is handed the
// registry and so needs no change to the pipeline.
#include "provenance/Tracking.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "llvm/Config/llvm-config.h"

extern "C" LLVM_ATTRIBUTE_WEAK mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "provenance", LLVM_VERSION_STRING,
          [](mlir::DialectRegistry *registry) { provenance::registerMutationTracking(*registry); }};
}
