// Prints the graph IR of an ONNX or TensorFlow Lite model, before any pass.
#include "analysis/Sources.h"
#include "import/onnx/Import.h"
#include "import/onnx/operators/Operators.h"
#include "import/tflite/Import.h"
#include "ir/Registry.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

namespace cl = llvm::cl;

namespace {

constexpr int kRefused = 1;
/// The importer accepted the model and built invalid IR, which is a bug.
constexpr int kInvalidResult = 3;

void printDiagnostic(mlir::Diagnostic &diagnostic) {
  llvm::errs() << "error: ";
  for (const ferrule::Source &source : ferrule::sourcesOf(diagnostic.getLocation()))
    llvm::errs() << source.describe() << ": ";
  llvm::errs() << diagnostic << "\n";
}

} // namespace

int main(int argc, char **argv) {
  cl::opt<std::string> path(cl::Positional, cl::desc("<model.onnx>"), cl::init("-"));
  cl::list<std::string> shapes("shape", cl::desc("An input's shape, as in x=1..4x3x224x224"));
  cl::opt<bool> listsOperators("list-operators", cl::desc("Print the supported operators"));
  mlir::registerAsmPrinterCLOptions();
  cl::ParseCommandLineOptions(argc, argv, "Ferrule's ONNX importer\n");
  if (listsOperators) {
    for (const auto &entry : ferrule::importer::operatorTable())
      llvm::outs() << entry.first << "\n";
    return 0;
  }

  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file) {
    llvm::errs() << "error: " << path << ": " << file.getError().message() << "\n";
    return kRefused;
  }
  mlir::DialectRegistry registry;
  ferrule::registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  mlir::ScopedDiagnosticHandler handler(&context, printDiagnostic);
  llvm::StringRef folder = llvm::sys::path::parent_path(path);
  mlir::OwningOpRef<mlir::ModuleOp> module =
      ferrule::isTflite((*file)->getBuffer())
          ? ferrule::importTflite(context, (*file)->getBuffer(), {.name = path, .shapes = shapes})
          : ferrule::importOnnx(context, (*file)->getBuffer(),
                                {shapes, folder.empty() ? "." : folder.str(), path});
  if (!module)
    return kRefused;
  if (failed(mlir::verify(*module)) || failed(ferrule::verifySources(*module)))
    return kInvalidResult;
  module->print(llvm::outs());
  return 0;
}
