#include "import/onnx/RefusalList.h"

#include "analysis/Sources.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace ferrule::importer {

void RefusalList::add(Location loc, const Refusal &refusal) {
  hasAny = true;
  if (refusal.reason.empty())
    return;
  std::string op = sourcesOf(loc).front().op;
  auto [entry, isNew] = numbers.try_emplace({op, refusal.reason}, groups.size());
  if (isNew)
    groups.push_back({loc, op, refusal});
  ++groups[entry->second].count;
}

void RefusalList::report(Location model, ArrayRef<std::string> needs, StringRef roomOrigin) const {
  bool hasInvalidNode = false;
  bool hasNode = false;
  for (const Group &group : groups) {
    bool isNode = group.op != "input" && group.op != "output";
    hasNode |= isNode;
    hasInvalidNode |= isNode && group.refusal.kind != Refusal::Kind::Outright;
    InFlightDiagnostic error = emitError(group.first) << group.refusal.reason;
    if (group.count > 1)
      error << " (" << group.count << " " << group.op << (isNode ? " nodes" : "s") << " in all)";
  }
  if (hasInvalidNode && !needs.empty())
    emitError(model) << "for the other nodes, " << llvm::join(needs, "; ");
  if (hasNode && !roomOrigin.empty())
    emitError(model) << "a size is known only in a run" << roomOrigin;
  if (hasNode)
    emitError(model) << "to go on, "
                     << (hasInvalidNode ? "check the inputs' shapes, which --shape sets"
                                        : "mend what is named, or export the model without it")
                     << "; or compile the part before these nodes with --outputs";
}

} // namespace ferrule::importer
