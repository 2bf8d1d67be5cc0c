// What TI's c7x_compute firmware gives a module, and what it asks of one.
#pragma once

#include "emit/Interface.h"
#include "emit/Program.h"

namespace ferrule {

/// Adds to `program` what builds it as a module for the firmware's loader. Fails with a diagnostic
/// if it imports a name that the firmware does not export, or does not fit the board's memory or
/// the service's messages.
mlir::LogicalResult packageForDload(Program &program, const Interface &interface,
                                    mlir::Location loc);

} // namespace ferrule
