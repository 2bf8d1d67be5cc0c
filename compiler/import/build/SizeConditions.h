// The sizes at which a model is valid.
//
// An operator states what it needs of its sizes with `mustEqual` and its kin. What does not follow
// from the dimensions' ranges is learnt:
//
//   floor(h / 32) >= 1                    narrows a range: h is 32 or more
//   total == past + n                     defines a dimension in terms of others
//   floor(h / 16) == 2 * floor(h / 32)    is kept, to be checked when a run starts
//
// The first two change the sizes of tensors that are built already, so the import starts again.
// What is learnt in a branch that the data chooses holds only there.
#pragma once

#include "analysis/Signature.h"
#include "import/build/DType.h"
#include "import/build/Dim.h"
#include "import/build/Refusal.h"

#include <set>

namespace ferrule::importer {

// Each says whether the relation can hold, and if so sees to it that no run goes on without it.
// A relation with a data size is checked when the run has found that size.

/// Also false if one stays fixed while the other does not, since their tensors' types differ then.
bool mustEqual(const Dim &a, const Dim &b);
bool mustEqual(llvm::ArrayRef<Dim> a, llvm::ArrayRef<Dim> b);
/// For a caller that gives its tensors to `Builder::conform`, or has none.
bool mustHaveValue(const Dim &a, const Dim &b);
bool mustBeAtMost(const Dim &a, const Dim &b);
/// The quotient, which must leave no remainder.
std::optional<Dim> mustDivide(const Dim &dividend, const Dim &divisor);

/// Thrown to start the import again, with what has been learnt.
struct Retry {};

/// `gap == 0`, or `gap >= 0`.
struct Relation {
  Dim gap;
  bool isEquality;
  /// What it means, where the formula does not show that.
  std::string text;
};

/// How a sequence whose length a run decides is held in tensors. See PackedSequences.h.
struct Packing {
  static constexpr int64_t kStacked = -1;
  /// The axis along which the items differ, or `kStacked`.
  int64_t axis;
  DType type;
  /// The items' shape, with 0 at `axis`. It has no data size.
  Shape item;
};

/// Relations that must all hold, and a sentence that says so.
struct Requirement {
  llvm::SmallVector<Relation, 2> relations;
  std::string text;
};

class SizeConditions {
public:
  using Ranges = llvm::SmallVector<Interval>;
  using Definitions = llvm::SmallVector<std::pair<unsigned, Dim>, 0>;

  /// What holds in the whole model, or in one side of a branch.
  struct Frame {
    /// Empty for the whole model. A place inside another starts with the other's name.
    std::string place;
    /// Before and after what its own nodes need.
    Ranges given, ranges;
    /// Its own, in the order in which they were found.
    Definitions definitions;
    /// Each dimension, in terms of those that are neither fixed nor defined.
    Shape values;
    llvm::SmallVector<Relation, 0> kept;
  };

  SizeConditions(llvm::ArrayRef<SymbolicDim> declared, bool allowsRooms)
      : allowsRooms(allowsRooms), declared(declared) {}

  void beginAttempt();
  /// Throws `Retry` if a range was narrowed during this attempt.
  void retryIfStale() const;
  /// Throws `Retry` if another attempt may avoid the refusal. `message` names its node too.
  void retryAfter(const Refusal &refusal, const std::string &message);
  /// For a size that may overflow: throws `Retry` if a dimension with no bound can have a lower
  /// limit. Those for which `isBatch` holds go first.
  void retryWithLowerLimits(llvm::function_ref<bool(unsigned)> isBatch);

  /// The inputs' dimensions, and then the rooms.
  [[nodiscard]] llvm::ArrayRef<SymbolicDim> declaredDims() const { return declared; }
  /// The value of each declared dimension where the next node goes.
  [[nodiscard]] llvm::ArrayRef<Dim> dimensions() const { return frames.back().values; }
  /// `size` in the simplest form that holds there.
  [[nodiscard]] Dim restate(const Dim &size) const;
  [[nodiscard]] Shape restate(const Shape &shape) const;
  [[nodiscard]] bool isInBranch() const { return frames.size() > 1; }

  bool impose(Relation relation);
  /// Is given each relation with a data size that does not always hold, to have the run check it.
  std::function<void(const Relation &)> checkData;

  // Branches.

  /// Until `leave`, nodes go into the side called `place`, where `given` holds.
  void enter(const std::string &place, const std::optional<Relation> &given);
  Frame leave() { return frames.pop_back_val(); }
  /// Learns what both sides of a branch need.
  void join(const Frame &a, const Frame &b);
  /// Why the side called `place` is valid for no sizes, if an earlier attempt found that.
  [[nodiscard]] std::optional<std::string> faultOf(const std::string &place) const;
  /// For a branch on sizes that cannot keep both sides. The next attempt takes the first side, and
  /// if that leads to a refusal, a later one takes the second.
  [[noreturn]] void chooseSide(const std::string &branch);
  [[nodiscard]] std::optional<bool> chosenSide(const std::string &branch) const;

  // What a body shows about the values that enter it, for the next attempt to start from.

  [[noreturn]] void note(llvm::ArrayRef<std::string> facts);
  [[nodiscard]] bool isNoted(const std::string &fact) const { return known.facts.contains(fact); }
  [[noreturn]] void notePacking(const std::string &sequence, const Packing &packing);
  [[nodiscard]] std::optional<Packing> packingOf(const std::string &sequence) const;

  // Rooms.

  const bool allowsRooms;
  /// A room, named after `node`, that nothing else in this attempt has. A new one throws `Retry`.
  Dim takeRoom(const std::string &node);
  [[nodiscard]] bool isTaken(unsigned room) const { return takenRooms.contains(room); }

  // Results.

  /// What a run must check on entering `side`, which was the last to be left.
  [[nodiscard]] llvm::SmallVector<Requirement, 0> requirementsOf(const Frame &side) const;
  /// What a run must check when it starts.
  [[nodiscard]] llvm::SmallVector<Requirement, 0> requirements() const;
  /// Null for a dimension that turned out to be fixed, or to be another.
  [[nodiscard]] std::optional<SymbolicDim> finalDim(unsigned position) const;
  /// The dimension as callers give it, even if it is defined in terms of others.
  [[nodiscard]] Dim asGiven(unsigned position) const;

private:
  struct Lessons {
    std::map<unsigned, Interval> ranges;
    Definitions definitions;
    std::optional<std::string> fault;
  };
  /// All that lasts from one attempt to the next.
  struct Knowledge {
    std::map<std::string, Lessons> places;
    std::map<std::string, bool> sides;
    std::set<std::string> facts;
    std::map<std::string, Packing> packings;
  };
  /// A side that was chosen, and what to go back to for the other.
  struct Choice {
    std::string place, branch;
    Knowledge before;
  };

  [[nodiscard]] Dim symbolIn(unsigned position, Interval range) const;
  [[nodiscard]] bool isFree(const Frame &frame, unsigned position) const;
  /// Brings the values of the last frame up to date with its ranges and definitions.
  void resolve();
  /// `ranges` without the values at either end at which `relation` fails. Null if none is left.
  [[nodiscard]] std::optional<Ranges> narrowed(Ranges ranges, const Relation &relation) const;
  /// Whether that changes anything.
  bool narrowTo(const Ranges &ranges);
  /// Throws `Retry` if `gap == 0` defines a dimension. False if its range rules that out.
  bool tryToDefine(const Dim &gap);
  /// A room is never part of a condition: its least value is raised until `relation` always holds.
  void retryWithMoreRoom(unsigned room, const Relation &relation);
  [[noreturn]] void define(unsigned position, const Dim &value);
  [[nodiscard]] llvm::SmallVector<Requirement, 0> describe(const Frame &frame,
                                                           llvm::ArrayRef<Dim> outside) const;

  llvm::SmallVector<SymbolicDim> declared;
  Knowledge known;
  std::vector<Choice> choices;
  llvm::SmallVector<Frame, 1> frames;
  std::set<unsigned> takenRooms;
  bool isStale = false;
};

/// Such as "n must be at most 512".
std::string sentenceFor(const Relation &relation);

/// As the signature keeps it. `branch` is empty for what is checked when a run starts.
SizeCondition toCondition(const Requirement &requirement, llvm::StringRef branch, unsigned symbols,
                          mlir::MLIRContext *context);

} // namespace ferrule::importer
