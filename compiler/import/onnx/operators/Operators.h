// The table of operators. Each file of this folder adds one family to it.
#pragma once

#include "import/onnx/Node.h"

namespace ferrule::importer {

/// Returns a node's first output, and gives any others to `Node::setOutput`.
using Importer = std::function<Tensor(Node &)>;

/// By name; outside the standard domain, by `domain.name`.
using OperatorTable = std::map<std::string, Importer>;

void addAttentionOperators(OperatorTable &table);
void addControlFlowOperators(OperatorTable &table);
void addConvolutionOperators(OperatorTable &table);
void addDetectionOperators(OperatorTable &table);
void addEinsumOperator(OperatorTable &table);
void addElementwiseOperators(OperatorTable &table);
void addGridSampleOperators(OperatorTable &table);
void addIndexingOperators(OperatorTable &table);
void addLossOperators(OperatorTable &table);
void addMatMulOperators(OperatorTable &table);
void addMovementOperators(OperatorTable &table);
void addNormalizationOperators(OperatorTable &table);
void addPackingOperators(OperatorTable &table);
void addPatchOperators(OperatorTable &table);
void addPoolingOperators(OperatorTable &table);
void addQuantizationOperators(OperatorTable &table);
void addRecurrentOperators(OperatorTable &table);
void addReductionOperators(OperatorTable &table);
void addResizeOperators(OperatorTable &table);
void addRetiredOperators(OperatorTable &table);
void addRandomOperators(OperatorTable &table);
void addRuntimeAttention(OperatorTable &table);
void addRuntimeFusions(OperatorTable &table);
void addRuntimeQuantization(OperatorTable &table);
void addSequenceOperators(OperatorTable &table);
void addLinearAttentionOperator(OperatorTable &table);
void addScanOperators(OperatorTable &table);
void addSelectionOperators(OperatorTable &table);
void addShapeOperators(OperatorTable &table);
void addSignalOperators(OperatorTable &table);

const OperatorTable &operatorTable();

/// Null if the operator is not supported.
const Importer *findOperator(llvm::StringRef domain, llvm::StringRef name);

/// Why a standard operator is not supported, or empty if there is no more to say.
llvm::StringRef reasonForRefusing(llvm::StringRef name);

} // namespace ferrule::importer
