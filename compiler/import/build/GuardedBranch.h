// A branch of the model, whose sides may each be valid for other sizes, or for none.
#pragma once

#include "import/build/Regions.h"

namespace ferrule::importer {

struct GuardedBranch {
  /// A bool of rank 0.
  Tensor condition;
  /// The same in every attempt at the import, and for no other branch. It starts with the place of
  /// the side that holds this branch, and a slash.
  std::string place;
  /// Builds the side that is taken if the condition has this value.
  llvm::function_ref<Tensors(bool)> buildSide;
};

/// A side checks what it needs of the sizes when it is taken. One that is valid for no sizes is
/// left out, and a run that would take it fails.
Tensors buildGuarded(Builder &b, const GuardedBranch &guarded);

} // namespace ferrule::importer
