// The shapes of a model's inputs, from what it declares and what the user gives with --shape.
#pragma once

#include "analysis/Signature.h"
#include "import/build/Dim.h"
#include "import/onnx/Import.h"

#include "llvm/ADT/StringSet.h"

namespace onnx {
class ModelProto;
class ValueInfoProto;
} // namespace onnx

namespace ferrule::importer {

/// Thrown to start the import again without `favoursLengths`, since a size may overflow.
struct RetryWithShorterLengths {};

class InputShapes {
public:
  /// Refuses an option that is malformed, names no input or contradicts the model.
  /// A dimension that no option covers has the range in the model's metadata under
  /// `ferrule.dim.NAME`, or else is 1 or more. The length of a cache may also be 0.
  /// With `favoursLengths`, the length in a batch of sequences may be as great as one on its own.
  InputShapes(const onnx::ModelProto &model, llvm::ArrayRef<const onnx::ValueInfoProto *> inputs,
              const ImportOptions &options, bool favoursLengths);

  /// Whether `favoursLengths` made a difference.
  [[nodiscard]] bool hasFavouredLength() const { return isFavoured; }

  /// Refuses a dimension that needs a bound and has none, saying which option gives it one.
  [[nodiscard]] Shape shapeOf(const onnx::ValueInfoProto &input) const;
  /// The shape that the model declares for any value, if all of it is known.
  [[nodiscard]] std::optional<Shape> declaredShape(const onnx::ValueInfoProto &value) const;

  /// The upper end of the range that an option gives the data size `name`.
  [[nodiscard]] std::optional<int64_t> boundOn(llvm::StringRef name) const;

  /// That of the range in the model's metadata for a dimension that no input has.
  [[nodiscard]] std::optional<int64_t> statedBoundOn(const onnx::ModelProto &model,
                                                     llvm::StringRef name) const;

  /// Whether symbol `i` is the first axis of an input that has another open one.
  [[nodiscard]] bool isBatch(unsigned i) const;

  /// Symbol `i` of every size is `dims()[i]`.
  [[nodiscard]] llvm::ArrayRef<SymbolicDim> dims() const { return symbols; }

private:
  void bind(const onnx::ValueInfoProto &input, llvm::ArrayRef<Interval> ranges);
  [[nodiscard]] Interval wantedOr(llvm::StringRef dimension, Interval fallback) const;
  void bindRemaining(const onnx::ModelProto &model, const onnx::ValueInfoProto &input);
  /// `isLength` says that it is not the first axis of its input, and the first is not fixed.
  Dim sizeFor(std::string name, Interval range, bool isLength);

  bool allowsUnbounded;
  llvm::StringSet<> mayBeEmpty;
  /// The greatest value of a dimension that has no bound.
  int64_t limit, lengthLimit;
  bool isFavoured = false;
  /// What the options give for single dimensions, by name.
  llvm::StringMap<Interval> wanted;
  llvm::SmallVector<SymbolicDim> symbols;
  /// By the input's name.
  llvm::StringMap<Shape> given;
  /// By `dim_param`.
  llvm::StringMap<Dim> named;
};

} // namespace ferrule::importer
