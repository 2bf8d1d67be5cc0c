// Sequences as tensors.
//
// A sequence of a known length is a list of its items. One whose length a run decides is packed:
//
//   stacked   items of one shape                  one tensor, with the length as a new first axis
//   joined    items that differ along one axis    their concatenation, and where each item ends
#pragma once

#include "import/build/Regions.h"

namespace ferrule::importer {

Tensor packedSequence(int64_t axis, llvm::ArrayRef<Tensor> parts);
Dim lengthOf(const Tensor &sequence);

/// The packing that suits all of `sequences`, if one has an item and any does.
std::optional<Packing> packingFor(llvm::ArrayRef<Tensor> sequences);
/// `value` as it is, if it is no sequence or is joined already.
Tensor packed(Builder &b, const Tensor &value, const Packing &packing);

/// `items` along a new `axis`.
Tensor stacked(Builder &b, llvm::ArrayRef<Tensor> items, int64_t axis);
/// The rows of `stack`, one after another along their `axis`.
Tensor joinedRows(Builder &b, const Tensor &stack, int64_t axis);
Tensor moveAxis(Builder &b, const Tensor &x, int64_t from, int64_t to);

/// Whether the two are made of the same number of tensors, in the same way.
bool areOfOneKind(const Tensor &x, const Tensor &y);
/// The tensors of `values`, with those of each sequence in its place.
Tensors flattened(llvm::ArrayRef<Tensor> values);
/// Undoes `flattened`, for values of the same kinds as `like`.
Tensors regrouped(llvm::ArrayRef<Tensor> tensors, Tensors like);

/// Each of `values` with the packing that an earlier attempt noted for its position at `place`.
Tensors packedAsNoted(Builder &b, const std::string &place, llvm::ArrayRef<Tensor> values);
/// For values that must be of one kind, pair by pair. Throws `Retry` if packing makes them so, and
/// otherwise refuses with `advice` at the end.
void matchKinds(Builder &b, const std::string &place, llvm::ArrayRef<Tensor> first,
                llvm::ArrayRef<Tensor> second, llvm::function_ref<std::string()> advice);

} // namespace ferrule::importer
