#include "analysis/Sources.h"
#include "editing/EditableModule.h"
#include "ir/Constants.h"

#include "mlir/IR/BuiltinAttributes.h"

#include <charconv>

using namespace mlir;

namespace ferrule {
namespace {

template <typename Printable> std::string textOf(Printable printable) {
  std::string text;
  llvm::raw_string_ostream(text) << printable;
  return text;
}

AttributeTree numberTree(Type type, const APInt &value) {
  return {type.isInteger(1) ? "bool" : "integer", textOf(type),
          llvm::toString(value, 10, !type.isUnsignedInteger() && !type.isInteger(1))};
}

AttributeTree numberTree(Type type, double value) {
  std::array<char, 32> digits{};
  char *end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  return {"float", textOf(type), std::string(digits.data(), end)};
}

template <typename... Numbers> std::optional<AttributeTree> numbersTree(DenseArrayAttr array) {
  AttributeTree tree{"numbers", textOf(array.getElementType())};
  auto read = [&]<typename Number>(Number) {
    auto typed = dyn_cast<detail::DenseArrayAttrImpl<Number>>(array);
    for (Number number : typed ? typed.asArrayRef() : ArrayRef<Number>()) {
      if constexpr (std::is_floating_point_v<Number>)
        tree.children.push_back(numberTree(array.getElementType(), number));
      else
        tree.children.push_back(numberTree(array.getElementType(), APInt(64, number, true)));
    }
    return bool(typed);
  };
  return (read(Numbers()) || ...) ? std::optional(tree) : std::nullopt;
}

AttributeTree treeOf(Attribute attribute) {
  if (auto integer = dyn_cast<IntegerAttr>(attribute))
    return numberTree(integer.getType(), integer.getValue());
  if (auto real = dyn_cast<FloatAttr>(attribute))
    return numberTree(real.getType(), real.getValueAsDouble());
  if (auto string = dyn_cast<StringAttr>(attribute))
    return {"string", "", string.str()};
  if (isa<TypeAttr>(attribute))
    return {"type", "", textOf(attribute)};
  if (auto elements = dyn_cast<ElementsAttr>(attribute);
      elements && elements.getElementType().isIntOrIndexOrFloat() &&
      elements.getShapedType().hasStaticShape())
    if (std::optional<ConstantData> data = ConstantData::of(attribute))
      return {"elements", textOf(elements.getType()), {data->bytes().begin(), data->bytes().end()}};
  if (auto array = dyn_cast<DenseArrayAttr>(attribute))
    if (auto tree = numbersTree<bool, int8_t, int16_t, int32_t, int64_t, float, double>(array))
      return *tree;
  if (auto array = dyn_cast<ArrayAttr>(attribute)) {
    AttributeTree tree{"array"};
    llvm::transform(array, std::back_inserter(tree.children), treeOf);
    return tree;
  }
  if (auto dictionary = dyn_cast<DictionaryAttr>(attribute)) {
    AttributeTree tree{"dictionary"};
    for (NamedAttribute entry : dictionary) {
      tree.keys.push_back(entry.getName().str());
      tree.children.push_back(treeOf(entry.getValue()));
    }
    return tree;
  }
  return {"other", "", textOf(attribute)};
}

template <typename Range, typename Convert> auto listOf(Range &&range, Convert convert) {
  std::vector<decltype(convert(*range.begin()))> list;
  for (auto &&item : range)
    list.push_back(convert(item));
  return list;
}

} // namespace

std::string EditableModule::name(OpHandle op) { return get(op)->getName().getStringRef().str(); }

std::optional<BlockHandle> EditableModule::parent(OpHandle op) {
  Block *block = get(op)->getBlock();
  return block ? std::optional(handleOf(block)) : std::nullopt;
}

std::vector<size_t> EditableModule::blockCounts(OpHandle op) {
  return listOf(get(op)->getRegions(), [](Region &region) { return region.getBlocks().size(); });
}

std::vector<OpHandle> EditableModule::operations(BlockHandle block) {
  return listOf(*get(block), [&](Operation &op) { return handleOf(&op); });
}

std::vector<OpHandle> EditableModule::walk(OpHandle op, const std::string &name) {
  std::vector<OpHandle> found;
  get(op)->walk<WalkOrder::PreOrder>([&](Operation *nested) {
    if (name.empty() || nested->getName().getStringRef() == name)
      found.push_back(handleOf(nested));
  });
  return found;
}

std::vector<ValueHandle> EditableModule::operands(OpHandle op) {
  return listOf(get(op)->getOperands(), [&](Value value) { return handleOf(value); });
}

std::vector<BlockHandle> EditableModule::successors(OpHandle op) {
  return listOf(get(op)->getSuccessors(), [&](Block *block) { return handleOf(block); });
}

size_t EditableModule::resultCount(OpHandle op) { return get(op)->getNumResults(); }

size_t EditableModule::argumentCount(BlockHandle block) { return get(block)->getNumArguments(); }

std::string EditableModule::typeOf(ValueHandle value) { return textOf(get(value).getType()); }

std::string EditableModule::nameOf(ValueHandle handle) {
  Value value = get(handle);
  std::string text;
  llvm::raw_string_ostream stream(text);
  attempt([&] {
    value.printAsOperand(stream, OpPrintingFlags().useLocalScope());
    return true;
  });
  return text;
}

std::vector<std::pair<OpHandle, size_t>> EditableModule::uses(ValueHandle value) {
  return listOf(get(value).getUses(), [&](OpOperand &use) {
    return std::pair<OpHandle, size_t>(handleOf(use.getOwner()), use.getOperandNumber());
  });
}

std::vector<std::string> EditableModule::sources(OpHandle op) {
  return listOf(sourcesOf(get(op)->getLoc()), [](const Source &s) { return s.describe(); });
}

std::vector<std::string> EditableModule::attributeNames(OpHandle op) {
  return listOf(get(op)->getAttrDictionary(), [](NamedAttribute a) { return a.getName().str(); });
}

std::optional<AttributeTree> EditableModule::attribute(OpHandle op, const std::string &name) {
  Attribute found = get(op)->getAttr(name);
  return found ? std::optional(treeOf(found)) : std::nullopt;
}

} // namespace ferrule
