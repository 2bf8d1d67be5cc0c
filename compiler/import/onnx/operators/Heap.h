// A binary heap in the memory of a sequential algorithm.
#pragma once

#include "import/build/Sequential.h"

namespace ferrule::importer {

/// Values with their indices, and the worst entry at the root. Of equal values, the one with the
/// lower index is better.
class Heap {
public:
  struct Entry {
    Scalar value, index;
  };

  Heap(Steps &steps, Array values, Array indices, const Dim &capacity, bool prefersLargest)
      : steps(steps), values(std::move(values)), indices(std::move(indices)),
        depth(llvm::Log2_64(capacity.bounds().max)), prefersLargest(prefersLargest) {}

  [[nodiscard]] Entry at(const Scalar &place) const {
    return {values.load(place), indices.load(place)};
  }
  void put(const Scalar &place, const Entry &entry) const {
    values.store(place, entry.value);
    indices.store(place, entry.index);
  }

  /// NaN is larger than any number.
  [[nodiscard]] Scalar beats(const Scalar &a, const Scalar &b) const {
    const Scalar &high = prefersLargest ? a : b;
    const Scalar &low = prefersLargest ? b : a;
    return isFloat(a.type()) ? ~(high <= low) & equal(low, low) : high > low;
  }

  /// Puts `entry` in the subtree at `root`, among the first `size` places.
  void sink(const Entry &entry, const Scalar &root, const Scalar &size) const {
    Array hole = steps.variable(root);
    // Once the entry has its place, the heap counts as empty for the remaining levels.
    Array end = steps.variable(size);
    steps.forRange(0, depth, [&](const Scalar &) {
      Scalar parent = hole.load();
      Scalar left = parent * 2 + 1;
      steps.when(left < end.load(), [&] {
        Scalar right = minimum(left + 1, size - 1);
        Entry first = at(left);
        Scalar child = left + (outranks(first, at(right)) & (left < right)).to(DType::Index);
        Entry worst = at(child);
        end.store(0);
        steps.when(outranks(entry, worst), [&] {
          put(parent, worst);
          hole.store(child);
          end.store(size);
        });
      });
    });
    put(hole.load(), entry);
  }

private:
  [[nodiscard]] Scalar outranks(const Entry &a, const Entry &b) const {
    // Ties and NaN are rare, and a branch keeps their rules off the usual path.
    Array wins = steps.variable(prefersLargest ? a.value > b.value : a.value < b.value);
    Scalar isBelow = a.value < b.value;
    steps.when(~(isBelow | (a.value > b.value)), [&] {
      Scalar isBetter = beats(a.value, b.value);
      wins.store(isBetter | (~beats(b.value, a.value) & (a.index < b.index)));
    });
    return wins.load();
  }

  Steps &steps;
  Array values, indices;
  int64_t depth;
  bool prefersLargest;
};

} // namespace ferrule::importer
