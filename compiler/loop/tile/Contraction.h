// Convolutions and matmuls in one form, and the loops of register tiles that compute it.
#pragma once

#include "ir/Loop.h"
#include "loop/support/DerivedWeights.h"
#include "loop/support/View.h"
#include "target/Target.h"

namespace ferrule {

/// All views start with the same *outer* dimensions: batches, groups and pixels.
struct Contraction {
  /// `Matmul` or `Depthwise`.
  loop::TileKind kind;
  /// Then `[taps, taps, depth]` for a matmul, `[taps, taps, channels]` for a depthwise.
  View input;
  /// Then `[channels, taps, taps, depth, depth]`; the last two are read as one. For a depthwise the
  /// first taps are 1 and the depth runs over the rows of the window.
  View weights;
  /// Then `[channels]`. The bias may be null.
  View bias, output;
  llvm::SmallVector<View> extras;
  /// Only `[channels]`, and null for most weights.
  View weightZeroPoints;
  /// The 16-bit float whose bits the weights hold, if any.
  mlir::TypeAttr weightFloat;
  /// Whether weights that are computed at run time must first be copied side by side.
  bool gathersWeights = false;
  /// A matmul's input may have fewer taps than its constant weights. They start at these.
  std::array<int64_t, 2> firstTaps{};

  /// Merges the outer dimensions, and makes the last `shared` of them ones along which the weights
  /// do not change. Gives how many there then are.
  size_t normalizeOuterAxes(LoopBuilder &b, size_t shared);
};

/// Emits the tiles of `contraction`, with the epilogue of `op`. `packed` serves all the layers.
/// Gives the constant that holds the packed weights, or null if they are read where they lie.
mlir::Value emitTiles(LoopBuilder &b, const Target &target, DerivedWeights &packed,
                      nn::AccumulatingOpInterface op, Contraction contraction);

/// Runs `body(begin, count)` for panel `panel` of `channels`, such that `count` is a constant or at
/// most `lanes`.
void withPanel(LoopBuilder &b, Index panel, Index channels, int64_t width, int64_t lanes,
               llvm::function_ref<void(Index, Index)> body);

/// Where tile `number` of `size` lies along a dimension of at least that extent.
struct TileSpan {
  Index begin;
  /// Leading elements that the tile before it has written.
  Index skip;

  static TileSpan of(LoopBuilder &b, llvm::StringRef name, Index number, int64_t size,
                     Index extent);
};

void setSkip(LoopBuilder &b, loop::TileOp tile, TileSpan row, TileSpan column);

} // namespace ferrule
