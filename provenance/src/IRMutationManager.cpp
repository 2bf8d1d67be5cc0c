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
  if (isInStep)
    getMutations(root);
  step = StringAttr::get(root->getContext(), stepName).getValue();
  // In a pipeline, one step starts from what the last one left.
  if (!latest || !latest->isCurrent(root)) {
    auto snapshot = std::make_unique<Snapshot>(root);
    identify(*snapshot);
    latest = std::move(snapshot);
  }
  isInStep = true;
  if (mode == Mode::TagLocations) {
    indexOf.resize(nextId);
    addTags(*latest, indexOf);
  }
}

/// Whatever has changed between steps, unseen, counts as a new operation.
void IRMutationManager::identify(Snapshot &snapshot) {
  if (latest)
    for (const OpState &state : latest->ops)
      elsewhere.insert_or_assign(state.ref.address, state.ref);
  for (OpState &state : snapshot.ops) {
    OpRef &ref = state.ref;
    auto entry = elsewhere.find(ref.address);
    bool isKnown = entry != elsewhere.end();
    bool isSame = isKnown && entry->second.name == ref.name && entry->second.loc == ref.loc;
    ref.id = isSame ? entry->second.id : nextId++;
    if (isKnown)
      elsewhere.erase(entry);
  }
}

std::vector<Mutation> IRMutationManager::getMutations(Operation *root) {
  if (!std::exchange(isInStep, false))
    return {};
  std::unique_ptr<Snapshot> old = std::move(latest);
  latest = std::make_unique<Snapshot>(root, old->ops.size());
  Correspondence match(*old, *latest,
                       mode == Mode::TagLocations ? removeTags(*latest, *old, indexOf) : Tags());

  for (auto [state, was, sources] : llvm::zip(latest->ops, match.oldOp, match.sources)) {
    state.ref.id = was == kNone ? nextId++ : old->ops[was].ref.id;
    if (was != kNone && old->ops[was].ref.loc == state.ref.loc)
      state.tag = old->ops[was].tag;
    for (int source : sources)
      descents.push_back({state.ref.id, {old->ops[source].ref, step}});
  }
  for (auto [copy, original] : match.copies)
    descents.push_back({latest->ops[copy].ref.id, {old->ops[original].ref, step}});
  return classify(match);
}

std::optional<OpId> IRMutationManager::idOf(Operation *op) const {
  if (int index = latest ? latest->find(op) : kNone; index != kNone)
    return latest->ops[index].ref.id;
  auto found = elsewhere.find(op);
  return found == elsewhere.end() ? std::nullopt : std::optional(found->second.id);
}

std::vector<IRMutationManager::Ancestor> IRMutationManager::getLineage(OpId id) const {
  for (; indexedDescents < descents.size(); ++indexedDescents)
    parents[descents[indexedDescents].first].push_back(&descents[indexedDescents].second);
  std::vector<Ancestor> lineage;
  DenseSet<OpId> seen{id};
  auto addParents = [&](OpId child) {
    for (const Ancestor *parent : parents.lookup(child))
      if (seen.insert(parent->op.id).second)
        lineage.push_back(*parent);
  };
  addParents(id);
  for (size_t next = 0; next != lineage.size();)
    addParents(lineage[next++].op.id);
  return lineage;
}

} // namespace provenance
