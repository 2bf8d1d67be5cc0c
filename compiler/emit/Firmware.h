// What TI's c7x_compute firmware gives a module, and what it asks of one.
#pragma once

#include "emit/Interface.h"
#include "emit/Program.h"

namespace ferrule {

/// The C library functions that a module takes from the firmware, and not from TI's own library.
llvm::ArrayRef<llvm::StringLiteral> firmwareLibc();

/// Everything that the module's stub library must name.
std::vector<std::string> firmwareImports(const Program &program);

/// Fills in the facts of a layer whose `function` makes a library call.
void describeLibraryCall(mlir::Operation *function, Layer &layer);

/// Fails with a diagnostic if the module imports a name that the firmware does not export, or does
/// not fit the board's memory or the service's messages.
mlir::LogicalResult checkFirmwareLimits(const Program &program, const Interface &interface,
                                        mlir::Location loc);

} // namespace ferrule
