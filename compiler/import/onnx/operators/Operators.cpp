#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// These only move elements, or convert them for themselves.
constexpr StringLiteral kTakeEncodedTypes[] = {"BitCast",
                                               "Cast",
                                               "CastLike",
                                               "CenterCropPad",
                                               "Compress",
                                               "Concat",
                                               "ConcatFromSequence",
                                               "DepthToSpace",
                                               "Dropout",
                                               "Expand",
                                               "EyeLike",
                                               "Flatten",
                                               "Gather",
                                               "GatherElements",
                                               "GatherND",
                                               "Identity",
                                               "If",
                                               "Loop",
                                               "OneHot",
                                               "Optional",
                                               "OptionalGetElement",
                                               "OptionalHasElement",
                                               "Pad",
                                               "Reshape",
                                               "ReverseSequence",
                                               "Scan",
                                               "Scatter",
                                               "ScatterElements",
                                               "ScatterND",
                                               "SequenceAt",
                                               "SequenceConstruct",
                                               "SequenceErase",
                                               "SequenceInsert",
                                               "SequenceLength",
                                               "SequenceMap",
                                               "Shape",
                                               "Size",
                                               "Slice",
                                               "SpaceToDepth",
                                               "Split",
                                               "SplitToSequence",
                                               "Squeeze",
                                               "TensorScatter",
                                               "Tile",
                                               "Transpose",
                                               "Trilu",
                                               "Unsqueeze",
                                               "Where"};

/// The input whose type an output has, or null if the operator chooses the type.
std::optional<int64_t> typeGivingInput(StringRef name, const Node &node, int64_t output) {
  if (name.ends_with("DequantizeLinear") || (name == "LayerNormalization" && output > 0))
    return std::nullopt;
  if (name == "RMSNormalization" || name == "SimplifiedLayerNormalization")
    return 1;
  if (name.consume_front("com.microsoft.") &&
      (name == "EmbedLayerNormalization" || name == "GatherBlockQuantized" ||
       name == "MatMulIntegerToFloat" || name == "QAttention"))
    return 2;
  if (name.starts_with("Random") || name == "Bernoulli")
    return std::nullopt;
  if (name == "Attention" && output == 2)
    return 2;
  return name == "LinearAttention" && output > 0 && node.hasInput(3) ? 3 : 0;
}

/// An operator computes on f32 or bytes where the model has a narrower type, and rounds once.
Importer inArithmeticTypes(StringRef name, Importer importer) {
  return [name, importer = std::move(importer)](Node &node) {
    auto encoded = [&](int64_t output, const Tensor &result) {
      std::optional<int64_t> input = typeGivingInput(name, node, output);
      return input ? node.encodedLike(*input, result) : result;
    };
    node.decodeInputs();
    Tensor first = encoded(0, importer(node));
    for (int64_t i = 1; i < node.numOutputs(); ++i)
      if (const std::optional<Tensor> &result = node.output(i))
        node.setOutput(i, encoded(i, *result));
    return first;
  };
}

} // namespace

const OperatorTable &operatorTable() {
  static const OperatorTable table = [] {
    OperatorTable all;
    addAttentionOperators(all);
    addControlFlowOperators(all);
    addConvolutionOperators(all);
    addDetectionOperators(all);
    addEinsumOperator(all);
    addElementwiseOperators(all);
    addGridSampleOperators(all);
    addIndexingOperators(all);
    addLossOperators(all);
    addMatMulOperators(all);
    addMovementOperators(all);
    addNormalizationOperators(all);
    addPackingOperators(all);
    addPatchOperators(all);
    addPoolingOperators(all);
    addQuantizationOperators(all);
    addRecurrentOperators(all);
    addReductionOperators(all);
    addResizeOperators(all);
    addRetiredOperators(all);
    addRandomOperators(all);
    addRuntimeAttention(all);
    addRuntimeFusions(all);
    addRuntimeQuantization(all);
    addSequenceOperators(all);
    addLinearAttentionOperator(all);
    addScanOperators(all);
    addSelectionOperators(all);
    addShapeOperators(all);
    addSignalOperators(all);
    for (auto &[name, importer] : all)
      if (!llvm::is_contained(kTakeEncodedTypes, name))
        importer = inArithmeticTypes(name, std::move(importer));
    return all;
  }();
  return table;
}

const Importer *findOperator(StringRef domain, StringRef name) {
  auto found = operatorTable().find(domain.empty() ? name.str() : (domain + "." + name).str());
  return found == operatorTable().end() ? nullptr : &found->second;
}

StringRef reasonForRefusing(StringRef name) {
  auto isOneOf = [&](ArrayRef<StringRef> names) { return llvm::is_contained(names, name); };
  if (name.starts_with("String") || isOneOf({"RegexFullMatch", "TfIdfVectorizer"}))
    return "it works on text";
  return "";
}

} // namespace ferrule::importer
