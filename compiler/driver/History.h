// What the passes did to each source operation: history.json, which `ferrule why` and
// `ferrule report` read. docs/debugging.md gives its format.
#pragma once

#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "emit/Program.h"
#include "provenance/IRMutationManager.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/JSON.h"

namespace ferrule {

/// It names the operations that a person would look for: tensor operations, layers, buffers and
/// tiles. Changes to the arithmetic and loops inside them are only counted.
class History {
public:
  explicit History(const provenance::IRMutationManager &manager) : manager(manager) {}

  /// The first step, which is the import, has no mutations: all its operations are new. Returns
  /// those mutations that it named.
  std::vector<const provenance::Mutation *>
  addStep(llvm::StringRef name, mlir::ModuleOp module,
          llvm::ArrayRef<provenance::Mutation> mutations,
          llvm::ArrayRef<DecisionListener::Decision> decisions, llvm::ArrayRef<Decline> declines);

  /// Keeps the whole text of `module`, with the sources of each line.
  void addListing(llvm::StringRef title, mlir::ModuleOp module);

  /// Notes which layer reads the result of which. The layers must still be scopes.
  void addLayerGraph(mlir::ModuleOp module);

  /// Notes which layers use which part of the fast memory. They too must still be scopes.
  void addFastBuffers(mlir::ModuleOp module);

  [[nodiscard]] bool isNamed(provenance::OpId id) const { return entryOf.contains(id); }

  /// Gives the file's text, and leaves nothing behind.
  std::string finish(const Program &program);

private:
  class Printer;

  /// Holds its items as text, which takes far less memory than their trees.
  class List {
  public:
    void add(const llvm::json::Value &item);
    [[nodiscard]] int64_t size() const { return count; }
    [[nodiscard]] bool empty() const { return count == 0; }
    /// Appends `,"key":[items]` to `file`, and forgets the items.
    void moveTo(std::string &file, llvm::StringRef key);

  private:
    std::string items;
    int64_t count = 0;
  };

  int64_t numberOf(mlir::Location loc);
  int64_t addEntry(provenance::OpId id, mlir::Operation *op, Printer &printer);
  llvm::json::Array takeRemovedSources(mlir::ModuleOp module);

  const provenance::IRMutationManager &manager;
  llvm::MapVector<mlir::Location, Source> sources;
  /// Each location, as indices into `sources`.
  llvm::MapVector<mlir::Location, llvm::SmallVector<int64_t, 2>> locations;
  /// The sources that some operation stood for after the last step.
  std::vector<bool> isAlive;
  /// The latest entry of `ops` for each named operation.
  llvm::DenseMap<provenance::OpId, int64_t> entryOf;
  List ops, steps, listings, edges, fastBuffers;
};

} // namespace ferrule
