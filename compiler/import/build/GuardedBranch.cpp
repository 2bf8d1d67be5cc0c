#include "import/build/GuardedBranch.h"

#include "analysis/Sources.h"
#include "import/build/KnownValues.h"
#include "import/build/LateChecks.h"
#include "import/build/PackedSequences.h"
#include "import/build/Rooms.h"

#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

class BranchBuilder {
public:
  BranchBuilder(Builder &b, const GuardedBranch &guarded)
      : b(b), guarded(guarded), function(b.owner()), conditions(*function.conditions) {
    if (std::optional<Shape> known = b.knownSizes(guarded.condition))
      if (!known->front().lastDataSize())
        truth = known->front();
  }

  Tensors run() {
    // The side that is never taken need not even be valid for these shapes.
    if (truth && truth->constant())
      return guarded.buildSide(truth->constant() != 0);
    for (bool side : {true, false})
      if (std::optional<std::string> fault = conditions.faultOf(placeOf(side)))
        return buildOnly(!side, *fault);
    if (std::optional<bool> side = conditions.chosenSide(guarded.place))
      return buildOnly(*side, "its results have other ranks");

    Tensors first;
    SizeConditions::Frame firstFrame, secondFrame;
    Tensors results = branch(
        b, b.load(guarded.condition, {}),
        [&](Builder &) { return first = build(true, firstFrame); },
        [&](Builder &) {
          Tensors second = build(false, secondFrame);
          auto haveOneRank = [](const Tensor &x, const Tensor &y) { return x.rank() == y.rank(); };
          bool areAlike = llvm::equal(kinds[0], kinds[1], areOfOneKind);
          if (truth && !(areAlike && llvm::equal(first, second, haveOneRank)))
            conditions.chooseSide(guarded.place);
          if (kinds[0].size() == kinds[1].size())
            matchKinds(b, guarded.place, kinds[0], kinds[1],
                       [&] { return originOf(b, guarded.condition); });
          require(areAlike, "one branch gives {0} outputs, and the other {1}", kinds[1].size(),
                  kinds[0].size());
          conditions.join(firstFrame, secondFrame);
          return second;
        });
    return regrouped(results, kinds[1]);
  }

private:
  [[nodiscard]] std::string placeOf(bool side) const {
    return guarded.place + (side ? "/then_branch" : "/else_branch");
  }

  [[nodiscard]] std::string nameOf(bool side) const {
    return llvm::formatv("the {0} branch of {1}", side ? "then" : "else",
                         sourcesOf(b.loc()).front().describe());
  }

  /// Builds `side` in place of the branch. `why` says what is wrong with the other.
  Tensors buildOnly(bool side, const std::string &why) {
    if (truth) {
      require(mustHaveValue(*truth, side), "{0} is not valid: {1}", nameOf(!side), why);
    } else {
      Scalar condition = b.load(guarded.condition, {});
      checkLate(b, side ? condition : ~condition, nameOf(!side),
                {{{-1, false}}, "no run is valid: " + why});
    }
    return guarded.buildSide(side);
  }

  Tensors build(bool side, SizeConditions::Frame &frame) {
    {
      conditions.enter(placeOf(side),
                       truth ? std::optional<Relation>({*truth - side, true}) : std::nullopt);
      llvm::scope_exit leave([&] { frame = conditions.leave(); });
      function.known.assuming(function.symbols, conditions.dimensions(), [&] {
        Tensors values = guarded.buildSide(side);
        Builder inside = b.at(b.loc());
        kinds[side] = packedAsNoted(inside, guarded.place, values);
      });
    }
    // Outside, the dimensions also take values at which the side is not valid.
    Tensors results = flattened(kinds[side]);
    for (Tensor &result : results)
      for (Dim &size : result.shape)
        if (size = conditions.restate(size); !size.lastDataSize())
          size = larger(size, 0);

    OpBuilder::InsertionGuard guard(function.builder);
    function.builder.setInsertionPointToStart(function.builder.getInsertionBlock());
    Builder start = b.at(b.loc());
    for (const Requirement &requirement : conditions.requirementsOf(frame))
      checkLate(start, areMet(start, requirement.relations), nameOf(side), requirement);
    return results;
  }

  Builder &b;
  const GuardedBranch &guarded;
  Function &function;
  SizeConditions &conditions;
  /// The condition as 0 or 1, if the dimensions decide it.
  std::optional<Dim> truth;
  /// What the else side and the then side give, before their sequences are taken apart.
  std::array<Tensors, 2> kinds;
};

} // namespace

Tensors buildGuarded(Builder &b, const GuardedBranch &guarded) {
  return BranchBuilder(b, guarded).run();
}

} // namespace ferrule::importer
