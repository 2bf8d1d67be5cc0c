// Marks: the attributes by which one pass tells a later one something about an operation that
// cannot hold the fact itself, such as an `scf.for`. Each has one type here, and the verifier
// checks every mark's place and value after each pass. A name in the `nn`, `loop` or `ferrule`
// namespace that is not listed here is an error.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace ferrule::mark {

/// A mark whose value is an `Attr`. An `of` gives null where there is none.
template <typename Attr> struct Valued {
  llvm::StringLiteral name;

  [[nodiscard]] bool isOn(mlir::Operation *op) const { return static_cast<bool>(of(op)); }
  [[nodiscard]] Attr of(mlir::Operation *op) const {
    return llvm::dyn_cast_or_null<Attr>(op->getDiscardableAttr(name));
  }
  [[nodiscard]] Attr of(mlir::FunctionOpInterface function, unsigned argument) const {
    return llvm::dyn_cast_or_null<Attr>(function.getArgAttr(argument, name));
  }
  void set(mlir::Operation *op, Attr value) const { op->setDiscardableAttr(name, value); }
  void set(mlir::FunctionOpInterface function, unsigned argument, Attr value) const {
    function.setArgAttr(argument, name, value);
  }
  /// Removes the mark, and gives its value.
  Attr takeFrom(mlir::Operation *op) const {
    return llvm::dyn_cast_or_null<Attr>(op->removeDiscardableAttr(name));
  }
};

/// A mark that is there or not.
struct Flag {
  llvm::StringLiteral name;

  [[nodiscard]] bool isOn(mlir::Operation *op) const {
    return static_cast<bool>(op->getDiscardableAttr(name));
  }
  [[nodiscard]] bool isOn(mlir::FunctionOpInterface function, unsigned argument) const {
    return static_cast<bool>(function.getArgAttr(argument, name));
  }
  void set(mlir::Operation *op) const {
    op->setDiscardableAttr(name, mlir::UnitAttr::get(op->getContext()));
  }
  void set(mlir::FunctionOpInterface function, unsigned argument) const {
    function.setArgAttr(argument, name, mlir::UnitAttr::get(function.getContext()));
  }
  /// Removes the mark, and says whether it was there.
  bool takeFrom(mlir::Operation *op) const {
    return static_cast<bool>(op->removeDiscardableAttr(name));
  }
};

// On the module.

/// The target's text; see `Target::of`.
constexpr Valued<mlir::StringAttr> kTarget{"ferrule.target"};
/// Pairs of a location and a reason; see `recordDecline`.
constexpr Valued<mlir::ArrayAttr> kDeclined{"ferrule.declined"};
/// The model converts from f16 or bf16, so its f32 weights may be such numbers.
constexpr Flag kHalfFloats{"ferrule.half_floats"};
/// The reference lowering has finished the module: use no instruction set's kernels.
constexpr Flag kReference{"loop.reference"};

// On a function.

/// The caller runs it.
constexpr Flag kEntry{"ferrule.entry"};
/// The model's inputs, outputs and dimensions; see `Signature`.
constexpr Valued<mlir::DictionaryAttr> kSignature{"ferrule.signature"};
/// With unbounded dimensions, once storage is planned: maps over the dimensions. The arena's size
/// is the sum of each one's greatest result.
constexpr Valued<mlir::ArrayAttr> kArenaSlots{"ferrule.arena_slots"};
/// The `layer` of the scope that it came from; see `loop::LayerInfo`.
constexpr Valued<mlir::DictionaryAttr> kLayer{"loop.layer"};
/// Where it runs: `"host"`, `"device"` or `"both"`.
constexpr Valued<mlir::StringAttr> kSide{"loop.side"};
/// It follows the packed calling convention.
constexpr Flag kPacked{"loop.packed"};

// On a function's argument.

/// An output of hand-written loop IR that has no signature. Such arguments come last.
constexpr Flag kOutput{"ferrule.output"};
/// The least and the greatest value of an index.
constexpr Valued<mlir::DenseI64ArrayAttr> kBounds{"ferrule.bounds"};
/// The arena. It is the entry function's last argument, once storage is planned.
constexpr Flag kArena{"loop.arena"};

// On any operation or argument.

/// What to call its value in C.
constexpr Valued<mlir::StringAttr> kName{"loop.name"};
/// The same, for each counter of an `scf.parallel`.
constexpr Valued<mlir::ArrayAttr> kCounterNames{"loop.name"};
/// The memory space of a buffer that has been flattened. Only the device can reach `"device"`.
constexpr Valued<mlir::Attribute> kMemory{"loop.memory"};
/// The output of a source node that its result equals; see `LayerTag`.
constexpr Valued<mlir::DictionaryAttr> kEquals{"ferrule.equals"};

// On a loop, a branch or a device region.

/// It is the model's own control flow, and holds layers; see `isControlFlow`.
constexpr Flag kControl{"ferrule.control"};
/// The iterations are independent, and `vectorize-loop` should take the loop.
constexpr Flag kVectorize{"loop.vectorize"};
/// The C compiler should unroll the loop fully.
constexpr Flag kUnroll{"loop.unroll"};
/// A loop over tiles, until its transfers are double-buffered.
constexpr Flag kStream{"loop.stream"};
/// Such a loop afterwards, until it is pipelined.
constexpr Flag kDoubleBuffered{"loop.double_buffered"};

// On a convolution, a matmul or a pool.

/// The platform's library computes it; see `LibraryCall`.
constexpr Valued<mlir::DictionaryAttr> kLibrary{"nn.library"};
/// It hardly ever runs: prefer small code to fast code.
constexpr Flag kCold{"loop.cold"};
/// The number of the operand to read through fast memory.
constexpr Valued<mlir::IntegerAttr> kStage{"loop.stage"};

// On other operations.

/// A fill of the padding around a buffer's contents: nothing earlier writes there.
constexpr Flag kBorder{"loop.border"};
/// An allocation that transfers fill: it must lie in fast memory.
constexpr Flag kFast{"loop.fast"};
/// The cast of a narrow loop counter to an index: the indices that are computed from it fit the
/// counter's type too.
constexpr Flag kNarrow{"loop.narrow"};
/// A number that keeps a view of the arena from being merged with an equal one, within one pass.
constexpr Valued<mlir::IntegerAttr> kDistinct{"loop.distinct"};

/// For the dialects' hooks.
mlir::LogicalResult verify(mlir::Operation *op, mlir::NamedAttribute mark);
mlir::LogicalResult verifyOnArgument(mlir::Operation *function, mlir::NamedAttribute mark);

/// Owns the marks that start with `ferrule.`, so that they are verified. It has no operations.
class FerruleDialect : public mlir::Dialect {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FerruleDialect)

  explicit FerruleDialect(mlir::MLIRContext *context)
      : Dialect(getDialectNamespace(), context, mlir::TypeID::get<FerruleDialect>()) {}
  static constexpr llvm::StringLiteral getDialectNamespace() { return "ferrule"; }

  mlir::LogicalResult verifyOperationAttribute(mlir::Operation *op,
                                               mlir::NamedAttribute mark) override {
    return verify(op, mark);
  }
  mlir::LogicalResult verifyRegionArgAttribute(mlir::Operation *op, unsigned, unsigned,
                                               mlir::NamedAttribute mark) override {
    return verifyOnArgument(op, mark);
  }
};

} // namespace ferrule::mark
