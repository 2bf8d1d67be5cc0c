#include "analysis/Sources.h"
#include "editing/EditableModule.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace ferrule {
namespace {

std::string quoted(Operation *op) { return "'" + op->getName().getStringRef().str() + "'"; }

/// An operation outside `op` that reads a value which `op` defines or holds.
Operation *outsideUser(Operation *op) {
  Operation *found = nullptr;
  auto check = [&](Value value) {
    for (Operation *user : value.getUsers())
      if (!op->isAncestor(user))
        found = user;
  };
  op->walk([&](Operation *nested) {
    llvm::for_each(nested->getResults(), check);
    for (Region &region : nested->getRegions())
      for (Block &block : region)
        llvm::for_each(block.getArguments(), check);
  });
  return found;
}

/// A branch elsewhere would name blocks that can be erased without it.
void refuseBranch(Operation *op) {
  if (op->getNumSuccessors() > 0)
    throw EditError(quoted(op) + " is a branch, and cannot leave its region");
}

} // namespace

OpBuilder EditableModule::builderAt(Place place) {
  auto [handle, region, position] = place;
  if (region != kBefore && region != kAfter) {
    Block *block = get(place);
    bool isTerminated = !block->empty() && block->back().hasTrait<OpTrait::IsTerminator>();
    return {block, isTerminated ? std::prev(block->end()) : block->end()};
  }
  Operation *op = get(handle);
  if (!op->getBlock())
    throw EditError(quoted(op) + " is in no block, so nothing can stand beside it");
  return {op->getBlock(), std::next(op->getIterator(), region == kAfter ? 1 : 0)};
}

Type EditableModule::parseType(const std::string &text) {
  Type type;
  attempt([&] { return bool(type = mlir::parseType(text, context())); });
  return type;
}

void EditableModule::assign(Operation *op, const std::string &name, const std::string &text) {
  if (name.empty())
    throw EditError("an attribute needs a name");
  Attribute value;
  attempt([&] { return bool(value = parseAttribute(text, context())); });
  Attribute old = op->getAttr(name);
  op->setAttr(name, value);
  // An operation's own attribute silently drops a value of the wrong kind.
  if (op->getAttr(name) == value)
    return;
  if (old)
    op->setAttr(name, old);
  throw EditError("the attribute '" + name + "' of " + quoted(op) + " cannot be " + text);
}

void EditableModule::setAttribute(OpHandle op, const std::string &name, const std::string &text) {
  assign(get(op), name, text);
}

void EditableModule::removeAttribute(OpHandle handle, const std::string &name) {
  Operation *op = get(handle);
  if (!op->getAttr(name))
    return;
  op->removeAttr(name);
  if (op->getAttr(name))
    throw EditError(quoted(op) + " cannot do without its attribute '" + name + "'");
}

void EditableModule::setOperand(OpHandle handle, size_t number, ValueHandle value) {
  Operation *op = get(handle);
  if (number >= op->getNumOperands())
    throw EditError(quoted(op) + " has no operand " + std::to_string(number));
  op->setOperand(number, get(value));
}

void EditableModule::setType(ValueHandle value, const std::string &text) {
  get(value).setType(parseType(text));
}

void EditableModule::erase(OpHandle handle) {
  Operation *op = get(handle);
  if (op == module)
    throw EditError("the module cannot be erased");
  if (Operation *user = outsideUser(op))
    throw EditError(quoted(op) + " cannot be erased: " + quoted(user) + " still reads from it");
  op->walk([&](Operation *nested) {
    if (auto entry = handles.extract(nested))
      ops[entry.mapped()] = nullptr;
  });
  op->dropAllReferences();
  op->erase();
}

void EditableModule::move(OpHandle handle, Place place) {
  Operation *op = get(handle);
  OpBuilder builder = builderAt(place);
  if (op == module || op->isAncestor(builder.getBlock()->getParentOp()))
    throw EditError(quoted(op) + " cannot move into itself");
  refuseBranch(op);
  if (!op->getBlock())
    builder.insert(op);
  else if (builder.getInsertionPoint() != op->getIterator())
    op->moveBefore(builder.getBlock(), builder.getInsertionPoint());
}

/// A terminator is judged by its place, which the one that it replaces may still hold.
void EditableModule::verifyNew(Operation *op) {
  if (!op->hasTrait<OpTrait::IsTerminator>())
    attempt([&] { return succeeded(mlir::verify(op)); });
}

OpHandle EditableModule::create(Place place, const std::vector<OpHandle> &origins,
                                const std::string &name, const std::vector<ValueHandle> &operands,
                                const std::optional<std::vector<std::string>> &types,
                                const std::map<std::string, std::string> &attributes,
                                const std::vector<std::vector<std::string>> &regions) {
  OpBuilder builder = builderAt(place);
  auto known = RegisteredOperationName::lookup(name, context());
  if (!known)
    throw EditError("there is no operation '" + name + "'");
  SmallVector<Location> locs{builder.getUnknownLoc()};
  for (OpHandle origin : origins)
    locs.push_back(get(origin)->getLoc());
  Location loc = fuseSources(locs);
  auto values = llvm::map_to_vector(operands, [&](ValueHandle value) { return get(value); });
  auto parseTypes = [&](const std::vector<std::string> &texts) {
    return llvm::map_to_vector(texts, [&](const std::string &text) { return parseType(text); });
  };
  auto build = [&](ArrayRef<Type> results) {
    OperationState state(loc, *known);
    state.addOperands(values);
    state.addTypes(results);
    for (const std::vector<std::string> &arguments : regions)
      state.addRegion()->emplaceBlock().addArguments(parseTypes(arguments),
                                                     SmallVector<Location>(arguments.size(), loc));
    OwningOpRef<Operation *> op = builder.create(state);
    for (const auto &[key, text] : attributes)
      assign(*op, key, text);
    return op;
  };

  SmallVector<Type> results = parseTypes(types.value_or(std::vector<std::string>()));
  if (!types && known->hasInterface<InferTypeOpInterface>()) {
    OwningOpRef<Operation *> draft = build({});
    attempt([&] {
      if (failed(cast<InferTypeOpInterface>(*draft).inferReturnTypes(
              context(), loc, values, draft->getRawDictionaryAttrs(), draft->getPropertiesStorage(),
              draft->getRegions(), results)) ||
          llvm::is_contained(results, Type()))
        return succeeded(draft->emitOpError("needs its result types given"));
      return true;
    });
  }
  OwningOpRef<Operation *> op = build(results);
  if (regions.empty())
    verifyNew(*op);
  return handleOf(op.release());
}

std::vector<OpHandle> EditableModule::insert(Place place, const std::vector<OpHandle> &origins,
                                             const std::string &text,
                                             const std::map<std::string, ValueHandle> &values) {
  OpBuilder builder = builderAt(place);
  SmallVector<Location> locs{builder.getUnknownLoc()};
  for (OpHandle origin : origins)
    locs.push_back(get(origin)->getLoc());
  SmallVector<std::string> parameters;
  for (const auto &[name, value] : values)
    parameters.push_back("%" + name + ": " + typeOf(value));
  std::string source = "func.func @text(" + llvm::join(parameters, ", ") + ") { " + text + "\n}";
  Block parsed;
  attempt([&] {
    ParserConfig config(context(), /*verifyAfterParse=*/false);
    return succeeded(parseSourceString(source, &parsed, config, "text"));
  });
  Region &region = parsed.front().getRegion(0);
  if (!llvm::hasSingleElement(parsed) || !region.hasOneBlock() || region.front().empty())
    throw EditError("the text must be one or more operations, with no block of their own");
  Block &body = region.front();
  llvm::for_each(llvm::make_pointer_range(body), refuseBranch);

  Location loc = fuseSources(locs);
  body.walk([&](Operation *op) { op->setLoc(loc); });
  body.walk([&](Block *block) {
    for (BlockArgument argument : block->getArguments())
      argument.setLoc(loc);
  });
  for (auto [argument, entry] : llvm::zip(body.getArguments(), values))
    argument.replaceAllUsesWith(get(entry.second));
  auto inserted = llvm::to_vector(llvm::make_pointer_range(body));
  builder.getBlock()->getOperations().splice(builder.getInsertionPoint(), body.getOperations());
  try {
    for (Operation *op : inserted)
      verifyNew(op);
  } catch (const EditError &) {
    for (Operation *op : inserted)
      op->moveBefore(&body, body.end());
    throw;
  }
  std::vector<OpHandle> result;
  for (Operation *op : inserted)
    result.push_back(handleOf(op));
  return result;
}

OpHandle EditableModule::copy(OpHandle handle, std::optional<Place> place,
                              const std::vector<std::pair<ValueHandle, ValueHandle>> &mapping) {
  Operation *op = get(handle);
  refuseBranch(op);
  IRMapping values;
  for (auto [from, to] : mapping)
    values.map(get(from), get(to));
  return handleOf((place ? builderAt(*place) : OpBuilder(context())).clone(*op, values));
}

OpHandle EditableModule::adopt(EditableModule &other, OpHandle function) {
  Operation *original = other.get(function);
  if (!isa<func::FuncOp>(original))
    throw EditError("only a function can come from another module");
  other.attempt([&] { return succeeded(mlir::verify(original)); });
  // Printed as a whole file, it brings its weights along.
  OwningOpRef<Operation *> alone = original->clone();
  std::string text;
  llvm::raw_string_ostream stream(text);
  alone->print(stream, OpPrintingFlags().enableDebugInfo().assumeVerified());
  Block parsed;
  attempt([&] {
    ParserConfig config(context(), /*verifyAfterParse=*/false);
    return succeeded(parseSourceString(text, &parsed, config));
  });
  Operation *op = &parsed.front();
  op->remove();
  return handleOf(op);
}

} // namespace ferrule
