// What was learnt about the dimensions, as relations to check and sentences to read.
#include "import/build/SizeConditions.h"

#include <numeric>

using namespace mlir;

namespace ferrule::importer {
namespace {

using Requirements = SmallVector<Requirement, 0>;

/// Beyond these, a list of remainders says less than the formulas do.
constexpr size_t kMostRunsOfRemainders = 4;
constexpr int64_t kLongestCycle = 1 << 14;

Requirement describeRange(const Dim &size, StringRef name, Interval given, Interval range) {
  Requirement result;
  if (range.min > given.min)
    result.relations.push_back({size - range.min, false});
  if (range.max < given.max)
    result.relations.push_back({range.max - size, false});
  if (range.min == range.max)
    result.text = llvm::formatv("{0} must be {1}", name, range.min);
  else if (result.relations.size() == 2)
    result.text = llvm::formatv("{0} must be from {1} to {2}", name, range.min, range.max);
  else if (range.min > given.min)
    result.text = llvm::formatv("{0} must be at least {1}", name, range.min);
  else
    result.text = llvm::formatv("{0} must be at most {1}", name, range.max);
  return result;
}

/// The dimension on whose remainder alone `relation` depends, if there is one.
std::optional<unsigned> cyclicDimension(const Relation &relation) {
  std::map<unsigned, Interval> symbols = relation.gap.symbols();
  std::optional<int64_t> period = relation.gap.period();
  if (symbols.size() != 1 || !period)
    return std::nullopt;
  unsigned position = symbols.begin()->first;
  if (relation.gap.valueAt({{position, 0}}) != relation.gap.valueAt({{position, *period}}))
    return std::nullopt;
  return position;
}

/// One sentence for all the relations on one dimension's remainder, if a short one says the same.
std::optional<std::string> describeRemainders(ArrayRef<Relation> relations, unsigned position,
                                              StringRef name) {
  int64_t cycle = 1;
  for (const Relation &relation : relations) {
    cycle = std::lcm(cycle, *relation.gap.period());
    if (cycle > kLongestCycle)
      return std::nullopt;
  }
  std::vector<bool> isValid;
  isValid.reserve(cycle);
  for (int64_t size = 0; size < cycle; ++size)
    isValid.push_back(llvm::all_of(relations, [&](const Relation &relation) {
      int64_t gap = relation.gap.valueAt({{position, size}});
      return relation.isEquality ? gap == 0 : gap >= 0;
    }));
  int64_t step = 1;
  while (cycle % step != 0 || !std::equal(isValid.begin() + step, isValid.end(), isValid.begin()))
    ++step;
  SmallVector<Interval> runs;
  for (int64_t rest = 0; rest < step; ++rest) {
    if (isValid[rest] && rest > 0 && isValid[rest - 1])
      runs.back().max = rest;
    else if (isValid[rest])
      runs.push_back({rest, rest});
  }
  require(!runs.empty(), "no size of dimension '{0}' suits all of the model", name);
  std::string multiple = llvm::formatv("{0} must be a multiple of {1}", name, step);
  if (runs.size() == 1 && runs[0].max == 0)
    return multiple;
  if (runs.size() == 1 && runs[0].min == 0)
    return llvm::formatv("{0}, or up to {1} more", multiple, runs[0].max).str();
  if (runs.size() == 2 && runs[0].min == 0 && runs[1].max == step - 1)
    return llvm::formatv("{0}, or up to {1} less{2}", multiple, step - runs[1].min,
                         runs[0].max > 0 ? " or " + std::to_string(runs[0].max) + " more" : "")
        .str();
  if (runs.size() > kMostRunsOfRemainders)
    return std::nullopt;
  auto spell = [](Interval run) {
    return std::to_string(run.min) + (run.min == run.max ? "" : " to " + std::to_string(run.max));
  };
  return llvm::formatv("{0} divided by {1} must leave {2}", name, step,
                       llvm::join(llvm::map_range(runs, spell), " or "))
      .str();
}

} // namespace

std::string sentenceFor(const Relation &relation) {
  if (!relation.text.empty())
    return relation.text;
  Dim more = relation.gap.positiveTerms();
  Dim less = more - relation.gap;
  if (!relation.isEquality)
    return less.constant() ? llvm::formatv("{0} must be at least {1}", more, less).str()
                           : llvm::formatv("{0} must be at most {1}", less, more).str();
  for (auto [whole, part] : {std::pair(more, less), {less, more}})
    if (int64_t k = part.content(); k > 1 && (whole.floorDiv(k) * k - part).constant() == 0)
      return llvm::formatv("{0} must be a multiple of {1}", whole, k);
  if (more.constant())
    std::swap(more, less);
  return llvm::formatv("{0} must equal {1}", more, less);
}

/// `outside` has each dimension as it is known before the frame's own conditions are checked.
Requirements SizeConditions::describe(const Frame &frame, ArrayRef<Dim> outside) const {
  auto widened = [&](const Dim &size) {
    return size.substitute([&](unsigned position, const Dim &) { return outside[position]; });
  };
  Requirements all;
  for (auto [position, given, range] : llvm::enumerate(frame.given, frame.ranges))
    if ((range.min > given.min || range.max < given.max) &&
        outside[position].symbols().contains(position))
      all.push_back(describeRange(outside[position], declared[position].name, given, range));
  for (const auto &[position, formula] : frame.definitions) {
    Dim value = widened(frame.values[position]);
    if (outside[position] != value)
      all.push_back({{{outside[position] - value, true}},
                     llvm::formatv("{0} must equal {1}", declared[position].name, value)});
  }

  std::map<unsigned, SmallVector<Relation, 2>> cycles;
  SmallVector<Relation> others;
  for (const Relation &kept : frame.kept) {
    Relation relation{widened(kept.gap), kept.isEquality, kept.text};
    if (std::optional<unsigned> position = cyclicDimension(relation))
      cycles[*position].push_back(relation);
    else
      others.push_back(relation);
  }
  for (const auto &[position, relations] : cycles) {
    if (auto text = describeRemainders(relations, position, declared[position].name))
      all.push_back({relations, *text});
    else
      others.append(relations);
  }
  for (const Relation &relation : others)
    all.push_back({{relation}, sentenceFor(relation)});
  return all;
}

Requirements SizeConditions::requirementsOf(const Frame &side) const {
  return describe(side, dimensions());
}

Requirements SizeConditions::requirements() const {
  Shape outside;
  for (auto [position, dim] : llvm::enumerate(declared))
    outside.push_back(symbolIn(position, {dim.min, dim.max}));
  // A dimension that leaves the signature has no condition: the inputs' shapes say the same.
  for (unsigned position = 0; position < declared.size(); ++position)
    if (!finalDim(position))
      outside[position] = dimensions()[position].substitute(
          [&](unsigned other, const Dim &) { return outside[other]; });
  return describe(frames.front(), outside);
}

std::optional<SymbolicDim> SizeConditions::finalDim(unsigned position) const {
  const Frame &frame = frames.front();
  const Dim &value = frame.values[position];
  Interval range = frame.ranges[position];
  if (isFree(frame, position))
    return SymbolicDim{declared[position].name, range.min, range.max, value.isUnbounded(),
                       declared[position].isRoom};
  if (value.constant() || (value - frame.values[value.symbols().begin()->first]).constant() == 0)
    return std::nullopt;
  Interval reached = value.bounds();
  bool isOpen = declared[position].isUnbounded && range.max == declared[position].max;
  return SymbolicDim{declared[position].name, std::max(range.min, reached.min),
                     isOpen ? reached.max : std::min(range.max, reached.max),
                     declared[position].isUnbounded && value.isUnbounded()};
}

Dim SizeConditions::asGiven(unsigned position) const {
  std::optional<SymbolicDim> dim = finalDim(position);
  return dim ? Dim::symbol(position, dim->name, {dim->min, dim->max}, dim->isUnbounded)
             : frames.front().values[position];
}

SizeCondition toCondition(const Requirement &requirement, StringRef branch, unsigned symbols,
                          MLIRContext *context) {
  SmallVector<AffineExpr> gaps;
  SmallVector<bool> areEqualities;
  for (const Relation &relation : requirement.relations) {
    gaps.push_back(relation.gap.toExpr(context));
    areEqualities.push_back(relation.isEquality);
  }
  return {IntegerSet::get(0, symbols, gaps, areEqualities), requirement.text, branch.str()};
}

} // namespace ferrule::importer
