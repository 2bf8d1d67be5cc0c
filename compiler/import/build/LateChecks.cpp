#include "import/build/LateChecks.h"

#include "analysis/Sources.h"
#include "ir/Loop.h"

using namespace mlir;

namespace ferrule::importer {

Scalar areMet(Builder &b, ArrayRef<Relation> relations) {
  Scalar gap = b.scalar(DType::Index, relations.front().gap);
  Scalar holds = relations.front().isEquality ? equal(gap, 0) : gap >= 0;
  return relations.size() == 1 ? holds : holds & areMet(b, relations.drop_front());
}

void checkLate(Builder &b, const Scalar &holds, StringRef place, const Requirement &stated) {
  Function &function = b.owner();
  function.lateConditions.push_back(
      toCondition(stated, place, function.conditions->dimensions().size(), b.context()));
  Value condition = holds.condition();
  loop::AssertOp::create(b.ir(), b.loc(), condition, kShapeError,
                         ("in " + place + ", " + stated.text).str(), Value());
}

void checkOnData(Builder &b, const Scalar &holds, const std::string &text) {
  checkLate(b, holds, sourcesOf(b.loc()).front().describe(), {{{-1, false}}, text});
}

} // namespace ferrule::importer
