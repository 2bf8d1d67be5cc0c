// Lets the entry points of one folder pack the same weights in the same way, so that they are
// stored once.
#pragma once

#include "mlir/Pass/Pass.h"

#include <map>

namespace ferrule {

/// By a hash of the weights and of all else that their packing depends on.
using PanelWidths = std::map<uint64_t, int64_t>;

/// A `tile-layers` that keeps to the `widths` that there are, and adds those that it chooses.
std::unique_ptr<mlir::Pass> createTileLayersSharing(PanelWidths *widths);

} // namespace ferrule
