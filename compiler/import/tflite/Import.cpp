// From a file's bytes to the entry function and its signature.
#include "import/tflite/Import.h"

#include "import/build/KnownValues.h"
#include "import/build/ModelModule.h"
#include "import/build/ShapeOption.h"
#include "import/tflite/operators/IntegerMath.h"
#include "ir/Constants.h"

#include "mlir/IR/Iterators.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace ferrule {
namespace importer::tflite {
namespace {

/// A tensor goes by its whole name, or by the part before a semicolon, as its layer does.
int32_t findTensor(const GraphImporter &main, StringRef name, StringRef option) {
  std::vector<std::string> names;
  for (size_t index = 0, count = listOf(main.graph.tensors()).size(); index < count; ++index)
    names.push_back(main.nameOf(static_cast<int64_t>(index)));
  if (auto whole = llvm::find(names, name); whole != names.end())
    return static_cast<int32_t>(whole - names.begin());
  for (const file::Operator *op : listOf(main.graph.operators()))
    for (int32_t index : listOf(op->outputs()))
      if (StringRef(main.nameOf(index)).split(';').first == name)
        return index;
  require(!names.empty(), "{0}: the model has no tensors", option);
  refuse("{0}: the model has no tensor '{1}'; the nearest name is '{2}'", option, name,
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

/// An empty name stands for the only input.
int32_t findInput(const GraphImporter &main, StringRef name, StringRef option) {
  SmallVector<int32_t> inputs = listOf(main.graph.inputs());
  auto names = llvm::map_to_vector(inputs, [&](int32_t index) { return main.nameOf(index); });
  auto *found = name.empty() && names.size() == 1 ? names.begin() : llvm::find(names, name);
  require(found != names.end(), "{0}: {1}; the model's inputs are: {2}", option,
          name.empty() ? "say which input it is for" : "there is no input '" + name.str() + "'",
          llvm::join(names, ", "));
  return inputs[found - names.begin()];
}

/// By the input's index.
std::map<int32_t, Shape> givenShapes(const GraphImporter &main, ArrayRef<std::string> options) {
  std::map<int32_t, Shape> shapes;
  for (StringRef option : options) {
    auto [name, sizes] = option.contains('=') ? option.rsplit('=') : std::pair(StringRef(), option);
    int32_t index = findInput(main, name, "--shape " + option.str());
    require(!shapes.contains(index), "--shape is given twice for input '{0}'", main.nameOf(index));
    Shape &shape = shapes[index];
    for (Interval range : parseRanges(sizes, option)) {
      require(range.min == range.max, "--shape {0}: a .tflite model takes sizes, not ranges",
              option);
      shape.push_back(range.min);
    }
    Shape declared = main.describe(index).shape;
    require(declared.empty() || declared.size() == shape.size(),
            "--shape {0}: '{1}' has {2} axes, as in {3}", option, main.nameOf(index),
            declared.size(), declared);
  }
  return shapes;
}

/// For each input that is a state, the tensor that is its next value.
std::map<int32_t, int32_t> givenStates(const GraphImporter &main, ArrayRef<std::string> options) {
  std::map<int32_t, int32_t> states;
  for (StringRef text : options) {
    std::string option = "--state " + text.str();
    require(text.contains('='), "{0}: write it as INPUT=OUTPUT", option);
    auto [input, next] = text.split('=');
    require(states.emplace(findInput(main, input, option), findTensor(main, next, option)).second,
            "--state is given twice for input '{0}'", input);
  }
  return states;
}

class EntryImporter {
public:
  EntryImporter(const ModelFile &file, func::FuncOp entry, const TfliteOptions &options)
      : entry(entry), body(*entry.addEntryBlock()), options(options),
        function{OpBuilder::atBlockEnd(&body), {}, known}, model{file,
                                                                 function,
                                                                 States(body),
                                                                 options.keepsRounding,
                                                                 options.dropsBoundaries,
                                                                 options.spendsMemory},
        main(model, 0), states(givenStates(main, options.state)) {}

  LogicalResult run() {
    llvm::scope_exit releaseBlobs(
        [&] { releaseUnusedConstants(entry->getParentOfType<ModuleOp>(), function.blobs); });
    addInputs();
    SmallVector<int32_t> outputs = chooseOutputs();
    SmallVector<int32_t> wanted = outputs;
    llvm::append_range(wanted, llvm::make_second_range(states));
    main.importOperators(options.outputs.empty() ? ArrayRef<int32_t>() : wanted);
    SmallVector<Value> results;
    for (int32_t index : outputs)
      atBoundary(index, "output", [&](Builder &builder) {
        ModelTensor output = main.read(builder, index).raised(builder);
        results.push_back(builder.valueOf(output));
        signature.outputs.push_back(infoWithScale(main.nameOf(index), output, entry.getContext()));
      });
    for (auto [input, next] : states)
      atBoundary(next, "output", [&](Builder &builder) { updateState(builder, input, next); });
    if (model.hasFailed)
      return failure();

    Builder builder(function, entry.getLoc());
    model.states.finish(builder, signature, results);
    func::ReturnOp::create(function.builder, entry.getLoc(), results);
    entry->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (op->getNumResults() > 0 && op->use_empty())
        op->erase();
    });
    entry.setType(
        FunctionType::get(entry.getContext(), body.getArgumentTypes(), ValueRange(results)));
    signature.write(entry);
    return success();
  }

private:
  void atBoundary(int32_t index, StringRef role, function_ref<void(Builder &)> action) {
    Builder builder(function,
                    Source{main.nameOf(index), role.str()}.toLocation(entry.getContext()));
    model.attempt(builder.loc(), [&] { action(builder); });
  }

  void addInputs() {
    std::map<int32_t, Shape> shapes = givenShapes(main, options.shapes);
    model.isResized = llvm::any_of(shapes, [&](const auto &given) {
      return given.second != main.describe(given.first).shape;
    });
    SmallVector<int32_t> inputs = listOf(main.graph.inputs());
    // The arguments of states come last.
    llvm::erase_if(inputs, [&](int32_t index) { return states.contains(index); });
    llvm::append_range(inputs, llvm::make_first_range(states));
    for (int32_t index : inputs)
      atBoundary(index, "input", [&](Builder &builder) {
        ModelTensor input = main.describe(index);
        std::string name = main.nameOf(index);
        if (shapes.contains(index))
          input.shape = shapes[index];
        if (states.contains(index)) {
          model.states.startAtZero(builder, name, input);
          return main.define(builder, index, model.states.read(builder, name, input));
        }
        input = input.asInFile();
        input.value = body.addArgument(tensorType(input.type, input.shape, entry.getContext()),
                                       builder.loc());
        main.define(builder, index, input);
        signature.inputs.push_back(infoWithScale(name, input, entry.getContext()));
      });
  }

  SmallVector<int32_t> chooseOutputs() {
    SmallVector<int32_t> outputs = llvm::map_to_vector(
        options.outputs, [&](StringRef name) { return findTensor(main, name, "--outputs"); });
    if (outputs.empty())
      outputs = llvm::filter_to_vector(listOf(main.graph.outputs()), [&](int32_t index) {
        return !llvm::is_contained(llvm::make_second_range(states), index);
      });
    require(!outputs.empty(), "the model has no outputs{0}", states.empty() ? "" : " but states");
    return outputs;
  }

  /// A converter gives the two sides their own scales, between which this is a QUANTIZE.
  void updateState(Builder &builder, int32_t input, int32_t next) {
    ModelTensor old = main.read(builder, input);
    ModelTensor value = main.read(builder, next);
    require(old.type == value.type && old.shape == value.shape,
            "--state: it is {0} {1}, but '{2}' is {3} {4}", value.typeInFile(), value.shape,
            main.nameOf(input), old.typeInFile(), old.shape);
    Tensor kept = value;
    if (old.scales != value.scales || old.zeroPoints != value.zeroPoints)
      kept = builder.map(value, [&](X e) {
        double by = double{value.scale()} / old.scale();
        return rescale(centred(e, value), by, rangeOf(old)).to(old.type);
      });
    model.states.write(builder, main.nameOf(input), kept);
  }

  func::FuncOp entry;
  Block &body;
  const TfliteOptions &options;
  KnownValues known;
  Function function;
  ModelImport model;
  GraphImporter main;
  std::map<int32_t, int32_t> states;
  Signature signature;
};

} // namespace
} // namespace importer::tflite

bool isTflite(StringRef bytes) { return bytes.substr(4).starts_with("TFL3"); }

OwningOpRef<ModuleOp> importTflite(MLIRContext &context, StringRef bytes,
                                   const TfliteOptions &options) {
  return importer::buildModule(context, options.name, [&](ModuleOp module) {
    OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
    auto entry =
        func::FuncOp::create(builder, module.getLoc(), "main", builder.getFunctionType({}, {}));
    importer::tflite::ModelFile file(bytes, /*lowersUnsigned=*/options.keepsRounding);
    return importer::tflite::EntryImporter(file, entry, options).run();
  });
}

} // namespace ferrule
