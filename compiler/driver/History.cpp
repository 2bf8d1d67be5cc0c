#include "driver/History.h"

#include "analysis/ControlFlow.h"
#include "ir/Constants.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/AsmState.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using provenance::Mutation;
namespace json = llvm::json;

namespace ferrule {
namespace {

constexpr int kFormat = 1;
constexpr size_t kLongestText = 400;
constexpr int64_t kMostPrintedElements = 8;

json::Value text(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

bool deservesName(Operation *op) {
  if (isa<loop::TileOp, loop::ScopeOp, func::FuncOp, memref::ViewOp, memref::GlobalOp>(op))
    return true;
  Operation *parent = op->getParentOp();
  auto scope = dyn_cast_or_null<loop::ScopeOp>(parent);
  auto function = dyn_cast_or_null<func::FuncOp>(parent);
  if (!(scope && scope.getLayer()) && !(function && function.isPublic()))
    return false;
  if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
    return !isa<tensor::EmptyOp>(op);
  return !op->hasTrait<OpTrait::IsTerminator>() && (op->getNumRegions() || !isPure(op));
}

} // namespace

/// Prints an operation on one line. Numbering the values walks the module, so it waits for a need.
class History::Printer {
public:
  explicit Printer(ModuleOp module) : module(module) {}

  std::string print(Operation *op) {
    if (!state)
      state.emplace(module,
                    OpPrintingFlags().assumeVerified().skipRegions().elideLargeElementsAttrs(
                        kMostPrintedElements));
    std::string line;
    llvm::raw_string_ostream stream(line);
    op->print(stream, *state);
    line = StringRef(line).split('\n').first.str();
    if (size_t maps = line.find("{indexing_maps"); maps != std::string::npos)
      line.erase(maps, line.find("} ", maps) - maps + 2);
    if (size_t body = line.find("{...}"); body < kLongestText)
      line.replace(body + 1, 3, summarizeBody(op));
    return line.size() > kLongestText ? line.substr(0, kLongestText) + "..." : line;
  }

private:
  /// Scalar arithmetic is what tells one generic or epilogue from another.
  static std::string summarizeBody(Operation *op) {
    SetVector<StringRef> names;
    if (isa<linalg::GenericOp, nn::AccumulatingOpInterface, nn::CompositeOp>(op))
      for (Operation &inner : op->getRegion(0).getOps())
        if (!inner.hasTrait<OpTrait::IsTerminator>() && !inner.hasTrait<OpTrait::ConstantLike>())
          names.insert(inner.getName().stripDialect());
    return names.empty() ? "..." : llvm::join(names, " ");
  }

  ModuleOp module;
  std::optional<AsmState> state;
};

void History::List::add(const json::Value &item) {
  llvm::raw_string_ostream(items) << (count++ == 0 ? "" : ",") << item;
}

void History::List::moveTo(std::string &file, StringRef key) {
  llvm::raw_string_ostream(file) << ",\"" << key << "\":[" << std::exchange(items, {}) << "]";
}

int64_t History::numberOf(Location loc) {
  auto [entry, isNew] = locations.try_emplace(loc);
  if (isNew) {
    for (const Source &source : sourcesOf(loc)) {
      auto *known = sources.try_emplace(source.toLocation(loc.getContext()), source).first;
      entry->second.push_back(known - sources.begin());
    }
  }
  return entry - locations.begin();
}

int64_t History::addEntry(provenance::OpId id, Operation *op, Printer &printer) {
  ops.add(json::Array{id, op->getName().getStringRef().str(), numberOf(op->getLoc()),
                      text(printer.print(op))});
  return entryOf[id] = ops.size() - 1;
}

json::Array History::takeRemovedSources(ModuleOp module) {
  isAlive.resize(sources.size(), steps.empty());
  SetVector<Location> present;
  module.walk([&](Operation *op) { present.insert(op->getLoc()); });
  auto numbers = llvm::map_to_vector(present, [&](Location loc) { return numberOf(loc); });
  std::vector<bool> wasAlive = std::exchange(isAlive, std::vector<bool>(sources.size()));
  for (int64_t number : numbers)
    for (int64_t source : locations.begin()[number].second)
      isAlive[source] = true;
  json::Array removed;
  for (size_t source = 0; source < wasAlive.size(); ++source)
    if (wasAlive[source] && !isAlive[source])
      removed.push_back(source);
  return removed;
}

std::vector<const Mutation *> History::addStep(StringRef name, ModuleOp module,
                                               ArrayRef<Mutation> mutations,
                                               ArrayRef<DecisionListener::Decision> decisions,
                                               ArrayRef<Decline> declines) {
  json::Array notes, reasons, records, inner;
  for (const DecisionListener::Decision &decision : decisions)
    notes.push_back(json::Array{numberOf(decision.loc), text(decision.text)});
  for (const Decline &decline : declines)
    reasons.push_back(json::Array{numberOf(decline.loc), text(decline.reason)});

  Printer printer(module);
  auto addRecord = [&](Mutation::Kind kind, json::Array from, json::Array to, StringRef detail) {
    records.push_back(json::Array{nameOf(kind), std::move(from), std::move(to), detail.str()});
  };
  if (steps.empty()) {
    // The importer's only notes are the nodes that it read, and the sources record those.
    notes.clear();
    module.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (deservesName(op))
        addRecord(Mutation::Kind::Created, {},
                  json::Array{addEntry(*manager.idOf(op), op, printer)}, "");
    });
  }

  // An operation may be in several mutations, which must all see its old entry and one new one.
  std::vector<json::Array> froms(mutations.size());
  for (auto [mutation, from] : llvm::zip(mutations, froms))
    for (const provenance::OpRef &ref : mutation.from)
      if (auto entry = entryOf.find(ref.id); entry != entryOf.end())
        from.push_back(entry->second);
  auto firstEntry = ops.size();
  std::vector<const Mutation *> named;
  llvm::MapVector<Location, int64_t> unnamed;
  json::Object counts;
  for (auto [mutation, from] : llvm::zip(mutations, froms)) {
    if (mutation.unit != Mutation::Unit::Operation)
      continue;
    json::Value &count = counts.try_emplace(nameOf(mutation.kind), 0).first->second;
    count = *count.getAsInteger() + 1;
    json::Array to;
    for (const provenance::OpRef &ref : mutation.to) {
      if (int64_t entry = entryOf.lookup_or(ref.id, -1); entry >= firstEntry)
        to.push_back(entry);
      else if (deservesName(ref.address))
        to.push_back(addEntry(ref.id, ref.address, printer));
    }
    if (from.empty() && to.empty()) {
      ++unnamed[(mutation.to.empty() ? mutation.from : mutation.to).front().loc];
      continue;
    }
    addRecord(mutation.kind, std::move(from), std::move(to), mutation.detail);
    named.push_back(&mutation);
  }
  for (auto [loc, count] : unnamed)
    inner.push_back(json::Array{numberOf(loc), count});

  bool changed = steps.empty() || !mutations.empty();
  json::Array removed = changed ? takeRemovedSources(module) : json::Array();
  steps.add(json::Object{{"name", name.str()},
                         {"counts", std::move(counts)},
                         {"mutations", std::move(records)},
                         {"inner", std::move(inner)},
                         {"decisions", std::move(notes)},
                         {"declines", std::move(reasons)},
                         {"removed", std::move(removed)}});
  return named;
}

void History::addListing(StringRef title, ModuleOp module) {
  auto dump = provenance::Dump::of(module, OpPrintingFlags().assumeVerified());
  std::vector<int64_t> lines(llvm::count(dump.text, '\n'), -1);
  // The operations of a body keep their own locations, but belong to the layer around them. A scope
  // may hold several layers' work.
  if (func::FuncOp entry = findEntry(module))
    for (Operation *layer : stepsOf(entry))
      layer->walk([&](Operation *op) {
        if (unsigned line = dump.lines.lookup(op); line > 0 && line <= lines.size())
          lines[line - 1] = numberOf((isa<loop::ScopeOp>(layer) ? op : layer)->getLoc());
      });
  listings.add(json::Object{
      {"title", title.str()}, {"text", text(dump.text)}, {"lines", json::Array(lines)}});
}

void History::addLayerGraph(ModuleOp module) {
  func::FuncOp entry = findEntry(module);
  if (!entry)
    return;
  DenseMap<Value, llvm::SmallSetVector<int64_t, 2>> writers;
  int64_t layer = 0;
  for (auto scope : stepsOf<loop::ScopeOp>(entry)) {
    if (!scope.getLayer())
      continue;
    // A buffer's first user writes it, even through an operation that declares no effects. A later
    // one that reads it is no producer, although it may fill its border.
    llvm::MapVector<Value, bool> isRead;
    scope.walk([&](Operation *op) {
      for (Value operand : op->getOperands()) {
        Value buffer =
            isa<MemRefType>(operand.getType()) ? loop::underlyingBuffer(operand) : nullptr;
        if (buffer && buffer.getDefiningOp<memref::ViewOp>() && !isPure(op))
          isRead[buffer] |= !hasEffect<MemoryEffects::Write>(op, operand);
      }
    });
    SetVector<int64_t> producers;
    for (auto [buffer, reads] : isRead) {
      if (reads && writers.contains(buffer))
        producers.insert_range(writers[buffer]);
      else
        writers[buffer].insert(layer);
    }
    for (int64_t producer : producers)
      edges.add(json::Array{producer, layer});
    ++layer;
  }
}

void History::addFastBuffers(ModuleOp module) {
  func::FuncOp entry = findEntry(module);
  if (!entry || entry.getOps<loop::FastMemoryOp>().empty())
    return;
  llvm::MapVector<memref::ViewOp, std::pair<int64_t, int64_t>> lives;
  int64_t layer = 0;
  for (auto scope : stepsOf<loop::ScopeOp>(entry)) {
    if (!scope.getLayer())
      continue;
    scope.walk([&](Operation *op) {
      for (Value operand : op->getOperands())
        if (auto view = loop::underlyingBuffer(operand).getDefiningOp<memref::ViewOp>();
            view && view.getSource().getDefiningOp<loop::FastMemoryOp>())
          lives.try_emplace(view, layer, layer).first->second.second = layer;
    });
    ++layer;
  }
  for (auto [view, life] : lives)
    fastBuffers.add(json::Object{
        {"location", numberOf(view.getLoc())},
        {"offset", getConstantIntValue(view.getByteShift()).value_or(0)},
        {"bytes", view.getType().getNumElements() * elementBytes(view.getType().getElementType())},
        {"first", life.first},
        {"last", life.second}});
}

std::string History::finish(const Program &program) {
  List layers, buffers, sourceList, locationList;
  for (const Layer &layer : program.layers)
    layers.add(numberOf(layer.loc));
  for (const ArenaBuffer &buffer : program.buffers)
    buffers.add(json::Object{{"location", numberOf(buffer.loc)},
                             {"offset", buffer.offset},
                             {"bytes", buffer.bytes},
                             {"first", buffer.firstLayer},
                             {"last", buffer.lastLayer}});
  for (const Source &source : llvm::make_second_range(sources))
    sourceList.add(json::Object{{"name", text(source.name)},
                                {"op", text(source.op)},
                                {"module", text(source.module)},
                                {"file", text(source.file)},
                                {"line", source.line}});
  for (const auto &numbers : llvm::make_second_range(locations))
    locationList.add(json::Array(numbers));
  std::string result = "{\"format\":" + std::to_string(kFormat);
  sourceList.moveTo(result, "sources");
  locationList.moveTo(result, "locations");
  ops.moveTo(result, "ops");
  steps.moveTo(result, "steps");
  listings.moveTo(result, "listings");
  layers.moveTo(result, "layers");
  edges.moveTo(result, "edges");
  buffers.moveTo(result, "buffers");
  fastBuffers.moveTo(result, "l2_buffers");
  result += "}\n";
  return result;
}

} // namespace ferrule
