#include "driver/Reproducer.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;

namespace ferrule {

void ReproducerWriter::beforeStep(StringRef name, const Pass &pass, ModuleOp module) {
  if (name != step)
    return;
  std::string text;
  llvm::raw_string_ostream stream(text);
  // It changes nothing, but upstream does not declare it const.
  const_cast<Pass &>(pass).printAsTextualPipeline(stream);
  write(module, text + ",verify-sources");
}

void ReproducerWriter::write(ModuleOp module, StringRef passes) {
  int descriptor = -1;
  SmallString<128> name;
  if (llvm::sys::fs::createTemporaryFile("ferrule-reproducer", "mlir", descriptor, name))
    return;
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  AsmState state(module, OpPrintingFlags().enableDebugInfo());
  if (!passes.empty())
    state.attachResourcePrinter("mlir_reproducer", [&](Operation *, AsmResourceBuilder &builder) {
      builder.buildString("pipeline", ("builtin.module(" + passes + ")").str());
      builder.buildBool("disable_threading", true);
      builder.buildBool("verify_each", true);
    });
  module->print(stream, state);
  stream.close();
  if (!stream.has_error())
    path = name.str();
  stream.clear_error();
}

} // namespace ferrule
