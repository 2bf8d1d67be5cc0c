// From a file's bytes to the entry function and its signature.
#include "import/tflite/Import.h"

#include "analysis/Sources.h"
#include "import/build/KnownValues.h"
#include "import/tflite/GraphImporter.h"
#include "ir/Constants.h"
#include "ir/NN.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace ferrule {
namespace importer::tflite {
namespace {

/// A tensor goes by its whole name, or by the part before a semicolon, as its layer does.
int32_t findTensor(const GraphImporter &main, StringRef name) {
  std::vector<std::string> names;
  for (size_t index = 0, count = listOf(main.graph.tensors()).size(); index < count; ++index)
    names.push_back(main.nameOf(static_cast<int64_t>(index)));
  if (auto whole = llvm::find(names, name); whole != names.end())
    return static_cast<int32_t>(whole - names.begin());
  for (const file::Operator *op : listOf(main.graph.operators()))
    for (int32_t index : listOf(op->outputs()))
      if (StringRef(main.nameOf(index)).split(';').first == name)
        return index;
  require(!names.empty(), "--outputs: the model has no tensors");
  refuse("--outputs: the model has no tensor '{0}'; the nearest name is '{1}'", name,
         *llvm::min_element(names, [&](StringRef a, StringRef b) {
           return a.edit_distance(name) < b.edit_distance(name);
         }));
}

TensorInfo infoWithScale(const std::string &name, const ModelTensor &tensor, MLIRContext *context) {
  TensorInfo info = infoOf(name, tensor, context);
  if (tensor.scales.size() == 1)
    info.quantization = Quantization{tensor.scale(), tensor.zeroPoint()};
  return info;
}

LogicalResult importEntry(const ModelFile &file, func::FuncOp entry, const TfliteOptions &options) {
  MLIRContext *context = entry.getContext();
  Block *body = entry.addEntryBlock();
  KnownValues known;
  Function function{OpBuilder::atBlockEnd(body), {}, known};
  llvm::scope_exit releaseBlobs(
      [&] { releaseUnusedConstants(entry->getParentOfType<ModuleOp>(), function.blobs); });
  ModelImport model{file, function, States(*body), options.keepsRounding, options.dropsBoundaries};
  GraphImporter main(model, 0);
  Signature signature;
  auto atBoundary = [&](int32_t index, StringRef role, function_ref<void(Builder &)> action) {
    Builder builder(function, Source{main.nameOf(index), role.str()}.toLocation(context));
    model.attempt(builder.loc(), [&] { action(builder); });
  };

  for (int32_t index : listOf(main.graph.inputs()))
    atBoundary(index, "input", [&](Builder &builder) {
      ModelTensor input = main.describe(index);
      input.value = body->addArgument(tensorType(input.type, input.shape, context), builder.loc());
      main.define(builder, index, input);
      signature.inputs.push_back(infoWithScale(main.nameOf(index), input, context));
    });
  SmallVector<int32_t> chosen = llvm::map_to_vector(
      options.outputs, [&](const std::string &name) { return findTensor(main, name); });
  SmallVector<int32_t> outputs = chosen.empty() ? listOf(main.graph.outputs()) : chosen;
  require(!outputs.empty(), "the model has no outputs");
  main.importOperators(chosen);
  SmallVector<Value> results;
  for (int32_t index : outputs)
    atBoundary(index, "output", [&](Builder &builder) {
      ModelTensor output = main.read(builder, index);
      results.push_back(builder.valueOf(output));
      signature.outputs.push_back(infoWithScale(main.nameOf(index), output, context));
    });
  if (model.hasFailed)
    return failure();

  Builder builder(function, entry.getLoc());
  model.states.finish(builder, signature, results);
  func::ReturnOp::create(function.builder, entry.getLoc(), results);
  entry->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (op->getNumResults() > 0 && op->use_empty())
      op->erase();
  });
  entry.setType(FunctionType::get(context, body->getArgumentTypes(), ValueRange(results)));
  signature.write(entry);
  return success();
}

} // namespace
} // namespace importer::tflite

bool isTflite(StringRef bytes) { return bytes.substr(4).starts_with("TFL3"); }

OwningOpRef<ModuleOp> importTflite(MLIRContext &context, StringRef bytes,
                                   const TfliteOptions &options) {
  context.loadDialect<nn::NNDialect, memref::MemRefDialect, scf::SCFDialect>();
  Location loc = Source{options.name.empty() ? "model" : options.name}.toLocation(&context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  OpBuilder builder = OpBuilder::atBlockEnd(module->getBody());
  auto entry = func::FuncOp::create(builder, loc, "main", builder.getFunctionType({}, {}));
  try {
    if (succeeded(
            importer::tflite::importEntry(importer::tflite::ModelFile(bytes), entry, options)))
      return module;
  } catch (const importer::Refusal &refusal) {
    emitError(loc) << refusal.reason;
  } catch (const std::bad_alloc &) {
    emitError(loc) << "there is not enough memory to read the model";
  }
  return nullptr;
}

} // namespace ferrule
