// Builds the branches and loops of a model. Each body is given a builder that inserts into it.
#pragma once

#include "import/build/Builder.h"

namespace ferrule::importer {

using Tensors = llvm::SmallVector<Tensor, 2>;

/// Where the two sides give different sizes, the result has a data size.
Tensors branch(Builder &b, const Scalar &condition, llvm::function_ref<Tensors(Builder &)> then,
               llvm::function_ref<Tensors(Builder &)> otherwise);

/// What one iteration gives.
struct Iteration {
  /// For the next iteration, of the types and shapes that this one was given.
  Tensors carried;
  /// Each becomes one row of a result, which stacks them along a new first axis.
  llvm::SmallVector<std::pair<Tensor, Dim>, 1> rows;
};

/// Gives the carried tensors after the last iteration, and then the stacks, of `count` rows each.
Tensors repeat(Builder &b, const Dim &count, llvm::ArrayRef<Tensor> initial,
               llvm::function_ref<Iteration(Builder &, const Dim &, llvm::ArrayRef<Tensor>)> body);

/// The same for as long as `test` holds. A stack has room for `rows`.
Tensors repeatWhile(Builder &b, const Dim &rows, llvm::ArrayRef<Tensor> initial,
                    llvm::function_ref<Scalar(Builder &, llvm::ArrayRef<Tensor>)> test,
                    llvm::function_ref<Iteration(Builder &, llvm::ArrayRef<Tensor>)> body);

} // namespace ferrule::importer
