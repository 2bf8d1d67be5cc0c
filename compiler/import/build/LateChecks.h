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

} // namespace ferrule::importer
