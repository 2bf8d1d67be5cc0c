#include "Tags.h"

#include "mlir/IR/Operation.h"

using namespace mlir;

namespace provenance {
namespace {

struct Tag {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Tag)
};

/// Rebuilds each container with its own builder, which merges and drops parts just as it would have
/// done had the pass given it the plain locations.
Location untag(Location loc, SmallVectorImpl<OpId> &found) {
  if (auto opaque = dyn_cast<OpaqueLoc>(loc)) {
    if (opaque.getUnderlyingTypeID() != TypeID::get<Tag>())
      return loc;
    found.push_back(opaque.getUnderlyingLocation());
    return opaque.getFallbackLocation();
  }
  size_t count = found.size();
  if (auto fused = dyn_cast<FusedLoc>(loc)) {
    SmallVector<Location> parts;
    for (Location part : fused.getLocations())
      parts.push_back(untag(part, found));
    return found.size() == count ? loc
                                 : FusedLoc::get(parts, fused.getMetadata(), loc.getContext());
  }
  if (auto call = dyn_cast<CallSiteLoc>(loc)) {
    Location callee = untag(call.getCallee(), found);
    Location caller = untag(call.getCaller(), found);
    return found.size() == count ? loc : CallSiteLoc::get(callee, caller);
  }
  if (auto named = dyn_cast<NameLoc>(loc)) {
    Location child = untag(named.getChildLoc(), found);
    return found.size() == count ? loc : NameLoc::get(named.getName(), child);
  }
  return loc;
}

} // namespace

void addTags(Snapshot &snapshot, MutableArrayRef<int> indexOf) {
  for (auto [index, state] : llvm::enumerate(snapshot.ops)) {
    if (!state.tag)
      state.tag = OpaqueLoc::get(state.ref.id, TypeID::get<Tag>(), state.ref.loc);
    indexOf[state.ref.id] = static_cast<int>(index);
    state.ref.address->setLoc(state.tag);
  }
}

Tags removeTags(Snapshot &snapshot, const Snapshot &tagged, ArrayRef<int> indexOf) {
  Tags tags(snapshot.ops.size());
  SmallVector<OpId> ids;
  for (auto [state, found] : llvm::zip(snapshot.ops, tags)) {
    ids.clear();
    state.ref.loc = untag(state.ref.loc, ids);
    state.ref.address->setLoc(state.ref.loc);
    // An operation that was detached during an earlier step comes back with that step's tag.
    for (OpId id : ids)
      if (id < indexOf.size() && indexOf[id] < tagged.size() &&
          tagged.ops[indexOf[id]].ref.id == id)
        found.push_back(indexOf[id]);
  }
  for (const BlockState &block : snapshot.blocks)
    for (BlockArgument argument : block.address->getArguments())
      argument.setLoc(untag(argument.getLoc(), ids));
  return tags;
}

} // namespace provenance
