// Which pools can run on an image whose channels are planes.
#pragma once

#include "ir/NN.h"

namespace ferrule {

/// Whether `pool`, which is channels-first, has rows long enough for vectors and a window small
/// enough for `lower-planar-pools`.
inline bool suitsPlanes(nn::PoolOp pool) {
  constexpr int64_t kShortestRun = 8, kMostTaps = 16, kLongestStep = 16;
  auto isLong = [](llvm::ArrayRef<int64_t> sizes) {
    return mlir::ShapedType::isDynamicShape(sizes) ||
           mlir::ShapedType::getNumElements(sizes) >= kShortestRun;
  };
  mlir::Type sum = pool.getAccumulatorType();
  if (pool.getLayout() != nn::Layout::NCHW ||
      !(sum.isF32() || sum.isInteger(8) || sum.isInteger(32)))
    return false;
  std::optional<llvm::ArrayRef<int64_t>> window = pool.getWindow();
  if (!window)
    return isLong(pool.getInput().getType().getShape().take_back(2));
  return isLong(pool.getOutput().getType().getShape().take_back()) &&
         *llvm::max_element(*window) <= kMostTaps &&
         std::max(pool.getStrides()[1], pool.getDilations()[1]) <= kLongestStep;
}

} // namespace ferrule
