#include "import/tflite/operators/Operators.h"

namespace ferrule::importer::tflite {

const OperatorTable &operatorTable() {
  static const OperatorTable table = [] {
    OperatorTable all;
    for (auto add : {addActivations, addArithmetic, addControlFlow, addIndexing, addLayers, addLstm,
                     addMovement, addReductions, addSvdf})
      add(all);
    return all;
  }();
  return table;
}

} // namespace ferrule::importer::tflite
