#include "import/build/Rooms.h"

#include "analysis/Bounds.h"
#include "analysis/Sources.h"
#include "import/build/LateChecks.h"
#include "ir/Loop.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

std::string nodeNameOf(Builder &b) { return sourcesOf(b.loc()).front().name; }

SmallVector<std::string> inputsBehind(Builder &b, ArrayRef<Tensor> tensors) {
  SmallVector<std::string> names;
  for (const Tensor &tensor : tensors)
    for (const std::string &name : b.unknownInputs(tensor))
      if (!llvm::is_contained(names, name))
        names.push_back(name);
  return names;
}

} // namespace

std::string describeOrigin(ArrayRef<std::string> inputs) {
  std::string origin;
  for (const std::string &name : inputs)
    origin += (origin.empty() ? "; it comes from" : " and") + (" the model's input '" + name + "'");
  return origin.empty() ? "" : origin + ", which --const can fix";
}

std::string originOf(Builder &b, ArrayRef<Tensor> tensors) {
  return describeOrigin(inputsBehind(b, tensors));
}

Dim boundOfSize(Builder &b, ArrayRef<Tensor> origins) {
  Function &function = b.owner();
  if (std::optional<int64_t> most = function.boundOn(nodeNameOf(b) + "_size"))
    return *most;
  if (!function.conditions->allowsRooms)
    refuseOutright("it takes a size from the data, and a static arena or a state needs a bound "
                   "for that, as in --shape '{0}_size=0..1000'{1}",
                   nodeNameOf(b), originOf(b, origins));
  Dim room = function.conditions->takeRoom(nodeNameOf(b));
  for (const std::string &name : inputsBehind(b, origins))
    function.roomOrigins.insert(name);
  return room;
}

void checkFits(Builder &b, const Scalar &value, const Dim &bound) {
  Scalar fits = value <= bound;
  if (bound.constant())
    return checkOnData(b, fits,
                       llvm::formatv("{0}_size must be from 0 to {1}, the bound from --shape",
                                     nodeNameOf(b), bound));
  Value condition = fits.condition();
  loop::AssertOp::create(b.ir(), b.loc(), condition, kRoomError, bound.str(), value.stored());
}

Dim sizeOfValue(Builder &b, const Scalar &value, ArrayRef<Tensor> origins) {
  Dim bound = boundOfSize(b, origins);
  // Before the size exists, since the checks that later nodes ask for come right after that.
  if (rangeOf(value.stored()).min < 0)
    checkOnData(b, value >= 0, nodeNameOf(b) + "_size must not be negative");
  checkFits(b, value, bound);
  return b.sizeFromData(value, bound);
}

} // namespace ferrule::importer
