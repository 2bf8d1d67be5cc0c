// One change to the IR, and the forms in which it is shown.
#pragma once

#include "mlir/IR/Location.h"
#include "mlir/IR/OperationSupport.h"

namespace provenance {

/// Names an operation for as long as it lives, across steps. It is never used again.
using OpId = uint64_t;

/// An operation as it was before a step, or as it is after.
struct OpRef {
  OpId id;
  mlir::OperationName name;
  mlir::Location loc;
  /// Before a step this is only a key: the operation may have been freed since.
  mlir::Operation *address;
  /// Its line in a dump, from 1; 0 until `citeLines` finds one.
  unsigned line = 0;
};

/// The IR as text, with weights elided, and the line on which each operation starts.
struct Dump {
  std::string text;
  llvm::DenseMap<mlir::Operation *, unsigned> lines;

  static Dump of(mlir::Operation *root, mlir::OpPrintingFlags flags = {});
  /// Lines count from 1, and come without their indentation.
  [[nodiscard]] llvm::StringRef line(unsigned number) const;

private:
  std::vector<size_t> starts;
};

struct Mutation {
  enum class Kind : uint8_t { Created, Erased, Modified, Moved, Transformed, Unfused, Fused };
  /// A block or a region is referred to by the operation that holds it.
  enum class Unit : uint8_t { Operation, Block, Region };

  Kind kind;
  Unit unit = Unit::Operation;
  llvm::SmallVector<OpRef, 1> from, to;
  /// What was modified, or which block or region is meant.
  std::string detail;

  /// A sentence: `arith.mulf #3 and arith.addf #4 are fused into math.fma #7`.
  void print(llvm::raw_ostream &stream) const;
  /// The operations' own lines, after `-` and `+`. Needs `citeLines`.
  void printDiff(llvm::raw_ostream &stream, const Dump &before, const Dump &after) const;
};

llvm::StringRef nameOf(Mutation::Kind kind);

void citeLines(llvm::MutableArrayRef<Mutation> mutations, const Dump &before, const Dump &after);

/// What made some mutations, and the files that their lines refer to. Only `pass` is required.
struct Step {
  std::string pass, pattern, dumpBefore, dumpAfter;
};

/// One JSON object a line.
void printJsonLines(llvm::raw_ostream &stream, const Step &step,
                    llvm::ArrayRef<Mutation> mutations);

/// Statements for the body of a Graphviz `digraph`: a node for each operation, and an edge from it
/// to what it became.
void printGraphviz(llvm::raw_ostream &stream, const Step &step, llvm::ArrayRef<Mutation> mutations);

} // namespace provenance
