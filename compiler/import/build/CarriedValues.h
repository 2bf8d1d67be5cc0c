// The values that a loop carries, as tensors that keep their shapes.
//
// A tensor that grows or shrinks lies in the corner of one with room for it, and one more tensor
// holds the sizes. Which sizes change shows only in the body, so the import then starts again.
#pragma once

#include "import/build/Regions.h"

namespace ferrule::importer {

class CarriedValues {
public:
  /// `origins` decide how often the loop runs.
  CarriedValues(Builder &b, std::string place, llvm::ArrayRef<Tensor> initial, Tensors origins);

  /// What the loop starts with.
  [[nodiscard]] llvm::ArrayRef<Tensor> initial() const { return first; }
  /// The model's values, from what the loop holds in an iteration or after the last.
  Tensors open(Builder &b, llvm::ArrayRef<Tensor> held) const;
  /// What the loop holds next, if an iteration was given `opened` from `held` and gives `values`.
  Tensors close(Builder &b, llvm::ArrayRef<Tensor> held, llvm::ArrayRef<Tensor> opened,
                llvm::ArrayRef<Tensor> values) const;

private:
  struct VaryingAxis {
    size_t part;
    int64_t axis;
    Dim room;
  };

  [[nodiscard]] std::string factOf(size_t part, int64_t axis) const;
  void noteChanges(Builder &b, llvm::ArrayRef<Tensor> before, llvm::ArrayRef<Tensor> after) const;
  /// Checks that `parts` fit their rooms, and gives their varying sizes.
  Tensor measure(Builder &b, llvm::ArrayRef<Tensor> parts) const;

  std::string place;
  Tensors origins, kinds, first;
  /// For each of the flattened tensors, a name that later attempts use too.
  llvm::SmallVector<std::string> partNames;
  llvm::SmallVector<VaryingAxis, 0> varying;
};

} // namespace ferrule::importer
