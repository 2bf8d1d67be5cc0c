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

void checkEarly(Builder &b, const Dim &size, function_ref<void(Builder &)> check) {
  OpBuilder &outer = b.owner().builder;
  OpBuilder::InsertionGuard guard(outer);
  std::optional<unsigned> last = size.lastDataSize();
  Operation *found = last ? b.owner().symbols[*last].getDefiningOp() : nullptr;
  if (found && found->getBlock() == outer.getInsertionBlock())
    outer.setInsertionPointAfter(found);
  else
    outer.setInsertionPointToStart(outer.getInsertionBlock());
  Builder early = b.at(b.loc());
  check(early);
}

} // namespace ferrule::importer
