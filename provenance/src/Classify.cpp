#include "Correspondence.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace mlir;

namespace provenance {
namespace {

using Kind = Mutation::Kind;
using Unit = Mutation::Unit;

class Classifier {
public:
  explicit Classifier(const Correspondence &match)
      : match(match), before(match.before), after(match.after) {}

  std::vector<Mutation> run() {
    findReordered();
    for (int old = 0; old < before.size(); ++old)
      if (match.newOp[old] == kNone)
        classifyVanished(old);
    for (int op = 0; op < after.size(); ++op)
      classifyPresent(op);
    classifyBlocks();
    return std::move(mutations);
  }

private:
  void add(Kind kind, ArrayRef<int> from, ArrayRef<int> to, std::string detail = "",
           Unit unit = Unit::Operation) {
    Mutation &mutation = mutations.emplace_back(Mutation{kind, unit, {}, {}, std::move(detail)});
    for (int old : from)
      mutation.from.push_back(before.ops[old].ref);
    for (int op : to)
      mutation.to.push_back(after.ops[op].ref);
  }

  [[nodiscard]] bool isFusion(int op) const {
    return match.sources[op].size() + (match.oldOp[op] != kNone) > 1;
  }

  void classifyVanished(int old) {
    auto targets = match.targets[old];
    llvm::sort(targets);
    if (targets.empty())
      add(Kind::Erased, old, {});
    else if (targets.size() == 1 && !isFusion(targets.front()))
      add(Kind::Transformed, old, targets);
    else if (!llvm::all_of(targets, [&](int op) { return isFusion(op); }))
      add(Kind::Unfused, old, targets);
  }

  void classifyPresent(int op) {
    int old = match.oldOp[op];
    if (isFusion(op)) {
      auto sources = match.sources[op];
      if (old != kNone)
        sources.push_back(old);
      llvm::sort(sources);
      add(Kind::Fused, sources, op);
    } else if (old == kNone) {
      if (match.sources[op].empty())
        add(Kind::Created, {}, op);
    } else if (std::string changes = changesOf(old, op); !changes.empty()) {
      add(Kind::Modified, old, op, std::move(changes));
    }
    if (old != kNone && op != 0 && (!staysInBlock(op) || isReordered[op]))
      add(Kind::Moved, old, op);
  }

  /// Reading the replacement of what it read is no change to an operation.
  [[nodiscard]] bool hasSameOperands(int old, int op) const {
    return llvm::equal(
        before.operandsOf(old), after.operandsOf(op), [&](ValueRef was, ValueRef is) {
          return match.toOld(is) == was || (was.op != kNone && is.op != kNone &&
                                            llvm::is_contained(match.sources[is.op], was.op));
        });
  }

  [[nodiscard]] std::string changesOf(int old, int op) const {
    const OpState &was = before.ops[old];
    const OpState &is = after.ops[op];
    SmallVector<StringRef> changes;
    if (was.attributes != is.attributes)
      changes.push_back("attributes");
    if (!hasSameOperands(old, op))
      changes.push_back("operands");
    if (was.types != is.types)
      changes.push_back("result types");
    if (was.successors != is.successors)
      changes.push_back("successors");
    if (was.ref.loc != is.ref.loc)
      changes.push_back("location");
    return changes.empty() ? std::string() : llvm::join(changes, ", ");
  }

  [[nodiscard]] bool staysInBlock(int op) const {
    return match.oldBlock[after.ops[op].block] == before.ops[match.oldOp[op]].block;
  }

  /// The fewest operations whose moving explains the new order of a block: those outside a longest
  /// increasing subsequence of their old positions.
  void findReordered() {
    isReordered.assign(after.size(), false);
    std::vector<SmallVector<int>> tailsOf(after.blocks.size());
    std::vector<int> previous(after.size(), kNone);
    auto wasEarlier = [&](int a, int b) { return match.oldOp[a] < match.oldOp[b]; };
    for (int op = 1; op < after.size(); ++op) {
      if (match.oldOp[op] == kNone || !staysInBlock(op))
        continue;
      isReordered[op] = true;
      SmallVector<int> &tails = tailsOf[after.ops[op].block];
      bool extends = tails.empty() || wasEarlier(tails.back(), op);
      int *slot = extends ? &tails.emplace_back() : llvm::lower_bound(tails, op, wasEarlier);
      *slot = op;
      previous[op] = slot == tails.begin() ? kNone : slot[-1];
    }
    for (ArrayRef<int> tails : tailsOf)
      for (int op = tails.empty() ? kNone : tails.back(); op != kNone; op = previous[op])
        isReordered[op] = false;
  }

  static std::string describe(const BlockState &block) {
    return "block " + std::to_string(block.position) + " of region " + std::to_string(block.region);
  }

  void addBlock(Kind kind, ArrayRef<int> from, ArrayRef<int> to) {
    auto owners = [](const Snapshot &snapshot, ArrayRef<int> blocks) {
      return llvm::map_to_vector(blocks, [&](int block) { return snapshot.blocks[block].owner; });
    };
    add(kind, owners(before, from), owners(after, to),
        describe(to.empty() ? before.blocks[from.front()] : after.blocks[to.front()]), Unit::Block);
  }

  /// The blocks of an operation that is itself created or erased go without saying.
  void classifyBlocks() {
    llvm::MapVector<int, llvm::SmallSetVector<int, 2>> mergedInto, splitFrom;
    DenseSet<int> merged, split;
    for (int op = 1; op < after.size(); ++op) {
      if (match.oldOp[op] == kNone)
        continue;
      int old = before.ops[match.oldOp[op]].block;
      int block = after.ops[op].block;
      if (match.newBlock[old] == kNone && match.oldBlock[block] != kNone) {
        mergedInto[block].insert_range(ArrayRef({match.oldBlock[block], old}));
        merged.insert(old);
      } else if (match.newBlock[old] != kNone && match.oldBlock[block] == kNone &&
                 match.oldOp[after.blocks[block].owner] != kNone) {
        splitFrom[old].insert_range(ArrayRef({match.newBlock[old], block}));
        split.insert(block);
      }
    }
    for (auto &[block, olds] : mergedInto)
      addBlock(Kind::Fused, olds.getArrayRef(), block);
    for (auto &[old, blocks] : splitFrom)
      addBlock(Kind::Unfused, old, blocks.getArrayRef());

    for (auto [old, was] : llvm::enumerate(before.blocks))
      if (match.newBlock[old] == kNone && match.newOp[was.owner] != kNone && !merged.contains(old))
        addBlock(Kind::Erased, old, {});
    for (auto [block, is] : llvm::enumerate(after.blocks)) {
      int old = match.oldBlock[block];
      if (old == kNone) {
        if (match.oldOp[is.owner] != kNone && !split.contains(block))
          addBlock(Kind::Created, {}, block);
        continue;
      }
      const BlockState &was = before.blocks[old];
      if (was.arguments != is.arguments)
        addBlock(Kind::Modified, old, block);
      if (was.owner != match.oldOp[is.owner] || was.region != is.region)
        addBlock(Kind::Moved, old, block);
    }
    classifyRegions();
  }

  /// A region is known by its entry block: it is created when it gets one, erased when it loses it,
  /// and moved when that becomes the entry of another.
  void classifyRegions() {
    std::map<std::pair<int, unsigned>, Kind> ofSurvivors;
    auto name = [](unsigned region) { return "region " + std::to_string(region); };
    for (const BlockState &was : before.blocks)
      if (was.position == 0 && match.newOp[was.owner] != kNone)
        ofSurvivors[{match.newOp[was.owner], was.region}] = Kind::Erased;
    for (auto [block, is] : llvm::enumerate(after.blocks)) {
      if (is.position != 0)
        continue;
      if (match.oldOp[is.owner] != kNone && !ofSurvivors.erase({is.owner, is.region}))
        ofSurvivors[{is.owner, is.region}] = Kind::Created;
      if (match.oldBlock[block] == kNone)
        continue;
      const BlockState &was = before.blocks[match.oldBlock[block]];
      if (was.position == 0 && (was.owner != match.oldOp[is.owner] || was.region != is.region))
        add(Kind::Moved, was.owner, is.owner, name(is.region), Unit::Region);
    }
    for (auto [region, kind] : ofSurvivors) {
      if (kind == Kind::Created)
        add(kind, {}, region.first, name(region.second), Unit::Region);
      else
        add(kind, match.oldOp[region.first], {}, name(region.second), Unit::Region);
    }
  }

  const Correspondence &match;
  const Snapshot &before, &after;
  std::vector<bool> isReordered;
  std::vector<Mutation> mutations;
};

} // namespace

std::vector<Mutation> classify(const Correspondence &match) { return Classifier(match).run(); }

} // namespace provenance
