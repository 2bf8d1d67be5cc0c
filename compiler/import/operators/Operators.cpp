#include "import/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {

const OperatorTable &operatorTable() {
  static const OperatorTable table = [] {
    OperatorTable all;
    addAttentionOperators(all);
    addConvolutionOperators(all);
    addEinsumOperator(all);
    addElementwiseOperators(all);
    addGridSampleOperators(all);
    addIndexingOperators(all);
    addLossOperators(all);
    addMatMulOperators(all);
    addMovementOperators(all);
    addNormalizationOperators(all);
    addPoolingOperators(all);
    addQuantizationOperators(all);
    addReductionOperators(all);
    addResizeOperators(all);
    addShapeOperators(all);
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
  if (isOneOf({"If", "Loop", "Scan"}))
    return "it is control flow";
  if (isOneOf({"LSTM", "GRU", "RNN"}))
    return "it is a recurrent layer";
  if (isOneOf({"NonZero", "NonMaxSuppression", "Unique", "Compress"}))
    return "the size of its output depends on the data";
  if (name.contains("Sequence") || name.starts_with("Optional"))
    return "it works on sequences or optionals, not tensors";
  if (name.starts_with("String") || isOneOf({"RegexFullMatch", "TfIdfVectorizer"}))
    return "it works on text";
  if (name.starts_with("Random") || isOneOf({"Bernoulli", "Multinomial"}))
    return "it draws random numbers";
  return "";
}

} // namespace ferrule::importer
