// The table of operators. Each family adds its own.
#pragma once

#include "import/integer/FixedPointMath.h"
#include "import/tflite/Node.h"

namespace ferrule::importer::tflite {

using OperatorTable = std::map<file::Code, Importer>;
using Exact = std::optional<Tensor>;

const OperatorTable &operatorTable();

/// For an operator that only moves or picks elements.
inline Importer onStored(std::function<Tensor(Node &)> import) {
  return {std::move(import), nullptr, /*takesStored=*/true};
}

/// For an operator that LiteRT computes on uint8 through floats.
inline Importer signedOnly(Importer importer) {
  importer.servesUnsigned = false;
  return importer;
}

void addActivations(OperatorTable &table);
void addArithmetic(OperatorTable &table);
void addControlFlow(OperatorTable &table);
void addIndexing(OperatorTable &table);
void addLayers(OperatorTable &table);
void addLstm(OperatorTable &table);
void addMovement(OperatorTable &table);
void addReductions(OperatorTable &table);
void addSvdf(OperatorTable &table);

} // namespace ferrule::importer::tflite
