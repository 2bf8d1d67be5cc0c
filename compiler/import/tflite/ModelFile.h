// A verified `.tflite` file. The verifier checks its structure, and this class what its numbers
// refer to.
#pragma once

#include "import/build/Builder.h"
#include "import/tflite/Format_generated.h"

namespace ferrule::importer::tflite {

/// A tensor, and what its integers stand for: `(x - zeroPoint) * scale`.
struct ModelTensor : Tensor {
  /// Both are empty, or have one entry, or one for each index of `axis`.
  llvm::SmallVector<float, 1> scales;
  llvm::SmallVector<int64_t, 1> zeroPoints;
  int64_t axis = 0;
  /// The file has it as uint8, and it is held as int8, with 128 less in every element and zero
  /// point.
  bool isLowered = false;

  [[nodiscard]] bool isQuantized() const { return !scales.empty(); }
  /// Both refuse a tensor that has not exactly one.
  [[nodiscard]] float scale() const;
  [[nodiscard]] int64_t zeroPoint() const;
  /// Other elements that stand for numbers in the same way.
  [[nodiscard]] ModelTensor holding(const Tensor &other) const {
    return {other, scales, zeroPoints, axis, isLowered};
  }
  /// The elements as the file means them.
  [[nodiscard]] ModelTensor raised(Builder &builder) const;
  /// Its description alone, likewise.
  [[nodiscard]] ModelTensor asInFile() const;
  [[nodiscard]] DType typeInFile() const { return isLowered ? DType::U8 : type; }
};

/// uint8 as int8 that is 128 less, or the reverse.
Tensor flipSign(Builder &builder, const Tensor &x);

/// The elements of a list that the file may leave out.
template <typename T> auto listOf(const flatbuffers::Vector<T> *list) {
  llvm::SmallVector<decltype(list->Get(0))> items;
  for (flatbuffers::uoffset_t i = 0; list && i < list->size(); ++i)
    items.push_back(list->Get(i));
  return items;
}

/// Refuses an index that is not in `list`, which holds what `what` names.
template <typename T>
auto entryOf(const flatbuffers::Vector<T> *list, int64_t index, llvm::StringRef what) {
  require(list && index >= 0 && index < list->size(),
          "the file is damaged: it refers to {0} {1}, which it does not have", what, index);
  return list->Get(index);
}

inline llvm::StringRef textOf(const flatbuffers::String *text) {
  return text ? llvm::StringRef(text->c_str(), text->size()) : "";
}

class ModelFile {
public:
  /// `bytes` must outlive it. With `lowersUnsigned`, quantised uint8 is described as int8.
  ModelFile(llvm::StringRef bytes, bool lowersUnsigned);

  [[nodiscard]] const file::Graph &graph(int64_t index) const {
    return *entryOf(model->graphs(), index, "subgraph");
  }
  [[nodiscard]] file::Code codeOf(const file::Operator &op) const;
  /// As in `CONV_2D`, or the name of a custom operator.
  [[nodiscard]] std::string nameOf(const file::Operator &op) const;

  /// The type, shape and scales of `tensor`, with no value.
  [[nodiscard]] ModelTensor describe(const file::Tensor &tensor) const;
  /// Null unless the file holds the elements of `tensor`.
  std::optional<ModelTensor> constant(Builder &builder, const file::Tensor &tensor) const;

private:
  llvm::StringRef bytes;
  bool lowersUnsigned;
  const file::Model *model;
};

} // namespace ferrule::importer::tflite
