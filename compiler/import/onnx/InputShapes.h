// The shapes of a model's inputs, from what it declares and what the user gives with --shape.
#pragma once

#include "analysis/Signature.h"
#include "import/build/Dim.h"
#include "import/onnx/Import.h"

namespace onnx {
class ModelProto;
class ValueInfoProto;
} // namespace onnx

namespace ferrule::importer {

class InputShapes {
public:
  /// Refuses an option that is malformed, names no input or contradicts the model.
  /// A dimension that no option covers has the range in the model's metadata under
  /// `ferrule.dim.NAME`, or else is 1 or more.
  InputShapes(const onnx::ModelProto &model, llvm::ArrayRef<const onnx::ValueInfoProto *> inputs,
              const ImportOptions &options);

  /// Refuses a dimension that needs a bound and has none, saying which option gives it one.
  [[nodiscard]] Shape shapeOf(const onnx::ValueInfoProto &input) const;
  /// The shape that the model declares for any value, if all of it is known.
  [[nodiscard]] std::optional<Shape> declaredShape(const onnx::ValueInfoProto &value) const;

  /// Symbol `i` of every size is `dims()[i]`.
  [[nodiscard]] llvm::ArrayRef<SymbolicDim> dims() const { return symbols; }

private:
  void bind(const onnx::ValueInfoProto &input, llvm::ArrayRef<Interval> ranges);
  void bindRemaining(const onnx::ModelProto &model, const onnx::ValueInfoProto &input);
  Dim sizeFor(std::string name, Interval range);

  bool allowsUnbounded;
  /// The greatest value of a dimension that has no bound.
  int64_t limit;
  llvm::SmallVector<SymbolicDim> symbols;
  /// By the input's name.
  llvm::StringMap<Shape> given;
  /// By `dim_param`.
  llvm::StringMap<Dim> named;
};

} // namespace ferrule::importer
