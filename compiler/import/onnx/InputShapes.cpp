#include "import/onnx/InputShapes.h"

#include "import/build/Limits.h"
#include "import/build/Refusal.h"
#include "import/build/ShapeOption.h"
#include "import/onnx/CacheInputs.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using Declared = onnx::TensorShapeProto::Dimension;

/// Sizes must fit in 64 bits even so. Attention squares a length, and the dimensions of one input
/// multiply.
int64_t limitFor(int64_t openAxes) {
  constexpr int64_t kBits[] = {24, 24, 16, 14};
  constexpr int64_t kBitsInAll = 44;
  return int64_t{1} << (openAxes < std::ssize(kBits) ? kBits[openAxes] : kBitsInAll / openAxes);
}

bool isFixed(const Declared &size) { return size.has_dim_value() && size.dim_value() >= 0; }

/// Empty for the placeholders that some exporters give to every unknown size.
StringRef nameOf(const Declared &size) {
  StringRef name = size.dim_param();
  return name == "?" || name == "None" || name == "-1" ? "" : name;
}

std::string spell(Interval range) {
  std::string text = std::to_string(range.min);
  if (range.max == kOpen)
    return text + "..";
  return range.min == range.max ? text : text + ".." + std::to_string(range.max);
}

std::string dimensionName(const onnx::ValueInfoProto &input, const Declared &size, size_t axis) {
  return nameOf(size).empty() ? llvm::formatv("{0}_dim{1}", input.name(), axis).str()
                              : nameOf(size).str();
}

SmallVector<std::string> openDimensions(ArrayRef<const onnx::ValueInfoProto *> inputs) {
  SmallVector<std::string> names;
  for (const onnx::ValueInfoProto *input : inputs)
    for (auto [axis, size] : llvm::enumerate(input->type().tensor_type().shape().dim()))
      if (std::string name = dimensionName(*input, size, axis);
          !isFixed(size) && !llvm::is_contained(names, name))
        names.push_back(name);
  return names;
}

/// The dimensions that are nothing but the lengths of caches, which are empty in the first run.
llvm::StringSet<> cacheLengths(const onnx::GraphProto &graph,
                               ArrayRef<const onnx::ValueInfoProto *> inputs) {
  llvm::StringMap<int64_t> caches = findCacheInputs(graph);
  llvm::StringSet<> lengths, others;
  for (const onnx::ValueInfoProto *input : inputs) {
    const auto &sizes = input->type().tensor_type().shape().dim();
    auto cache = caches.find(input->name());
    for (int axis = 0; axis < sizes.size(); ++axis) {
      bool isLength =
          cache != caches.end() && (cache->second == axis || cache->second == axis - sizes.size());
      (isLength ? lengths : others).insert(dimensionName(*input, sizes[axis], axis));
    }
  }
  for (StringRef name : others.keys())
    lengths.erase(name);
  return lengths;
}

/// A size that a node computes from its data is called after the node.
bool namesDataSize(const onnx::GraphProto &graph, StringRef name) {
  return llvm::any_of(graph.node(), [&](const onnx::NodeProto &node) {
    StringRef own = node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
    // The nodes in a function, and those with a name that is taken, add to it.
    return (!own.empty() && name.starts_with(own) && name.ends_with("_size") &&
            (name.size() == own.size() + 5 || name[own.size()] == '/' ||
             name[own.size()] == '#')) ||
           llvm::any_of(node.attribute(),
                        [&](const auto &attribute) { return namesDataSize(attribute.g(), name); });
  });
}

std::optional<SmallVector<Interval>> statedRange(const onnx::ModelProto &model, StringRef name) {
  for (const onnx::StringStringEntryProto &entry : llvm::reverse(model.metadata_props()))
    if (entry.key() == "ferrule.dim." + name.str() && !entry.value().empty())
      return parseRanges(entry.value(), entry.key());
  return std::nullopt;
}

/// A pair with a comma, as Python writes one, is the least size and the greatest.
Interval rangeOfDimension(StringRef name, StringRef sizes, StringRef option) {
  SmallVector<Interval> ranges = parseRanges(sizes, option);
  auto isOneSize = [](Interval range) { return range.min == range.max; };
  if (ranges.size() == 2 && sizes.contains(',') && isOneSize(ranges[0]) &&
      (isOneSize(ranges[1]) || ranges[1].max == kOpen)) {
    require(ranges[0].min <= ranges[1].max, "--shape {0}: the range is empty", option);
    return {ranges[0].min, ranges[1].max};
  }
  require(ranges.size() == 1, "--shape {0}: '{1}' is a dimension, so it takes one size or range",
          option, name);
  return ranges[0];
}

bool startsOpen(const Shape &shape) { return !shape.empty() && shape.front().isUnbounded(); }

} // namespace

InputShapes::InputShapes(const onnx::ModelProto &model,
                         ArrayRef<const onnx::ValueInfoProto *> inputs,
                         const ImportOptions &options, bool favoursLengths)
    : allowsUnbounded(options.allowsUnbounded), mayBeEmpty(cacheLengths(model.graph(), inputs)) {
  SmallVector<StringRef> names =
      llvm::map_to_vector(inputs, [](const auto *input) { return StringRef(input->name()); });
  llvm::StringMap<SmallVector<Interval>> requests;
  for (StringRef option : options.shapes) {
    auto [name, sizes] = option.rsplit('=');
    if (!option.contains('=')) {
      require(names.size() == 1, "--shape {0} must say which input it is for: {1}", option,
              llvm::join(names, ", "));
      sizes = option;
      name = names.front();
    }
    if (!llvm::is_contained(names, name)) {
      SmallVector<std::string> open = openDimensions(inputs);
      // A bound on a node's room is one on its sizes.
      std::string key = name.str();
      if (StringRef node = name.rtrim("0123456789");
          !llvm::is_contained(open, name) && node.consume_back("_room"))
        key = node.str() + "_size";
      require(llvm::is_contained(open, name) || namesDataSize(model.graph(), key),
              "--shape {0}: the model has no input '{1}'; its inputs are: {2}{3}{4}", option, name,
              llvm::join(names, ", "),
              open.empty() ? "" : "; its open dimensions are: ", llvm::join(open, ", "));
      require(wanted.try_emplace(key, rangeOfDimension(name, sizes, option)).second,
              "--shape is given twice for dimension '{0}'", name);
      continue;
    }
    require(requests.try_emplace(name, parseRanges(sizes, option)).second,
            "--shape is given twice for input '{0}'", name);
  }
  int64_t openAxes = 0;
  for (const onnx::ValueInfoProto *input : inputs) {
    auto request = requests.find(input->name());
    openAxes = std::max<int64_t>(
        openAxes,
        request != requests.end()
            ? llvm::count_if(request->second, [](Interval range) { return range.max == kOpen; })
            : llvm::count_if(input->type().tensor_type().shape().dim(), [&](const Declared &size) {
                return !isFixed(size) && wantedOr(nameOf(size), {0, kOpen}).max == kOpen;
              }));
  }
  limit = limitFor(openAxes);
  lengthLimit = favoursLengths && openAxes == 2 ? limitFor(1) : limit;
  // In the model's order, so that the order of the options does not change the interface.
  for (const onnx::ValueInfoProto *input : inputs)
    if (auto request = requests.find(input->name()); request != requests.end())
      bind(*input, request->second);
  for (const onnx::ValueInfoProto *input : inputs)
    if (!given.contains(input->name()) && input->type().tensor_type().has_shape())
      bindRemaining(model, *input);
}

std::optional<int64_t> InputShapes::boundOn(StringRef name) const {
  int64_t most = wantedOr(name, {0, kOpen}).max;
  return most == kOpen ? std::nullopt : std::optional(most);
}

bool InputShapes::isBatch(unsigned i) const {
  return llvm::any_of(llvm::make_second_range(given), [&](const Shape &shape) {
    return startsOpen(shape) && shape.front().symbols().contains(i) &&
           !allFixed(ArrayRef(shape).drop_front());
  });
}

Interval InputShapes::wantedOr(StringRef dimension, Interval fallback) const {
  return wanted.contains(dimension) ? wanted.at(dimension) : fallback;
}

void InputShapes::bindRemaining(const onnx::ModelProto &model, const onnx::ValueInfoProto &input) {
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(input.type().tensor_type().shape().dim())) {
    StringRef name = nameOf(size);
    if (isFixed(size) || named.contains(name)) {
      shape.push_back(isFixed(size) ? Dim(size.dim_value()) : named.at(name));
      continue;
    }
    std::string label = dimensionName(input, size, axis);
    SmallVector<Interval> range{{mayBeEmpty.contains(label) ? 0 : 1, kOpen}};
    range = statedRange(model, name).value_or(range);
    if (wanted.contains(label))
      range = {wanted.at(label)};
    require(!range.empty(), "the model's metadata gives dimension '{0}' no size", label);
    // `shapeOf` refuses it, at the input.
    if (range.front().max == kOpen && !allowsUnbounded)
      return;
    shape.push_back(sizeFor(label, range[0], startsOpen(shape)));
    if (!name.empty())
      named[name] = shape.back();
  }
  given[input.name()] = shape;
}

std::optional<int64_t> InputShapes::statedBoundOn(const onnx::ModelProto &model,
                                                  StringRef name) const {
  std::optional<SmallVector<Interval>> range = statedRange(model, name);
  if (named.contains(name) || !range || range->empty() || range->front().max == kOpen)
    return std::nullopt;
  return range->front().max;
}

Dim InputShapes::sizeFor(std::string name, Interval range, bool isLength) {
  if (range.min == range.max)
    return range.min;
  while (llvm::any_of(symbols, [&](const SymbolicDim &other) { return other.name == name; }))
    name += "_";
  bool isUnbounded = range.max == kOpen;
  require(allowsUnbounded || !isUnbounded, "on this target, dimension '{0}' needs an upper bound",
          name);
  if (isUnbounded) {
    require(range.min < limit, "dimension '{0}' needs an upper bound to start at {1}", name,
            range.min);
    range.max = isLength ? lengthLimit : limit;
    isFavoured |= range.max != limit;
  }
  symbols.push_back({name, range.min, range.max, isUnbounded});
  return Dim::symbol(symbols.size() - 1, name, range, isUnbounded);
}

void InputShapes::bind(const onnx::ValueInfoProto &input, ArrayRef<Interval> ranges) {
  const onnx::TypeProto::Tensor &type = input.type().tensor_type();
  require(!type.has_shape() || type.shape().dim_size() == std::ssize(ranges),
          "input '{0}' has {1} dimensions, but --shape gives {2}", input.name(),
          type.shape().dim_size(), ranges.size());
  Shape &shape = given[input.name()];
  for (auto [axis, range] : llvm::enumerate(ranges)) {
    const Declared &declared =
        type.has_shape() ? type.shape().dim(static_cast<int>(axis)) : Declared::default_instance();
    require(!isFixed(declared) || (range.min == range.max && range.min == declared.dim_value()),
            "the model fixes dimension {0} of input '{1}' at {2}, but --shape gives {3}; export "
            "the model with that dimension dynamic",
            axis, input.name(), declared.dim_value(), spell(range));
    StringRef name = nameOf(declared);
    std::string label = dimensionName(input, declared, axis);
    Interval alone = wantedOr(label, range);
    require(alone.min == range.min && alone.max == range.max,
            "--shape gives dimension '{0}' as both {1} and {2}", label, spell(alone), spell(range));
    if (name.empty()) {
      shape.push_back(sizeFor(label, range, startsOpen(shape)));
      continue;
    }
    if (!named.contains(name))
      named[name] = sizeFor(label, range, startsOpen(shape));
    shape.push_back(named[name]);
    Interval earlier = shape.back().bounds();
    if (shape.back().isUnbounded())
      earlier.max = kOpen;
    require(earlier.min == range.min && earlier.max == range.max,
            "--shape gives dimension '{0}' as both {1} and {2}", name, spell(earlier),
            spell(range));
  }
}

std::optional<Shape> InputShapes::declaredShape(const onnx::ValueInfoProto &value) const {
  if (!value.type().tensor_type().has_shape())
    return std::nullopt;
  Shape shape;
  for (const Declared &size : value.type().tensor_type().shape().dim()) {
    if (!isFixed(size) && !named.contains(nameOf(size)))
      return std::nullopt;
    shape.push_back(isFixed(size) ? Dim(size.dim_value()) : named.at(nameOf(size)));
  }
  return shape;
}

Shape InputShapes::shapeOf(const onnx::ValueInfoProto &input) const {
  if (given.contains(input.name()))
    return given.at(input.name());
  if (std::optional<Shape> shape = declaredShape(input))
    return *shape;
  const onnx::TypeProto::Tensor &type = input.type().tensor_type();
  require(type.has_shape(), "the model gives it no shape; pass one, as in --shape {0}=1x3x224x224",
          input.name());
  SmallVector<std::string> unbounded, fixed, ranged;
  for (auto [axis, size] : llvm::enumerate(type.shape().dim())) {
    StringRef name = nameOf(size);
    if (isFixed(size) || named.contains(name)) {
      fixed.push_back(isFixed(size) ? std::to_string(size.dim_value())
                                    : spell(named.at(name).bounds()));
      ranged.push_back(fixed.back());
      continue;
    }
    unbounded.push_back(std::to_string(axis) + (name.empty() ? "" : " ('" + name.str() + "')"));
    fixed.emplace_back(axis == 0 ? "1" : "64");
    ranged.emplace_back(axis == 0 ? "1..4" : "32..64");
  }
  refuse("{0} {1} {2} no bound, which this target needs; pass a size, as in --shape {3}={4}, or a "
         "range, as in --shape "
         "{3}={5}",
         unbounded.size() == 1 ? "dimension" : "dimensions", llvm::join(unbounded, ", "),
         unbounded.size() == 1 ? "has" : "have", input.name(), llvm::join(fixed, "x"),
         llvm::join(ranged, "x"));
}

} // namespace ferrule::importer
