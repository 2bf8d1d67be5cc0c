// Learning. SizeRequirements.cpp states the result.
#include "import/build/SizeConditions.h"

#include "import/build/Limits.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

bool mayHold(const Relation &relation) {
  Interval range = relation.gap.bounds();
  return range.max >= 0 && (!relation.isEquality || range.min <= 0);
}

bool alwaysHolds(const Relation &relation) {
  return relation.isEquality ? relation.gap == 0 : alwaysAtMost(0, relation.gap);
}

bool imposeOnRuns(const Relation &relation) {
  SizeConditions *conditions = relation.gap.conditions();
  return conditions && conditions->impose(relation);
}

Interval overlap(Interval a, Interval b) {
  return {std::max(a.min, b.min), std::min(a.max, b.max)};
}

/// A count, up to `most`, that passes `test` while the next does not. 0 is taken to pass.
int64_t longestPassing(int64_t most, function_ref<bool(int64_t)> test) {
  if (!test(1))
    return 0;
  int64_t passing = 1;
  while (passing < most) {
    int64_t middle = most - (most - passing) / 2;
    if (test(middle))
      passing = middle;
    else
      most = middle - 1;
  }
  return passing;
}

} // namespace

bool mustHaveValue(const Dim &a, const Dim &b) { return a == b || imposeOnRuns({a - b, true}); }

bool mustEqual(const Dim &a, const Dim &b) {
  return a == b || (mustHaveValue(a, b) && !a.constant() && !b.constant());
}

bool mustEqual(ArrayRef<Dim> a, ArrayRef<Dim> b) {
  return llvm::equal(a, b, [](const Dim &x, const Dim &y) { return mustEqual(x, y); });
}

bool mustBeAtMost(const Dim &a, const Dim &b) {
  return alwaysAtMost(a, b) || imposeOnRuns({b - a, false});
}

std::optional<Dim> mustDivide(const Dim &dividend, const Dim &divisor) {
  if (std::optional<Dim> quotient = dividend.divideExactly(divisor))
    return quotient;
  int64_t factor = divisor.content();
  if (factor == 0 || divisor.bounds().max <= 0)
    return std::nullopt;
  std::optional<Dim> multiple = dividend.divideExactly(divisor.floorDiv(factor));
  if (!multiple || !mustHaveValue(*multiple, multiple->floorDiv(factor) * factor))
    return std::nullopt;
  return multiple->floorDiv(factor);
}

Dim SizeConditions::symbolIn(unsigned position, Interval range) const {
  if (range.min == range.max)
    return range.min;
  const SymbolicDim &dim = declared[position];
  // A symbol is how an operator reaches this object, to add to it.
  return Dim::symbol(position, dim.name, range, dim.isUnbounded,
                     const_cast<SizeConditions *>(this));
}

bool SizeConditions::isFree(const Frame &frame, unsigned position) const {
  return frame.values[position].symbols().contains(position);
}

void SizeConditions::resolve() {
  Frame &frame = frames.back();
  frame.values.clear();
  for (auto [position, range] : llvm::enumerate(frame.ranges))
    frame.values.push_back(symbolIn(position, range));
  for (const Frame &outer : frames) {
    for (const auto &[defined, formula] : outer.definitions) {
      Dim value = restate(formula);
      frame.values[defined] = value;
      for (Dim &other : frame.values)
        other = other.substitute([&](unsigned position, const Dim &symbol) {
          return position == defined ? value : symbol;
        });
    }
  }
}

Dim SizeConditions::restate(const Dim &size) const {
  return size.substitute([&](unsigned position, const Dim &) { return dimensions()[position]; });
}

Shape SizeConditions::restate(const Shape &shape) const {
  return llvm::map_to_vector<4>(shape, [&](const Dim &size) { return restate(size); });
}

void SizeConditions::beginAttempt() {
  isStale = false;
  frames.clear();
  takenRooms.clear();
  enter("", std::nullopt);
}

void SizeConditions::enter(const std::string &place, const std::optional<Relation> &given) {
  Frame frame{place};
  if (frames.empty())
    for (const SymbolicDim &dim : declared)
      frame.given.push_back({dim.min, dim.max});
  else
    frame.given = frames.back().ranges;
  Lessons &lessons = known.places[place];
  auto giveUp = [&] {
    lessons.fault = "it needs sizes that the rest of the model rules out";
    throw Retry();
  };
  if (given) {
    std::optional<Ranges> ranges = narrowed(frame.given, {restate(given->gap), given->isEquality});
    if (!ranges)
      giveUp();
    frame.given = *ranges;
  }
  frame.ranges = frame.given;
  for (auto [position, range] : lessons.ranges) {
    Interval &both = frame.ranges[position] = overlap(frame.ranges[position], range);
    if (both.min > both.max)
      giveUp();
  }
  frame.definitions = lessons.definitions;
  frames.push_back(std::move(frame));
  resolve();
}

void SizeConditions::retryIfStale() const {
  if (isStale)
    throw Retry();
}

void SizeConditions::retryAfter(const Refusal &refusal, const std::string &message) {
  retryIfStale();
  if (refusal.kind != Refusal::Kind::Invalid)
    return;
  const std::string &place = frames.back().place;
  auto latest = llvm::find_if(llvm::reverse(choices),
                              [&](const Choice &choice) { return choice.place == place; });
  if (latest != choices.rend()) {
    known = std::move(latest->before);
    known.sides[latest->branch] = false;
    choices.erase(std::prev(latest.base()), choices.end());
    throw Retry();
  }
  if (isInBranch()) {
    known.places[place].fault = message;
    throw Retry();
  }
}

std::optional<std::string> SizeConditions::faultOf(const std::string &place) const {
  auto found = known.places.find(place);
  return found == known.places.end() ? std::nullopt : found->second.fault;
}

void SizeConditions::chooseSide(const std::string &branch) {
  retryIfStale();
  choices.push_back({frames.back().place, branch, known});
  known.sides[branch] = true;
  throw Retry();
}

void SizeConditions::note(ArrayRef<std::string> facts) {
  retryIfStale();
  known.facts.insert(facts.begin(), facts.end());
  throw Retry();
}

void SizeConditions::notePacking(const std::string &sequence, const Packing &packing) {
  retryIfStale();
  known.packings.insert_or_assign(sequence, packing);
  throw Retry();
}

std::optional<Packing> SizeConditions::packingOf(const std::string &sequence) const {
  auto found = known.packings.find(sequence);
  if (found == known.packings.end())
    return std::nullopt;
  return Packing{found->second.axis, found->second.type, restate(found->second.item)};
}

Dim SizeConditions::takeRoom(const std::string &node) {
  for (int64_t number = 1;; ++number) {
    std::string name = node + "_room" + (number > 1 ? std::to_string(number) : "");
    auto *found = llvm::find_if(declared, [&](const SymbolicDim &dim) { return dim.name == name; });
    if (found == declared.end()) {
      if (std::ssize(takenRooms) >= kMaxRooms)
        refuseOutright("more than {0} sizes come from the data and have no bound", kMaxRooms);
      declared.push_back({name, 1, kLargestRoom, /*isUnbounded=*/true, /*isRoom=*/true});
      throw Retry();
    }
    unsigned position = found - declared.begin();
    if (found->isRoom && takenRooms.insert(position).second)
      return dimensions()[position];
  }
}

void SizeConditions::retryWithMoreRoom(unsigned room, const Relation &relation) {
  SymbolicDim &dim = declared[room];
  for (int64_t least = dim.min * 2; least <= dim.max / 4; least *= 2) {
    Dim gap = relation.gap.substitute([&](unsigned position, const Dim &symbol) {
      return position == room ? symbolIn(room, {least, dim.max}) : symbol;
    });
    if (alwaysHolds({gap, relation.isEquality})) {
      dim.min = least;
      throw Retry();
    }
  }
}

void SizeConditions::retryWithLowerLimits(function_ref<bool(unsigned)> isBatch) {
  constexpr int64_t kLeastBits = 10;
  constexpr int64_t kBitsLessInBatch = 6;
  const Frame &frame = frames.front();
  SmallVector<int64_t> bits;
  for (auto [position, dim, range] : llvm::enumerate(declared, frame.ranges)) {
    bool mayFall = dim.isUnbounded && isFree(frame, position) && range.min < range.max / 16;
    bits.push_back(mayFall ? llvm::Log2_64(range.max) + kBitsLessInBatch * isBatch(position) : 0);
  }
  int64_t most = bits.empty() ? 0 : *llvm::max_element(bits);
  if (most <= kLeastBits)
    return;
  for (auto [dim, range, own] : llvm::zip(declared, frame.ranges, bits))
    if (own == most)
      dim.max = range.max / 4;
  throw Retry();
}

std::optional<bool> SizeConditions::chosenSide(const std::string &branch) const {
  auto found = known.sides.find(branch);
  return found == known.sides.end() ? std::nullopt : std::optional(found->second);
}

std::optional<SizeConditions::Ranges> SizeConditions::narrowed(Ranges ranges,
                                                               const Relation &relation) const {
  std::map<unsigned, Interval> symbols = relation.gap.symbols();
  for (unsigned position : llvm::make_first_range(symbols)) {
    Interval &range = ranges[position];
    auto failsThroughout = [&](Interval part) {
      return !mayHold({relation.gap.substitute([&](unsigned other, const Dim &) {
                         return symbolIn(other, other == position ? part : ranges[other]);
                       }),
                       relation.isEquality});
    };
    auto count = [&] { return range.max - range.min + 1; };
    range.min += longestPassing(
        count(), [&](int64_t n) { return failsThroughout({range.min, range.min + n - 1}); });
    if (count() == 0)
      return std::nullopt;
    int64_t greatest = range.max - longestPassing(count(), [&](int64_t n) {
                         return failsThroughout({range.max - n + 1, range.max});
                       });
    if (greatest < range.min)
      return std::nullopt;
    // The end of a range with no bound is arbitrary, so a size near it is no limit of the model's.
    if (!declared[position].isUnbounded || greatest <= declared[position].max / 4)
      range.max = greatest;
  }
  return ranges;
}

bool SizeConditions::narrowTo(const Ranges &ranges) {
  Frame &frame = frames.back();
  bool changes = false;
  for (auto [position, old, range] : llvm::enumerate(frame.ranges, ranges)) {
    if (range.min <= old.min && range.max >= old.max)
      continue;
    known.places[frame.place].ranges[position] = old = overlap(old, range);
    changes = isStale = true;
  }
  if (changes)
    resolve();
  return changes;
}

void SizeConditions::define(unsigned position, const Dim &value) {
  const std::string &place = frames.back().place;
  // A definition further in could now form a cycle with this one. It is found again if needed.
  for (auto &[other, lessons] : known.places)
    if (other != place && StringRef(other).starts_with(place + "/"))
      lessons.definitions.clear();
  known.places[place].definitions.emplace_back(position, value);
  throw Retry();
}

bool SizeConditions::tryToDefine(const Dim &gap) {
  std::map<unsigned, Interval> symbols = gap.symbols();
  for (auto [position, range] : llvm::reverse(symbols)) {
    Dim symbol = dimensions()[position];
    for (const Dim &value : {symbol - gap, symbol + gap}) {
      if (value.constant() || value.symbols().contains(position) ||
          (value - value.positiveTerms()).constant() != 0)
        continue;
      unsigned other = value.symbols().begin()->first;
      bool isAlias = (value - dimensions()[other]).constant() == 0;
      // Of two equal dimensions, one with a bound is the one to keep.
      if (isAlias && value.isUnbounded() && !symbol.isUnbounded())
        continue;
      if (symbol.isUnbounded() && range.max == declared[position].max)
        range.max = std::max(value.bounds().max, range.min);
      Ranges ranges = frames.back().ranges;
      if (isAlias) {
        ranges[other] = overlap(ranges[other], range);
        narrowTo(ranges);
      } else if (!impose({value - range.min, false}) || !impose({range.max - value, false})) {
        return false;
      }
      define(position, value);
    }
  }
  return true;
}

bool SizeConditions::impose(Relation relation) {
  // Equal sizes share their tensors' types, and the choice to broadcast rests on their ranges. An
  // inequality decides neither, so one attempt can go on to narrow many ranges.
  if (relation.isEquality)
    retryIfStale();
  relation.gap = restate(relation.gap).withoutCommonFactors();
  if (alwaysHolds(relation))
    return true;
  if (relation.gap.lastDataSize()) {
    if (!checkData || !mayHold(relation))
      return false;
    checkData(relation);
    return true;
  }
  for (auto [position, range] : relation.gap.symbols()) {
    if (declared[position].isRoom) {
      retryWithMoreRoom(position, relation);
      return false;
    }
  }
  if (!mayHold(relation) || (relation.isEquality && !tryToDefine(relation.gap)))
    return false;
  std::optional<Ranges> ranges = narrowed(frames.back().ranges, relation);
  if (!ranges)
    return false;
  if (narrowTo(*ranges)) {
    if (relation.isEquality)
      throw Retry();
    return true;
  }
  auto isSame = [&](const Relation &other) {
    return other.isEquality == relation.isEquality &&
           ((other.gap - relation.gap).constant() == 0 ||
            (relation.isEquality && (other.gap + relation.gap).constant() == 0));
  };
  if (llvm::none_of(frames, [&](const Frame &frame) { return llvm::any_of(frame.kept, isSame); }))
    frames.back().kept.push_back(relation);
  return true;
}

void SizeConditions::join(const Frame &a, const Frame &b) {
  Ranges either;
  for (auto [x, y] : llvm::zip(a.ranges, b.ranges))
    either.push_back({std::min(x.min, y.min), std::max(x.max, y.max)});
  narrowTo(either);
  for (const auto &[position, value] : a.definitions)
    for (const auto &[otherPosition, otherValue] : b.definitions)
      if (position == otherPosition && (value - otherValue).constant() == 0)
        require(mustHaveValue(dimensions()[position], restate(value)),
                "both branches need {0} to be {1}", declared[position].name, value);
}

} // namespace ferrule::importer
