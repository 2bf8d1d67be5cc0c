// Three kinds of evidence, in this order: the location that a new operation inherited; the operand
// through which a surviving user now reads it; and the inputs that it took over from operations
// that vanished. Patterns often keep the location of their root alone, which is why the last is
// needed.
#include "Correspondence.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace provenance {
namespace {

/// These bound the search behind one replaced operation, which keeps a step linear.
constexpr int kDeepestChain = 64;
constexpr uint8_t kMostVisits = 16;

using Leaves = llvm::SmallSetVector<Location, 4>;

void collectLeaves(Location loc, Leaves &leaves) {
  if (auto fused = dyn_cast<FusedLoc>(loc)) {
    for (Location part : fused.getLocations())
      collectLeaves(part, leaves);
  } else if (auto call = dyn_cast<CallSiteLoc>(loc)) {
    collectLeaves(call.getCallee(), leaves);
    collectLeaves(call.getCaller(), leaves);
  } else if (!isa<UnknownLoc>(loc)) {
    leaves.insert(loc);
  }
}

Leaves leavesOf(Location loc) {
  Leaves leaves;
  collectLeaves(loc, leaves);
  return leaves;
}

bool covers(Location whole, Location part) {
  if (whole == part)
    return true;
  Leaves all = leavesOf(whole);
  return llvm::all_of(leavesOf(part), [&](Location leaf) { return all.contains(leaf); });
}

bool isEquivalent(const OpState &a, const OpState &b) {
  return a.ref.name == b.ref.name && a.attributes == b.attributes && a.types == b.types;
}

class Matcher {
public:
  Matcher(Correspondence &match, const Tags &tags)
      : match(match), before(match.before), after(match.after), tags(tags) {}

  void run() {
    if (tags.empty()) {
      pairByContent();
    } else {
      findSurvivors();
      findSurvivingBlocks();
    }
    followTags();
    followLocations();
    followUses();
    followInputs();
  }

private:
  [[nodiscard]] bool vanished(int old) const { return old != kNone && match.newOp[old] == kNone; }
  [[nodiscard]] bool isNew(int op) const { return match.oldOp[op] == kNone; }
  [[nodiscard]] ArrayRef<int> tagsOf(int op) const {
    return tags.empty() ? ArrayRef<int>() : tags[op];
  }

  void link(int old, int op) {
    ArrayRef<int> sources = match.sources[op];
    ArrayRef<int> targets = match.targets[old];
    if (sources.size() < targets.size() ? llvm::is_contained(sources, old)
                                        : llvm::is_contained(targets, op))
      return;
    match.sources[op].push_back(old);
    match.targets[old].push_back(op);
  }

  /// An address alone proves nothing: a new operation often gets that of one just erased.
  [[nodiscard]] bool isSame(int old, int op) const {
    const OpState &was = before.ops[old];
    const OpState &is = after.ops[op];
    if (was.ref.name != is.ref.name)
      return false;
    if (!tagsOf(op).empty())
      return llvm::is_contained(tagsOf(op), old);
    // Its location was rewritten, as it is when a constant is hoisted.
    return isEquivalent(was, is) ||
           (!isa<UnknownLoc>(was.ref.loc) && covers(is.ref.loc, was.ref.loc));
  }

  void findSurvivors() {
    for (int op = 0; op < after.size(); ++op) {
      // Most still have their own tag, which spares the search.
      Operation *address = after.ops[op].ref.address;
      bool hasOwnTag = !tags[op].empty() && before.ops[tags[op].front()].ref.address == address;
      int old = hasOwnTag ? tags[op].front() : before.find(address);
      if (old != kNone && (op == 0 || isSame(old, op)))
        pairOps(old, op);
    }
  }

  /// A block at an old address is the old block if it has the same owner or one same operation.
  void findSurvivingBlocks() {
    auto pair = [&](int old, int block) {
      if (before.blocks[old].address != after.blocks[block].address)
        return;
      match.oldBlock[block] = old;
      match.newBlock[old] = block;
    };
    for (auto [block, state] : llvm::enumerate(after.blocks))
      if (int old = before.find(state.address);
          old != kNone && before.blocks[old].owner == match.oldOp[state.owner])
        pair(old, block);
    for (int op = 1; op < after.size(); ++op)
      if (!isNew(op))
        pair(before.ops[match.oldOp[op]].block, after.ops[op].block);
  }

  /// Pairs off, in order, the operations left over on each side that have the same key.
  template <typename Key> void pairBy(Key keyOf) {
    DenseMap<decltype(keyOf(before.ops[0])), int> first;
    std::vector<int> next(before.size());
    for (int old = before.size() - 1; old > 0; --old)
      if (vanished(old))
        next[old] =
            std::exchange(first.try_emplace(keyOf(before.ops[old]), kNone).first->second, old);
    for (int op = 1; op < after.size() && !first.empty(); ++op) {
      auto found = isNew(op) ? first.find(keyOf(after.ops[op])) : first.end();
      if (found != first.end() && found->second != kNone)
        pairOps(std::exchange(found->second, next[found->second]), op);
    }
  }

  void pairOps(int old, int op) {
    match.oldOp[op] = old;
    match.newOp[old] = op;
  }

  /// Without tags, an address could be a survivor's on one run and not on the next.
  void pairByContent() {
    pairOps(0, 0);
    for (int op = 1; op < std::min(before.size(), after.size()) &&
                     isEquivalent(before.ops[op], after.ops[op]) &&
                     before.ops[op].ref.loc == after.ops[op].ref.loc;
         ++op)
      pairOps(op, op);
    pairBy(
        [](const OpState &s) { return std::tuple(s.ref.name, s.ref.loc, s.attributes, s.types); });
    pairBy([](const OpState &s) { return std::pair(s.ref.name, s.ref.loc); });

    DenseMap<std::tuple<int, unsigned, unsigned>, int> oldBlocks;
    for (auto [old, was] : llvm::enumerate(before.blocks))
      oldBlocks[{was.owner, was.region, was.position}] = old;
    for (auto [block, is] : llvm::enumerate(after.blocks)) {
      int old = oldBlocks.lookup_or({match.oldOp[is.owner], is.region, is.position}, kNone);
      match.oldBlock[block] = old;
      if (old != kNone)
        match.newBlock[old] = block;
    }
  }

  void followTags() {
    for (int op = 0; op < after.size(); ++op) {
      for (int old : tagsOf(op)) {
        // Inlining names the call in the location of all that it moves; they are not fused with it.
        if (vanished(old) && (isNew(op) || !isa<CallSiteLoc>(after.ops[op].ref.loc)))
          link(old, op);
        else if (old != match.oldOp[op])
          match.copies.emplace_back(op, old);
      }
    }
  }

  /// The vanished operations that had one location.
  struct Candidates {
    int largest = kNone;
    /// In reverse order, so that like-named operations pair off from the front.
    llvm::SmallDenseMap<OperationName, SmallVector<int, 1>, 2> byName;
  };

  [[nodiscard]] std::pair<int, unsigned> weightOf(int old) const {
    return {before.ops[old].end - old, before.ops[old].operandCount};
  }

  [[nodiscard]] bool needsLocation(int op) const {
    return tagsOf(op).empty() &&
           (isNew(op) || before.ops[match.oldOp[op]].ref.loc != after.ops[op].ref.loc);
  }

  /// For operations without a tag: those of a read-only step, and of passes that rebuild locations.
  void followLocations() {
    if (llvm::none_of(llvm::seq(after.size()), [&](int op) { return needsLocation(op); }))
      return;
    DenseMap<Location, Candidates> byLocation;
    for (int old = before.size() - 1; old >= 0; --old) {
      const OpRef &ref = before.ops[old].ref;
      if (!vanished(old) || isa<UnknownLoc>(ref.loc))
        continue;
      Candidates &candidates = byLocation[ref.loc];
      candidates.byName[ref.name].push_back(old);
      if (candidates.largest == kNone || weightOf(old) > weightOf(candidates.largest))
        candidates.largest = old;
    }
    if (byLocation.empty())
      return;
    DenseMap<Location, SmallVector<Location, 1>> startingWith;
    for (int old = 0; old < before.size(); ++old)
      if (auto found = byLocation.find(before.ops[old].ref.loc);
          found != byLocation.end() && found->second.largest == old)
        for (Location leaf : leavesOf(found->first).getArrayRef().take_front().vec())
          startingWith[leaf].push_back(found->first);

    DenseMap<Location, SmallVector<Location, 1>> partsOf;
    for (int op = 0; op < after.size(); ++op) {
      Location loc = after.ops[op].ref.loc;
      if (!needsLocation(op))
        continue;
      if (auto exact = byLocation.find(loc); exact != byLocation.end() && isNew(op)) {
        linkToOne(exact->second, op);
        continue;
      }
      auto [parts, isFirst] = partsOf.try_emplace(loc);
      if (isFirst)
        for (Location leaf : leavesOf(loc))
          llvm::copy_if(startingWith.lookup(leaf), std::back_inserter(parts->second),
                        [&](Location part) { return covers(loc, part); });
      for (Location part : parts->second)
        if (isNew(op) || !covers(before.ops[match.oldOp[op]].ref.loc, part))
          linkToOne(byLocation[part], op);
    }
  }

  void linkToOne(Candidates &candidates, int op) {
    auto named = candidates.byName.find(after.ops[op].ref.name);
    if (named != candidates.byName.end() && !named->second.empty())
      link(named->second.pop_back_val(), op);
    else if (match.sources[op].empty() || match.targets[candidates.largest].empty())
      link(candidates.largest, op);
  }

  /// The operation that `op` was, or the only one that it replaces operand for operand.
  [[nodiscard]] int counterpartOf(int op) const {
    int old = match.oldOp[op];
    if (old == kNone && match.sources[op].size() == 1 &&
        before.ops[match.sources[op].front()].ref.name == after.ops[op].ref.name)
      old = match.sources[op].front();
    return old != kNone && before.ops[old].operandCount == after.ops[op].operandCount ? old : kNone;
  }

  void followUses() {
    for (int user = after.size() - 1; user >= 0; --user) {
      int oldUser = counterpartOf(user);
      if (oldUser == kNone)
        continue;
      for (auto [was, is] : llvm::zip(before.operandsOf(oldUser), after.operandsOf(user))) {
        if (!vanished(was.op) || is.op == kNone)
          continue;
        // A survivor stands for its duplicate, but not for an identity that was folded away.
        bool replaces = isNew(is.op) ? !isNew(user) : isDuplicate(was.op, is.op);
        if (replaces && (match.targets[was.op].empty() || match.sources[is.op].empty()))
          link(was.op, is.op);
      }
    }
    // The users of a duplicate may be duplicates too, so that no survivor ever read it.
    for (int old = before.size() - 1; old >= 0; --old) {
      if (match.targets[old].size() != 1)
        continue;
      int kept = match.targets[old].front();
      if (isNew(kept) || !isEquivalent(before.ops[old], after.ops[kept]))
        continue;
      for (auto [was, is] : llvm::zip(before.operandsOf(old), after.operandsOf(kept)))
        if (vanished(was.op) && is.op != kNone && isDuplicate(was.op, is.op))
          link(was.op, is.op);
    }
  }

  /// `f(f(x))` folded to `f(x)` is equivalent in name, but reads what it is replaced by.
  [[nodiscard]] bool isDuplicate(int old, int op) const {
    return isEquivalent(before.ops[old], after.ops[op]) &&
           (isNew(op) || llvm::none_of(before.operandsOf(old), [&](ValueRef operand) {
              return operand.op == match.oldOp[op];
            }));
  }

  [[nodiscard]] bool reads(int op, ValueRef old) const {
    return llvm::any_of(after.operandsOf(op), [&](ValueRef operand) {
      return match.toOld(operand) == old || (operand.op != kNone && old.op != kNone &&
                                             llvm::is_contained(match.sources[operand.op], old.op));
    });
  }

  /// Links `old`, which left no other trace, to `op` if `op` reads what it read, or is the constant
  /// that it helped to fold to.
  bool absorb(int old, int op, int depth) {
    if (!vanished(old) || !isUnexplained[old] || depth > kDeepestChain ||
        visits[old] >= kMostVisits)
      return false;
    ++visits[old];
    bool isRead = false;
    bool isFolded = after.ops[op].operandCount == 0;
    for (ValueRef operand : before.operandsOf(old)) {
      bool isAbsorbed = absorb(operand.op, op, depth + 1);
      isRead |= reads(op, operand) || (isAbsorbed && after.ops[op].operandCount > 0);
      isFolded &= isAbsorbed || (operand.op != kNone && before.ops[operand.op].operandCount == 0);
    }
    if (!isRead && !isFolded)
      return false;
    link(old, op);
    // The constants that it read go with it.
    for (ValueRef operand : before.operandsOf(old))
      if (vanished(operand.op) && isUnexplained[operand.op] &&
          before.ops[operand.op].operandCount == 0)
        link(operand.op, op);
    return true;
  }

  /// Whether `op` repeats the work of a survivor: it reads all its inputs, instead of its result.
  [[nodiscard]] bool recomputes(int op, ValueRef operand) const {
    return operand.op != kNone && !vanished(operand.op) && isNew(op) && !reads(op, operand) &&
           before.ops[operand.op].operandCount > 0 &&
           llvm::all_of(before.operandsOf(operand.op), [&](ValueRef v) { return reads(op, v); });
  }

  void followInputs() {
    visits.assign(before.size(), 0);
    for (ArrayRef<int> targets : match.targets)
      isUnexplained.push_back(targets.empty());
    for (int root = 0; root < before.size(); ++root) {
      if (!vanished(root)) {
        // One that merely reads past a vanished operation has not taken over its work.
        const OpState &is = after.ops[match.newOp[root]];
        if (is.operandCount > 0 && !isEquivalent(before.ops[root], is))
          for (ValueRef operand : before.operandsOf(root))
            absorb(operand.op, match.newOp[root], 0);
        continue;
      }
      if (isUnexplained[root])
        continue;
      ArrayRef<int> targets = match.targets[root];
      for (int op : SmallVector<int>(targets.take_front(kMostVisits))) {
        // A constant among several new operations is not the result of a fold.
        if (after.ops[op].operandCount == 0 && match.targets[root].size() > 1)
          continue;
        for (ValueRef operand : before.operandsOf(root)) {
          if (match.targets[root].size() == 1 && recomputes(op, operand))
            link(operand.op, op);
          else
            absorb(operand.op, op, 0);
        }
      }
    }
  }

  Correspondence &match;
  const Snapshot &before, &after;
  const Tags &tags;
  std::vector<bool> isUnexplained;
  std::vector<uint8_t> visits;
};

} // namespace

Correspondence::Correspondence(const Snapshot &before, const Snapshot &after, const Tags &tags)
    : before(before), after(after), oldOp(after.size(), kNone), newOp(before.size(), kNone),
      oldBlock(after.blocks.size(), kNone), newBlock(before.blocks.size(), kNone),
      sources(after.size()), targets(before.size()) {
  Matcher(*this, tags).run();
}

std::optional<ValueRef> Correspondence::toOld(ValueRef value) const {
  if (value.op != kNone)
    value.op = oldOp[value.op];
  else if (value.block != kNone)
    value.block = oldBlock[value.block];
  else
    return value;
  return value.op == kNone && value.block == kNone ? std::nullopt : std::optional(value);
}

} // namespace provenance
