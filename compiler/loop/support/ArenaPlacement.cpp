#include "loop/support/ArenaPlacement.h"

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/Sequence.h"

#include <map>

using namespace mlir;

namespace ferrule {
namespace {

/// How often the planner retries with the topmost block moved to the front of the order.
constexpr int kRefinements = 32;

/// How far `lower` must start below `upper`, if both are live.
int64_t distanceBelow(const ArenaBlock &lower, const ArenaBlock &upper) {
  return lower.overwrites == &upper ? std::min(lower.lead, lower.bytes) : lower.bytes;
}

/// Puts each block, in order, at the lowest offset that is free for its whole life, and returns
/// the arena's size. A block is compared only with those that live in the same periods.
int64_t placeFirstFit(ArrayRef<ArenaBlock *> order) {
  constexpr int64_t kStepsInPeriod = 256;
  int64_t size = 0;
  DenseMap<int64_t, SmallVector<const ArenaBlock *>> placedIn;
  for (ArenaBlock *block : order) {
    // The offset must not lie strictly between the two of a pair.
    SmallVector<std::pair<int64_t, int64_t>> barred;
    for (int64_t period :
         llvm::seq_inclusive(block->first / kStepsInPeriod, block->last / kStepsInPeriod)) {
      for (const ArenaBlock *other : placedIn[period])
        if (block->isLiveWith(*other))
          barred.emplace_back(other->offset - distanceBelow(*block, *other),
                              other->offset + distanceBelow(*other, *block));
      placedIn[period].push_back(block);
    }
    llvm::sort(barred);
    block->offset = 0;
    for (auto [below, above] : barred)
      if (below < block->offset)
        block->offset = std::max(block->offset, above);
    size = std::max(size, block->offset + block->bytes);
  }
  return size;
}

/// No plan is smaller than the most bytes live at once, and that is reached when one is first used.
int64_t largestLiveSet(ArrayRef<ArenaBlock *> blocks) {
  std::map<int64_t, int64_t> change;
  for (const ArenaBlock *block : blocks) {
    int64_t shared = block->overwrites ? std::min(block->bytes, block->overwrites->bytes) : 0;
    change[block->first] += block->bytes - shared;
    change[block->first + 1] += shared;
    change[block->last + 1] -= block->bytes;
  }
  int64_t live = 0;
  int64_t largest = 0;
  for (auto [step, bytes] : change) {
    live += bytes;
    largest = std::max(largest, live);
  }
  return largest;
}

} // namespace

/// Largest first is usually optimal. Where it is not, a small block that lives long has landed on
/// top, and placing it first lets the others fit around it. A block can overwrite another only from
/// below, so with such blocks the latest first is tried too.
int64_t placeBlocks(SmallVector<ArenaBlock *> blocks) {
  auto mostFirst = [&](int64_t ArenaBlock::*key) {
    auto places = llvm::to_vector(llvm::seq(blocks.size()));
    llvm::sort(places, [&](size_t a, size_t b) {
      return std::tie(blocks[b]->*key, blocks[b]->bytes, a) <
             std::tie(blocks[a]->*key, blocks[a]->bytes, b);
    });
    return llvm::map_to_vector(places, [&](size_t place) { return blocks[place]; });
  };
  SmallVector<SmallVector<ArenaBlock *>, 2> orders{mostFirst(&ArenaBlock::bytes)};
  if (llvm::any_of(blocks, [](ArenaBlock *block) { return block->overwrites; }))
    orders.push_back(mostFirst(&ArenaBlock::first));
  int64_t floor = largestLiveSet(blocks);
  int64_t bestSize = INT64_MAX;
  for (SmallVector<ArenaBlock *> &order : orders) {
    for (int attempt = 0; attempt < kRefinements && bestSize > floor; ++attempt) {
      int64_t size = placeFirstFit(order);
      if (size < bestSize) {
        blocks = order;
        bestSize = size;
      }
      auto *top = llvm::find_if(order, [&](ArenaBlock *b) { return b->offset + b->bytes == size; });
      if (top != order.end())
        std::rotate(order.begin(), top, top + 1);
    }
  }
  return placeFirstFit(blocks);
}

} // namespace ferrule
