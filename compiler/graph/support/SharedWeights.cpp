#include "graph/support/SharedWeights.h"

#include "ir/NN.h"

using namespace mlir;

namespace ferrule {

/// A copy of fewer bytes costs less than the code that would do without it.
constexpr size_t kLeastSharedBytes = 256;

SharedWeights::SharedWeights(ModuleOp module) {
  DenseMap<ArrayRef<char>, Operation *> firstUser;
  module.walk([&](Operation *op) {
    std::optional<ConstantData> data =
        isa<nn::ConvOp, nn::MatmulOp>(op) ? ConstantData::of(op->getOperand(1)) : std::nullopt;
    if (!data || data->bytes().size() < kLeastSharedBytes)
      return;
    if (auto [first, isNew] = firstUser.try_emplace(data->bytes(), op); !isNew)
      sharers.insert_range(std::array{first->second, op});
  });
}

} // namespace ferrule
