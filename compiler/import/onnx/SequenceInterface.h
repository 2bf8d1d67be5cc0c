// A model's callers see only tensors. Sequences and optionals cross its interface as these:
//
//   s              a sequence whose items have one shape, with its length as a new first axis
//   s.0, s.1, ...  the items of a sequence of a known length
//   s, s.ends2     an output's items joined along axis 2, and where each of them ends
//
// An optional is its content, or is left out if it is empty.
#pragma once

#include "import/build/Builder.h"
#include "import/onnx/Import.h"
#include "import/onnx/onnx.pb.h"

#include "llvm/ADT/StringSet.h"

namespace ferrule::importer {

/// Makes each input a tensor, and returns the names of those that stand for a whole sequence.
/// `--shape s.0=...` asks for a sequence's items, and `--const x=none`, which is taken out of
/// `options`, for an empty optional.
llvm::StringSet<> flattenInputs(onnx::GraphProto &graph, ImportOptions &options);

/// The sequence whose items are the rows of an input.
Tensor sequenceOfRows(Builder &b, const Tensor &rows);

/// The tensors that callers get for the output `name`, with their names.
llvm::SmallVector<std::pair<std::string, Tensor>, 1> flattenOutput(const std::string &name,
                                                                   const Tensor &value);

} // namespace ferrule::importer
