#include "analysis/Sources.h"

#include "ir/Marks.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace ferrule {
namespace {

void collectLeaves(Location loc, SetVector<Location> &leaves) {
  if (auto fused = dyn_cast<FusedLoc>(loc)) {
    for (Location part : fused.getLocations())
      collectLeaves(part, leaves);
  } else if (auto callSite = dyn_cast<CallSiteLoc>(loc)) {
    collectLeaves(callSite.getCallee(), leaves);
  } else if (auto opaque = dyn_cast<OpaqueLoc>(loc)) {
    collectLeaves(opaque.getFallbackLocation(), leaves);
  } else if (!isa<UnknownLoc>(loc)) {
    leaves.insert(loc);
  }
}

Source decode(Location loc) {
  Source source;
  for (std::string *field : {&source.name, &source.op, &source.module}) {
    auto named = dyn_cast<NameLoc>(loc);
    if (!named)
      break;
    *field = named.getName().str();
    loc = named.getChildLoc();
  }
  if (auto position = loc->findInstanceOf<FileLineColLoc>()) {
    source.file = position.getFilename().str();
    source.line = position.getLine();
  }
  return source;
}

} // namespace

Location Source::toLocation(MLIRContext *context) const {
  Location loc = UnknownLoc::get(context);
  if (!file.empty())
    loc = FileLineColLoc::get(context, file, line, 0);
  if (!module.empty())
    loc = NameLoc::get(StringAttr::get(context, module), loc);
  loc = NameLoc::get(StringAttr::get(context, op), loc);
  return NameLoc::get(StringAttr::get(context, name), loc);
}

std::string Source::describe() const {
  std::string position = file + ":" + std::to_string(line);
  if (name.empty() && op.empty())
    return position;
  std::string text = op.empty() ? "'" + name + "'" : op + " '" + name + "'";
  return file.empty() ? text : text + " (" + position + ")";
}

SmallVector<Source> sourcesOf(Location loc) {
  SetVector<Location> leaves;
  collectLeaves(loc, leaves);
  return llvm::map_to_vector(leaves, decode);
}

Location fuseSources(ArrayRef<Location> locs) {
  SetVector<Location> leaves;
  for (Location loc : locs)
    collectLeaves(loc, leaves);
  return FusedLoc::get(locs.front().getContext(), leaves.getArrayRef());
}

void recordDecline(Operation *anyOpInModule, Location loc, const Twine &reason) {
  Operation *module =
      isa<ModuleOp>(anyOpInModule) ? anyOpInModule : anyOpInModule->getParentOfType<ModuleOp>();
  Builder builder(module->getContext());
  SmallVector<Attribute> records;
  if (ArrayAttr existing = mark::kDeclined.of(module))
    llvm::append_range(records, existing);
  Attribute record = builder.getArrayAttr({LocationAttr(loc), builder.getStringAttr(reason)});
  if (!llvm::is_contained(records, record))
    records.push_back(record);
  mark::kDeclined.set(module, builder.getArrayAttr(records));
}

SmallVector<Decline> recordedDeclines(ModuleOp module) {
  SmallVector<Decline> declines;
  ArrayAttr records = mark::kDeclined.of(module);
  if (records)
    for (auto record : records.getAsRange<ArrayAttr>())
      declines.push_back({cast<LocationAttr>(record[0]), cast<StringAttr>(record[1]).str()});
  return declines;
}

LogicalResult verifySources(Operation *root) {
  WalkResult result = root->walk([&](Operation *op) {
    // The bodies of these are implied, and upstream builds them with no location.
    if (op == root || !isa<UnknownLoc>(op->getLoc()) || op->hasTrait<OpTrait::ConstantLike>() ||
        isa<linalg::FillOp, linalg::TransposeOp>(op->getParentOp()))
      return WalkResult::advance();
    op->getParentOp()->emitError() << "holds a '" << op->getName() << "' that has no source";
    return WalkResult::interrupt();
  });
  return failure(result.wasInterrupted());
}

} // namespace ferrule
