// From a file's bytes to the entry function and its signature.
#include "import/onnx/Import.h"

#include "import/build/GrowingStates.h"
#include "import/build/KnownValues.h"
#include "import/build/Limits.h"
#include "import/build/ModelModule.h"
#include "import/build/Rooms.h"
#include "import/onnx/ExpandedSize.h"
#include "import/onnx/FixedInputs.h"
#include "import/onnx/GraphCut.h"
#include "import/onnx/GraphImporter.h"
#include "import/onnx/SeedInput.h"
#include "import/onnx/SequenceInterface.h"
#include "import/onnx/TypeCodes.h"
#include "ir/Constants.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace ferrule {
namespace importer {
namespace {

onnx::ModelProto parseModel(StringRef bytes) {
  require(!bytes.empty(), "the file is empty, not an ONNX model");
  require(bytes.size() <= INT_MAX, "the file is above ONNX's limit of 2 GiB; save the model with "
                                   "external data");
  require(!bytes.starts_with("version https://git-lfs"),
          "the file is a Git LFS pointer, not an ONNX model; fetch it with 'git lfs pull'");
  onnx::ModelProto model;
  require(model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
          "the file is not an ONNX model, or is truncated");
  require(model.has_graph(), "the file is not an ONNX model, or is truncated: it holds no graph");
  require(!model.graph().output().empty(), "the model has no outputs");
  checkExpandedSize(model);
  return model;
}

/// Older models list their weights as inputs too.
SmallVector<const onnx::ValueInfoProto *> runtimeInputs(const onnx::GraphProto &graph) {
  llvm::StringSet<> weights;
  for (const onnx::TensorProto &initializer : graph.initializer())
    weights.insert(initializer.name());
  for (const onnx::SparseTensorProto &initializer : graph.sparse_initializer())
    weights.insert(initializer.values().name());
  SmallVector<const onnx::ValueInfoProto *> inputs;
  for (const onnx::ValueInfoProto &input : graph.input())
    if (!weights.contains(input.name()))
      inputs.push_back(&input);
  return inputs;
}

DType declaredType(const onnx::ValueInfoProto &value) {
  require(value.has_type(), "the model gives it no type");
  require(value.type().has_tensor_type(),
          "only tensors, and sequences and optionals of them, are supported");
  return dtypeFromOnnx(value.type().tensor_type().elem_type());
}

/// Shape arithmetic and quantisation parameters leave operations that nothing reads.
void eraseUnusedOperations(func::FuncOp entry) {
  entry->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (op->getNumResults() > 0 && op->use_empty())
      op->erase();
  });
}

/// A front end may say where an input is first read, or an output computed.
Source sourceOf(const onnx::ValueInfoProto &value, StringRef role) {
  Source source{value.name(), role.str()};
  for (const onnx::StringStringEntryProto &entry : value.metadata_props()) {
    if (entry.key() == "ferrule.file")
      source.file = entry.value();
    else if (entry.key() == "ferrule.line" && !llvm::to_integer(entry.value(), source.line, 10))
      source.line = 0;
  }
  return source;
}

/// What every attempt at the import starts from.
struct Reading {
  onnx::ModelProto &model;
  ArrayRef<StatePair> states;
  ArrayRef<const onnx::ValueInfoProto *> inputs;
  /// The inputs whose rows are the items of a sequence.
  const llvm::StringSet<> &stacks;
  Weights &weights;
  bool allowsRooms;
};

/// One attempt at the import.
class EntryImporter {
public:
  EntryImporter(const Reading &reading, const InputShapes &shapes, SizeConditions &conditions,
                ModuleOp module)
      : model(reading.model), module(module), states(reading.states), inputs(reading.inputs),
        stacks(reading.stacks), shapes(shapes), conditions(conditions),
        function{OpBuilder(module.getContext()), {}, known},
        graph(model, function, shapes, reading.weights) {
    function.conditions = &conditions;
  }

  /// Adds the entry function to the module if it succeeds.
  LogicalResult run() {
    OpBuilder &builder = function.builder;
    builder.setInsertionPointToEnd(module.getBody());
    entry = func::FuncOp::create(builder, module.getLoc(), "main", builder.getFunctionType({}, {}));
    builder.setInsertionPointToEnd(entry.addEntryBlock());
    llvm::scope_exit cleanUp([&] {
      if (!Signature::isPresent(entry))
        entry.erase();
      releaseUnusedConstants(module, function.blobs);
    });

    conditions.beginAttempt();
    addSymbols();
    for (const onnx::ValueInfoProto *input : inputs)
      addInput(*input);
    graph.importNodes();
    SmallVector<Value> results;
    for (const onnx::ValueInfoProto &output : model.graph().output())
      addOutput(output, results);
    if (graph.hasFailed()) {
      reportRefusals();
      return failure();
    }
    require(!results.empty(), "all of the model's outputs are empty sequences or optionals");
    pairStates(results);
    addDataSizes(results);
    conditions.retryIfStale();
    addConditions();

    func::ReturnOp::create(builder, entry.getLoc(), results);
    growInPlace(entry, signature, growing);
    eraseUnusedOperations(entry);
    eraseSettledDims();
    entry.setType(builder.getFunctionType(entry.front().getArgumentTypes(),
                                          entry.front().getTerminator()->getOperandTypes()));
    signature.write(entry);
    return success();
  }

private:
  void reportRefusals() {
    auto needs = llvm::map_to_vector(conditions.requirements(),
                                     [](const Requirement &need) { return need.text; });
    std::string origin = describeOrigin(llvm::to_vector(function.roomOrigins));
    graph.refusals().report(module.getLoc(), needs, origin);
  }

  void addSymbols() {
    for (auto [position, declared] : llvm::enumerate(conditions.declaredDims())) {
      std::optional<SymbolicDim> dim = conditions.finalDim(position);
      signature.dims.push_back(dim.value_or(declared));
      if (!dim)
        settled.insert(declared.name);
      Value argument = entry.front().addArgument(function.builder.getIndexType(), entry.getLoc());
      known.bindSymbol(argument, conditions.dimensions()[position]);
      function.symbols.push_back(argument);
    }
  }

  void addConditions() {
    for (const Requirement &requirement : conditions.requirements())
      signature.conditions.push_back(
          toCondition(requirement, "", signature.dims.size(), entry.getContext()));
    signature.conditions.append(function.lateConditions);
  }

  void eraseSettledDims() {
    for (unsigned position = signature.dims.size(); position-- > 0;) {
      const SymbolicDim &dim = signature.dims[position];
      if (dim.isRoom ? conditions.isTaken(position) : !settled.contains(dim.name))
        continue;
      entry.front().eraseArgument(position);
      signature.eraseDim(position, entry.getContext());
    }
  }

  TensorInfo describe(const std::string &name, const Tensor &tensor) {
    MLIRContext *context = entry.getContext();
    SmallVector<AffineExpr> sizes =
        llvm::map_to_vector(tensor.shape, [&](const Dim &size) { return size.toExpr(context); });
    return {name, nameOf(tensor.type).str(),
            AffineMap::get(0, function.symbols.size(), sizes, context)};
  }

  void addInput(const onnx::ValueInfoProto &input) {
    Location loc = sourceOf(input, "input").toLocation(entry.getContext());
    std::optional<Tensor> tensor;
    graph.attempt(loc, [&] {
      DType type = declaredType(input);
      Shape given = shapes.shapeOf(input);
      Shape shape = conditions.restate(given);
      tensor = {type, shape,
                entry.front().addArgument(tensorType(type, shape, entry.getContext()), loc)};
      for (Dim &size : given)
        size = size.substitute([&](unsigned i, const Dim &) { return conditions.asGiven(i); });
      signature.inputs.push_back(describe(input.name(), {type, given}));
      if (llvm::is_contained(llvm::map_range(states, std::mem_fn(&StatePair::input)), input.name()))
        function.states.insert(tensor->value);
      if (Builder builder(function, loc); stacks.contains(input.name()))
        tensor = sequenceOfRows(builder, *tensor);
    });
    graph.defineInput(input.name(), tensor);
  }

  void addOutput(const onnx::ValueInfoProto &output, SmallVector<Value> &results) {
    Builder builder(function, sourceOf(output, "output").toLocation(entry.getContext()));
    graph.attempt(builder.loc(), [&] {
      std::optional<Tensor> tensor = graph.output(builder, output.name());
      if (!tensor)
        return;
      for (const StatePair &state : states) {
        if (state.output != output.name())
          continue;
        require(tensor->isTensor() && !stacks.contains(state.input),
                "a state must be a tensor, not a sequence or an optional");
        limitGrowth(output, tensor->shape);
      }
      // A declared shape is often stale after a model was edited, so only the type is held to.
      if (output.type().tensor_type().elem_type() != onnx::TensorProto::UNDEFINED)
        require(declaredType(output) == tensor->type, "it is declared as {0}, but computed as {1}",
                declaredType(output), tensor->type);
      for (const auto &[name, part] : flattenOutput(output.name(), *tensor)) {
        results.push_back(builder.valueOf(part));
        signature.outputs.push_back(describe(name, part));
        outputShapes.push_back(part.shape);
      }
    });
  }

  /// The model's metadata may bound the length of a state's new value.
  void limitGrowth(const onnx::ValueInfoProto &output, const Shape &shape) {
    for (auto [declared, size] : llvm::zip(output.type().tensor_type().shape().dim(), shape))
      if (std::optional<int64_t> most = shapes.statedBoundOn(model, declared.dim_param()))
        require(mustBeAtMost(size, *most), "its dimension '{0}' is {1}, but may be at most {2}",
                declared.dim_param(), size, *most);
  }

  void pairStates(ArrayRef<Value> results) {
    size_t number = signature.outputs.size() - states.size();
    for (const StatePair &state : states) {
      auto *input = llvm::find_if(signature.inputs,
                                  [&](const TensorInfo &info) { return info.name == state.input; });
      TensorInfo &output = signature.outputs[number];
      size_t place = input - signature.inputs.begin();
      Shape shape = conditions.restate(shapes.shapeOf(*inputs[place]));
      if (allFixed(shape))
        require(output.dtype == input->dtype && outputShapes[number] == shape,
                "--state {0}={1}: '{0}' is {2} {3}, but '{1}' is {4} {5}", state.input,
                state.output, input->dtype, shape, output.dtype, outputShapes[number]);
      else
        growing.push_back(asGrowingState(signature, place, number, results[number],
                                         entry.front().getArgument(signature.dims.size() + place),
                                         outputShapes[number]));
      input->state = state.output;
      output.state = state.input;
      ++number;
    }
  }

  /// Keeps in the signature the data sizes that an output's shape needs, and returns their values.
  void addDataSizes(SmallVector<Value> &results) {
    MLIRContext *context = entry.getContext();
    size_t dims = signature.dims.size();
    SmallVector<AffineExpr> renumbered = llvm::map_to_vector(
        llvm::seq<unsigned>(dims), [&](unsigned i) { return getAffineSymbolExpr(i, context); });
    Shape reported;
    for (auto [i, size] : llvm::enumerate(function.dataSizes)) {
      renumbered.push_back(getAffineSymbolExpr(dims + reported.size(), context));
      if (llvm::none_of(signature.outputs, [&](const TensorInfo &output) {
            return output.shape.isFunctionOfSymbol(dims + i);
          }))
        continue;
      reported.push_back(size);
      signature.dataSizes.push_back(
          {size.str(), 0, size.bounds().max, size.capacity().toExpr(context)});
    }
    for (TensorInfo &output : signature.outputs)
      output.shape = output.shape.replaceDimsAndSymbols({}, renumbered, 0, dims + reported.size());
    if (reported.empty())
      return;
    Builder builder(function, Source{"sizes", "output"}.toLocation(context));
    Tensor sizes = builder.integerTensor({std::ssize(reported)}, reported);
    results.push_back(builder.valueOf(sizes));
    TensorInfo &info = signature.outputs.emplace_back(describe("sizes", sizes));
    info.shape = AffineMap::get(0, 0, info.shape.getResults(), context);
    info.holdsDataSizes = true;
  }

  onnx::ModelProto &model;
  ModuleOp module;
  func::FuncOp entry;
  ArrayRef<StatePair> states;
  ArrayRef<const onnx::ValueInfoProto *> inputs;
  const llvm::StringSet<> &stacks;
  const InputShapes &shapes;
  SizeConditions &conditions;
  /// The dimensions that turned out to be fixed, or to be others. Nothing uses their arguments.
  llvm::StringSet<> settled;
  KnownValues known;
  Function function;
  GraphImporter graph;
  SmallVector<Shape> outputShapes;
  SmallVector<GrowingState> growing;
  Signature signature;
};

/// Imports the graph until an attempt learns nothing new about the dimensions.
LogicalResult importEntry(const Reading &reading, const InputShapes &shapes, ModuleOp module) {
  SizeConditions conditions(shapes.dims(), reading.allowsRooms);
  for (int64_t attempt = 0; attempt < kMaxAttempts; ++attempt) {
    try {
      return EntryImporter(reading, shapes, conditions, module).run();
    } catch (const Retry &) {
      continue;
    }
  }
  refuse("the sizes at which the model is valid were not found in {0} attempts; give its inputs' "
         "shapes with --shape",
         kMaxAttempts);
}

/// A type that is not known counts as nothing here, and is refused where it is read.
int64_t externalBytesOf(const onnx::GraphProto &graph) {
  double bytes = 0;
  for (const onnx::TensorProto &tensor : graph.initializer()) {
    if (tensor.data_location() != onnx::TensorProto::EXTERNAL)
      continue;
    try {
      double bits = codeBits(dtypeFromOnnx(tensor.data_type()));
      for (int64_t size : tensor.dims())
        bits *= static_cast<double>(std::clamp<int64_t>(size, 0, kMaxElements));
      bytes += bits / CHAR_BIT;
    } catch (const Refusal &) {
      continue;
    }
  }
  return static_cast<int64_t>(std::fmin(bytes, kMaxUnboundedElements));
}

/// The states that the model's metadata names, but for inputs that `--state` does.
void addMarkedStates(const onnx::ModelProto &model, ImportOptions &options) {
  for (const onnx::StringStringEntryProto &entry : model.metadata_props()) {
    StringRef input = entry.key();
    auto isGiven = [&](StringRef pair) {
      return pair.consume_front(input) && pair.starts_with("=");
    };
    if (input.consume_front("ferrule.state.") && llvm::none_of(options.state, isGiven))
      options.state.push_back((input + "=" + entry.value()).str());
  }
}

LogicalResult importModel(onnx::ModelProto &model, ImportOptions options, ModuleOp module) {
  addMarkedStates(model, options);
  if (options.externalBytes)
    *options.externalBytes += externalBytesOf(model.graph());
  llvm::StringSet<> stacks = flattenInputs(*model.mutable_graph(), options);
  addSeedInput(*model.mutable_graph());
  fixInputs(*model.mutable_graph(), options);
  SmallVector<StatePair> states = cutGraph(*model.mutable_graph(), options);
  SmallVector<const onnx::ValueInfoProto *> inputs = runtimeInputs(model.graph());
  Weights weights{{options.folder, options.file}};
  llvm::scope_exit releaseWeights([&] { releaseUnusedConstants(module, weights.blobs); });
  // A run that finds too little room has to be repeated, which a changed state would not allow.
  Reading reading{model,  states,  inputs,
                  stacks, weights, options.allowsUnbounded && states.empty()};
  try {
    return importEntry(reading, {model, inputs, options, /*favoursLengths=*/true}, module);
  } catch (const RetryWithShorterLengths &) {
    return importEntry(reading, {model, inputs, options, /*favoursLengths=*/false}, module);
  }
}

} // namespace
} // namespace importer

OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, StringRef bytes,
                                 const ImportOptions &options) {
  return importer::buildModule(context, options.name, [&](ModuleOp module) {
    onnx::ModelProto model = importer::parseModel(bytes);
    return importer::importModel(model, options, module);
  });
}

} // namespace ferrule
