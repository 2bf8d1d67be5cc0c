// A model's interface, kept as the `ferrule.signature` attribute of its entry function `@main`.
//
// The function takes one index per symbolic dimension, then the inputs. On tensors it returns the
// outputs; once bufferized it takes them next, and once storage is planned the arena last. The new
// value of a state is an output on tensors, and is written to its input once bufferized.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AffineMap.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IntegerSet.h"

namespace ferrule {

/// A size that the caller chooses on each run, between inclusive bounds.
struct SymbolicDim {
  std::string name;
  int64_t min, max;
  /// The user gave no bound, so memory is not sized for `max`. That only keeps sizes in 64 bits,
  /// unless a condition says otherwise.
  bool isUnbounded = false;
  /// It is no extent of an input, but the most that the caller allows a size from the data.
  bool isRoom = false;
};

/// Something that the model needs of its dimensions.
struct SizeCondition {
  /// The values of `Signature::dims` that meet it.
  mlir::IntegerSet valid;
  /// Such as "height must be a multiple of 32".
  std::string text;
  /// The side of a branch that needs it, and checks it. If empty, a run checks it at its start.
  std::string branch;
};

/// The `kind` of a `loop.assert` that checks a condition in a branch.
constexpr llvm::StringLiteral kShapeError = "ShapeError";
/// That of one whose message is the name of a room, and which has `got` a size to fit into it.
constexpr llvm::StringLiteral kRoomError = "RoomError";

/// A size that the data decides on each run, such as the number of boxes that are kept.
struct DataSize {
  std::string name;
  int64_t min, max;
  /// Its greatest value, as a function of the symbolic dimensions.
  mlir::AffineExpr bound;
};

/// What an integer input or output stands for: `(x - zeroPoint) * scale`.
struct Quantization {
  float scale;
  int64_t zeroPoint;
};

struct TensorInfo {
  std::string name;
  /// A `name` from ferrule_element_types.h. Types in the IR are signless, and a bool is stored as
  /// an i8 that is 0 or 1.
  std::string dtype;
  /// One result per dimension. The symbols are `Signature::dims`, then `Signature::dataSizes`.
  mlir::AffineMap shape;
  std::optional<Quantization> quantization;
  /// For the input and the output that are one state: the name of the other.
  std::string state;
  /// For the output, which callers never see, that holds the value of each of the data sizes.
  bool holdsDataSizes = false;
  /// For a state that counts the rows of others: the most with which a run may start.
  std::optional<int64_t> mostRows;
};

struct Signature {
  llvm::SmallVector<SymbolicDim> dims;
  llvm::SmallVector<TensorInfo> inputs, outputs;
  llvm::SmallVector<DataSize> dataSizes;
  llvm::SmallVector<SizeCondition, 0> conditions;

  /// Reads the attribute. Without one, as in hand-written IR, it is derived from the function's
  /// type, which must then be static. A failure is reported at the function.
  static mlir::FailureOr<Signature> read(mlir::func::FuncOp entry);
  /// The signature of the function that takes `argument`, if it has the attribute.
  static std::optional<Signature> around(mlir::BlockArgument argument);
  static bool isPresent(mlir::func::FuncOp function);
  void write(mlir::func::FuncOp entry) const;

  /// The input or output that is argument `number` of the entry function, or null.
  [[nodiscard]] const TensorInfo *tensorOfArgument(unsigned number) const;

  /// Renumbers the later symbols. No shape or condition may use the dimension.
  void eraseDim(unsigned position, mlir::MLIRContext *context);

  [[nodiscard]] bool hasUnboundedDims() const;
  /// How many of the first `position` dimensions are rooms.
  [[nodiscard]] size_t roomsBefore(size_t position) const;
  [[nodiscard]] bool dependsOnData(const TensorInfo &tensor) const;
};

/// `@main`, or the only public function; null if there is neither.
mlir::func::FuncOp findEntry(mlir::ModuleOp module);

} // namespace ferrule
