#include "provenance/IRMutationManager.h"

#include "Correspondence.h"

#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseSet.h"

using namespace mlir;

namespace provenance {

IRMutationManager::IRMutationManager(Mode mode) : mode(mode) {}
IRMutationManager::~IRMutationManager() = default;

void IRMutationManager::reset(Operation *root, StringRef stepName) {
  // A step that was never ended has left its tags in the IR.
  if (before)
    getMutations(root);
  step = StringAttr::get(root->getContext(), stepName).getValue();
  before = std::make_unique<Snapshot>(root, root->getParentOp() ? 0 : known.size());
  identify(*before);
  if (mode == Mode::TagLocations)
    addTags(*before);
}

/// Whatever has changed between steps, unseen, counts as a new operation.
void IRMutationManager::identify(Snapshot &snapshot) {
  for (OpState &state : snapshot.ops) {
    OpRef &ref = state.ref;
    auto [entry, isNew] = known.try_emplace(ref.address, ref);
    if (isNew || entry->second.name != ref.name || entry->second.loc != ref.loc)
      entry->second = {nextId++, ref.name, ref.loc, ref.address};
    ref.id = entry->second.id;
  }
}

std::vector<Mutation> IRMutationManager::getMutations(Operation *root) {
  std::unique_ptr<Snapshot> old = std::move(before);
  if (!old)
    return {};
  Snapshot after(root, old->ops.size());
  Correspondence match(*old, after, mode == Mode::TagLocations ? removeTags(after) : Tags());

  for (auto [state, survivor] : llvm::zip(old->ops, match.newOp))
    if (survivor == kNone || after.ops[survivor].ref.address != state.ref.address)
      known.erase(state.ref.address);
  for (auto [state, was, sources] : llvm::zip(after.ops, match.oldOp, match.sources)) {
    OpRef &ref = state.ref;
    ref.id = was == kNone ? nextId++ : old->ops[was].ref.id;
    if (was == kNone || old->ops[was].ref.loc != ref.loc ||
        old->ops[was].ref.address != ref.address)
      known.insert_or_assign(ref.address, ref);
    for (int source : sources)
      parents[ref.id].push_back({old->ops[source].ref, step});
  }
  for (auto [copy, original] : match.copies)
    parents[after.ops[copy].ref.id].push_back({old->ops[original].ref, step});
  return classify(match);
}

std::optional<OpId> IRMutationManager::idOf(Operation *op) const {
  auto found = known.find(op);
  return found == known.end() ? std::nullopt : std::optional(found->second.id);
}

std::vector<IRMutationManager::Ancestor> IRMutationManager::getLineage(OpId id) const {
  std::vector<Ancestor> lineage;
  DenseSet<OpId> seen{id};
  auto addParents = [&](OpId child) {
    for (const Ancestor &parent : parents.lookup(child))
      if (seen.insert(parent.op.id).second)
        lineage.push_back(parent);
  };
  addParents(id);
  for (size_t next = 0; next != lineage.size();)
    addParents(lineage[next++].op.id);
  return lineage;
}

} // namespace provenance
