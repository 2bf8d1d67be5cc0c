// The marks that let buffers share bytes of the arena; see `Marks.h`.
#pragma once

#include "ir/Marks.h"

namespace ferrule::mark {

/// On an allocation: the number of the input that it holds from the start of a run.
constexpr Valued<mlir::IntegerAttr> kHoldsInput{"loop.holds_input"};
/// On an allocation: a number by which `kOverwrites` names it.
constexpr Valued<mlir::IntegerAttr> kOverwritten{"loop.overwritten"};
/// On an allocation: such a number, and a count of bytes. The layer that first writes this buffer
/// is the last to read the other, and in such an order that the two may overlap, if this one starts
/// at least that many bytes earlier.
constexpr Valued<mlir::DenseI64ArrayAttr> kOverwrites{"loop.overwrites"};
/// On that layer's scope or function: its buffers may overlap.
constexpr Flag kInPlace{"loop.in_place"};

} // namespace ferrule::mark
