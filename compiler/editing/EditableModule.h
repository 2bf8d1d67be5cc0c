// A module that a script reads and edits through handles. Each call checks its handles and refuses
// an edit that would leave a dangling pointer, so no sequence of calls can crash. The IR may be
// invalid between edits.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

namespace mlir {
class Block;
class MLIRContext;
class OpBuilder;
class Operation;
class Type;
class Value;
} // namespace mlir

namespace ferrule {

struct EditError : std::runtime_error {
  enum class Kind : uint8_t { Invalid, Stale, Crash };
  explicit EditError(const std::string &message, Kind kind = Kind::Invalid)
      : runtime_error(message), kind(kind) {}
  Kind kind;
};

/// Never used again after its operation is gone.
using OpHandle = size_t;
/// The operation that holds the block, the number of the region, and the block's position in it.
using BlockHandle = std::tuple<OpHandle, int, size_t>;
/// A block and the number of an argument; or with the region `kResult`, a result of the operation.
using ValueHandle = std::tuple<OpHandle, int, size_t, size_t>;
/// The end of a block, ahead of any terminator; or with `kBefore` or `kAfter`, beside the
/// operation.
using Place = BlockHandle;
constexpr int kResult = -1, kBefore = -1, kAfter = -2;

/// An attribute in terms that need no context.
struct AttributeTree {
  /// bool, integer, float, string, type, elements, numbers, array, dictionary or other.
  std::string kind;
  /// The type of a number or of elements.
  std::string type;
  /// The bytes of a string or of elements; for the other leaves, their text.
  std::string data;
  std::vector<std::string> keys;
  std::vector<AttributeTree> children;
};

struct BufferFacts {
  ValueHandle value;
  OpHandle declaration;
  std::string space;
  /// The buffer that it is carved from, and where, if that is constant.
  std::optional<ValueHandle> storage;
  std::optional<int64_t> offset;
  /// At the largest symbolic dimensions.
  std::optional<int64_t> bytes;
  std::vector<ValueHandle> aliases;
  /// The operation, the number of the operand, whether it may read and whether it may write.
  std::vector<std::tuple<OpHandle, size_t, bool, bool>> uses;
};

class EditableModule {
public:
  /// Takes text or bytecode, into a context of its own. `name` stands for it in locations.
  EditableModule(const std::string &source, const std::string &name);
  /// Lends out the module of a running compile, until `release`.
  explicit EditableModule(mlir::Operation *borrowed);
  ~EditableModule();
  EditableModule(const EditableModule &) = delete;
  EditableModule &operator=(const EditableModule &) = delete;

  /// Makes every handle stale.
  void release();
  /// It shares nothing with this one, since passes free the weights that they replace.
  std::unique_ptr<EditableModule> clone();
  void verify();
  /// Takes passes as `ferrule-opt --pass-pipeline` does inside `builtin.module()`. Makes every
  /// handle stale.
  void runPasses(const std::string &passes);
  std::string print(OpHandle op, bool locations, bool weights, bool regions);

  // Queries.cpp
  OpHandle root();
  [[nodiscard]] bool isLive(OpHandle op) const { return op < ops.size() && ops[op]; }
  std::string name(OpHandle op);
  std::optional<BlockHandle> parent(OpHandle op);
  /// One count for each region.
  std::vector<size_t> blockCounts(OpHandle op);
  std::vector<OpHandle> operations(BlockHandle block);
  /// `op` and all that it holds, in pre-order; with a `name`, only those that have it.
  std::vector<OpHandle> walk(OpHandle op, const std::string &name);
  std::vector<ValueHandle> operands(OpHandle op);
  std::vector<BlockHandle> successors(OpHandle op);
  size_t resultCount(OpHandle op);
  size_t argumentCount(BlockHandle block);
  std::string typeOf(ValueHandle value);
  std::string nameOf(ValueHandle value);
  std::vector<std::pair<OpHandle, size_t>> uses(ValueHandle value);
  std::vector<std::string> sources(OpHandle op);
  std::vector<std::string> attributeNames(OpHandle op);
  std::optional<AttributeTree> attribute(OpHandle op, const std::string &name);

  // Buffers.cpp
  std::vector<BufferFacts> buffers(OpHandle function);

  // Edits.cpp. Types and attributes are text. A new operation stands for the sources of `origins`.
  void setAttribute(OpHandle op, const std::string &name, const std::string &text);
  void removeAttribute(OpHandle op, const std::string &name);
  void setOperand(OpHandle op, size_t number, ValueHandle value);
  void setType(ValueHandle value, const std::string &text);
  void erase(OpHandle op);
  void move(OpHandle op, Place place);
  /// Without `types` they are inferred. Each region is one block, given by its arguments' types.
  OpHandle create(Place place, const std::vector<OpHandle> &origins, const std::string &name,
                  const std::vector<ValueHandle> &operands,
                  const std::optional<std::vector<std::string>> &types,
                  const std::map<std::string, std::string> &attributes,
                  const std::vector<std::vector<std::string>> &regions);
  /// Inserts the operations of `text`, in which `%name` is `values[name]`.
  std::vector<OpHandle> insert(Place place, const std::vector<OpHandle> &origins,
                               const std::string &text,
                               const std::map<std::string, ValueHandle> &values);
  /// Without a place the copy is in no block, until it is moved to one.
  OpHandle copy(OpHandle op, std::optional<Place> place,
                const std::vector<std::pair<ValueHandle, ValueHandle>> &mapping);
  /// A copy, in no block, of a function of another module.
  OpHandle adopt(EditableModule &other, OpHandle function);

private:
  mlir::Operation *get(OpHandle handle);
  mlir::Block *get(BlockHandle handle);
  mlir::Value get(ValueHandle handle);
  OpHandle handleOf(mlir::Operation *op);
  BlockHandle handleOf(mlir::Block *block);
  ValueHandle handleOf(mlir::Value value);
  mlir::MLIRContext *context();
  mlir::OpBuilder builderAt(Place place);
  mlir::Type parseType(const std::string &text);
  void assign(mlir::Operation *op, const std::string &name, const std::string &text);
  void verifyNew(mlir::Operation *op);
  void dropHandles();

  /// Throws the diagnostics of `work` if it returns false. Upstream's parsers and verifiers trust
  /// their input in places, so a crash is thrown too.
  void attempt(const std::function<bool()> &work);

  std::unique_ptr<mlir::MLIRContext> ownContext;
  mlir::Operation *module = nullptr;
  /// By handle; null for one that is stale.
  std::vector<mlir::Operation *> ops;
  std::unordered_map<mlir::Operation *, OpHandle> handles;
};

} // namespace ferrule
