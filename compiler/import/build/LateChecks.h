// Conditions that a run can check only once it is under way: in a branch, or on the data.
#pragma once

#include "import/build/Builder.h"

namespace ferrule::importer {

/// Whether all of `relations` hold. There is at least one.
Scalar areMet(Builder &b, llvm::ArrayRef<Relation> relations);

/// Ends the run with FERRULE_ERROR_SHAPE unless `holds`. `stated` is what the model's callers are
/// told: a condition on the dimensions, which must hold in `place`.
void checkLate(Builder &b, const Scalar &holds, llvm::StringRef place, const Requirement &stated);

/// The same for a condition of the node that the dimensions do not settle.
void checkOnData(Builder &b, const Scalar &holds, const std::string &text);

/// Gives `check` a builder at the first place in this block where `size` is known. Later stages
/// have a producer write into its consumer's buffer, so a check goes as early as it can.
void checkEarly(Builder &b, const Dim &size, llvm::function_ref<void(Builder &)> check);

} // namespace ferrule::importer
