// Constants and loops. BuilderMovement.cpp has the rest.
#include "import/build/Builder.h"

#include "analysis/Sources.h"
#include "import/build/Encoding.h"
#include "import/build/KnownValues.h"
#include "import/build/Limits.h"
#include "ir/Constants.h"
#include "ir/Marks.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Gives each dimension of `operand` that is not broadcast the size of its loop.
AffineMap lineUp(Builder &b, Operand &operand, const Shape &loops) {
  Tensor &tensor = operand.tensor;
  int64_t count = std::ssize(loops);
  Integers along = operand.loops.value_or(axisRange(count - tensor.rank(), count));
  require(std::ssize(along) == tensor.rank(), "an operand has rank {0}, not {1}", tensor.rank(),
          along.size());
  SmallVector<AffineExpr> subscripts;
  Shape shape;
  for (auto [size, loop] : llvm::zip(tensor.shape, along)) {
    bool exists = loop >= 0 && loop < count;
    bool spans =
        exists && (size.constant() == 1 ? size == loops[loop] : mustHaveValue(size, loops[loop]));
    require(spans || (exists && mustEqual(size, 1)), "shape {0} does not broadcast to {1}",
            tensor.shape, loops);
    subscripts.push_back(spans ? getAffineDimExpr(loop, b.context())
                               : getAffineConstantExpr(0, b.context()));
    shape.push_back(spans && size != loops[loop] ? loops[loop] : size);
  }
  tensor = b.conform(tensor, shape);
  return AffineMap::get(count, 0, subscripts, b.context());
}

/// The elements of `tensor`, if they are known at compile time.
std::optional<KnownTensor> knownElements(const Tensor &tensor, KnownValues &known) {
  if (!tensor.elements)
    return known.of(tensor.value);
  if (tensor.size().bounds().max > kMaxTableElements)
    return std::nullopt;
  return KnownTensor::ofConstant(tensor.elements);
}

} // namespace

Value Builder::valueOf(const Tensor &tensor) {
  return tensor.value ? tensor.value
                      : arith::ConstantOp::create(function.builder, location, tensor.elements);
}

Value Builder::sizeValue(const Dim &size) {
  AffineMap map = AffineMap::get(0, function.symbols.size(), size.toExpr(context()));
  SmallVector<Value> operands(function.symbols);
  affine::canonicalizeMapAndOperands(&map, &operands);
  return function.builder.createOrFold<affine::AffineApplyOp>(location, map, operands);
}

Dim Builder::sizeFromData(const Scalar &value, const Dim &most) {
  if (most.constant() == 0)
    return 0;
  // In 64 bits first, since an index may have only 32.
  Value index = clamp(value.to(DType::I64), 0, most).to(DType::Index).stored();
  // Later stages find the size's bounds in these.
  OpBuilder &outer = function.builder;
  AffineExpr first = outer.getAffineSymbolExpr(0);
  index = affine::AffineMaxOp::create(
      outer, location, AffineMap::get(0, 1, {first, outer.getAffineConstantExpr(0)}, context()),
      index);
  Value limit = sizeValue(most);
  index = affine::AffineMinOp::create(
      outer, location, AffineMap::get(0, 2, {first, outer.getAffineSymbolExpr(1)}, context()),
      ValueRange{index, limit});
  return sizeOfIndex(index, most);
}

Dim Builder::sizeOfIndex(Value index, const Dim &most) {
  std::string name = sourcesOf(location).front().name + "_size";
  while (llvm::any_of(function.dataSizes, [&](const Dim &other) { return other.str() == name; }))
    name += "_";
  Dim size = Dim::dataSize(function.symbols.size(), name, most, function.conditions);
  function.symbols.push_back(index);
  function.dataSizes.push_back(size);
  function.known.bindSymbol(index, size);
  return size;
}

SmallVector<OpFoldResult> Builder::mixedSizes(const Shape &sizes) {
  return llvm::map_to_vector(sizes, [&](const Dim &size) -> OpFoldResult {
    if (std::optional<int64_t> value = size.constant())
      return inner.getIndexAttr(*value);
    return sizeValue(size);
  });
}

Value Builder::empty(DType type, const Shape &shape) {
  Type element = tensorType(type, shape, context()).getElementType();
  return tensor::EmptyOp::create(function.builder, location, mixedSizes(shape), element);
}

Tensor Builder::constant(DType type, const Shape &shape,
                         function_ref<void(MutableArrayRef<char>)> fill) {
  TypedAttr elements = createElements(tensorType(type, shape, context()), fill);
  if (auto blob = dyn_cast<DenseResourceElementsAttr>(elements))
    function.blobs.push_back(blob);
  return {type, shape, nullptr, elements};
}

Tensor Builder::realConstant(DType type, const Shape &shape, ArrayRef<double> values) {
  require(isFloat(type), "needs floats, not {0}", type);
  return constant(type, shape, [&](MutableArrayRef<char> bytes) {
    if (type == DType::F32)
      llvm::copy(values, reinterpret_cast<float *>(bytes.data()));
    else
      llvm::copy(values, reinterpret_cast<double *>(bytes.data()));
  });
}

Tensor Builder::integerTensor(const Shape &shape, ArrayRef<Dim> values) {
  if (allFixed(values))
    return constant(DType::I64, shape, [&](MutableArrayRef<char> bytes) {
      llvm::transform(values, reinterpret_cast<int64_t *>(bytes.data()),
                      [](const Dim &value) { return *value.constant(); });
    });
  Tensor list = generate({std::ssize(values)}, [&](Scalars i) {
    Scalar chosen = scalar(DType::I64, values.back());
    for (auto [position, value] : llvm::enumerate(values.drop_back()))
      chosen = select(equal(i[0], position), value, chosen);
    return chosen;
  });
  return reshape(list, shape);
}

Tensor Builder::nothing(DType type, const Shape &shape) {
  if (tensorType(type, shape, context()).hasStaticShape())
    return constant(type, shape, [](MutableArrayRef<char>) {});
  return {type, shape, empty(type, shape)};
}

Tensor Builder::fill(const Shape &shape, const Scalar &value) {
  if (product(shape).constant() == 0)
    return nothing(value.type(), shape);
  Value element = value.stored();
  auto op = linalg::FillOp::create(function.builder, location, element, empty(value.type(), shape));
  op->getRegion(0).walk([&](Operation *nested) { nested->setLoc(location); });
  return {value.type(), shape, op.getResult(0)};
}

std::optional<SmallVector<double>> Builder::knownReals(const Tensor &tensor) {
  if (isEncoded(tensor.type))
    return knownReals(cast(tensor, arithmeticType(tensor.type)));
  std::optional<KnownTensor> elements = knownElements(tensor, function.known);
  if (!elements || elements->hasSymbols())
    return std::nullopt;
  return llvm::to_vector_of<double>(elements->numbers(isUnsigned(tensor.type)));
}

std::optional<Shape> Builder::knownSizes(const Tensor &tensor) {
  require(!isFloat(tensor.type) && !isEncoded(tensor.type), "needs integers, not {0}", tensor.type);
  std::optional<KnownTensor> elements = knownElements(tensor, function.known);
  if (!elements)
    return std::nullopt;
  Shape values;
  for (int64_t i = 0; i < elements->size(); ++i) {
    Element element = (*elements)[i];
    if (isUnsigned(tensor.type)) {
      uint64_t number = element.integer & llvm::maxUIntN(bitsOf(tensor.type));
      element.integer = static_cast<int64_t>(std::min<uint64_t>(number, INT64_MAX));
    }
    values.push_back(function.known.toSize(element));
  }
  return values;
}

SmallVector<std::string> Builder::unknownInputs(const Tensor &tensor) {
  SmallVector<std::string> names;
  if (tensor.value)
    for (Value argument : function.known.unknownArguments(tensor.value))
      for (const Source &source : sourcesOf(argument.getLoc()))
        if (source.op == "input")
          names.push_back(source.name);
  return names;
}

Tensor Builder::folded(const Tensor &tensor) {
  std::optional<KnownTensor> elements =
      tensor.value ? function.known.of(tensor.value) : std::nullopt;
  if (!elements || elements->hasSymbols())
    return tensor;
  return constant(tensor.type, tensor.shape, [&](MutableArrayRef<char> bytes) {
    llvm::copy(elements->bytes(), bytes.data());
  });
}

Tensor Builder::buildLoops(const Shape &loops, ArrayRef<int64_t> reduced,
                           ArrayRef<Operand> operands, const Scalar *initial, Body body) {
  Shape shape;
  SmallVector<AffineExpr> kept;
  SmallVector<utils::IteratorType> iterators(loops.size(), utils::IteratorType::reduction);
  for (auto [loop, size] : llvm::enumerate(loops)) {
    if (llvm::is_contained(reduced, loop))
      continue;
    shape.push_back(size);
    kept.push_back(inner.getAffineDimExpr(loop));
    iterators[loop] = utils::IteratorType::parallel;
  }

  // The body comes first, since it decides the result's type and may need constants of its own.
  auto block = std::make_unique<Block>();
  OpBuilder::InsertionGuard guard(inner);
  inner.setInsertionPointToEnd(block.get());
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  auto addArgument = [&](DType type) {
    return Scalar(*this, block->addArgument(storageType(type, context()), location), type);
  };
  auto addInput = [&](const Tensor &tensor, AffineMap map) {
    inputs.push_back(valueOf(tensor));
    maps.push_back(map);
    return addArgument(tensor.type);
  };
  SmallVector<Scalar> elements;
  for (Operand operand : operands) {
    AffineMap map = lineUp(*this, operand, loops);
    const Tensor &tensor = operand.tensor;
    bool isInlined = tensor.elements && tensor.hasOneElement();
    elements.push_back(isInlined ? load(tensor, {}) : addInput(tensor, map));
  }
  // A loop takes its extent from an operand, so one that only `index` sees needs a stand-in.
  for (int64_t loop : reduced) {
    if (llvm::any_of(maps, [&](AffineMap map) { return map.isFunctionOfDim(loop); }))
      continue;
    Builder outside = at(location);
    Operand extent(outside.fill({loops[loop]}, outside.scalar(DType::U8, 0)), {loop});
    AffineMap map = lineUp(*this, extent, loops);
    addInput(extent.tensor, map);
  }
  if (initial)
    elements.push_back(addArgument(initial->type()));
  Scalar result = body(elements);
  if (initial)
    result = result.as(*this, initial->type());
  else
    addArgument(result.type());
  linalg::YieldOp::create(inner, location, result.stored());

  DType type = result.type();
  if (product(shape).constant() == 0)
    return nothing(type, shape);
  Value output = initial ? at(location).fill(shape, *initial).value : empty(type, shape);
  if (product(loops).constant() == 0)
    return {type, shape, output};
  maps.push_back(AffineMap::get(loops.size(), 0, kept, context()));
  auto op = linalg::GenericOp::create(function.builder, location, output.getType(), inputs, output,
                                      maps, iterators);
  op.getRegion().push_back(block.release());
  return {type, shape, op.getResult(0)};
}

Tensor Builder::compute(const Shape &shape, ArrayRef<Operand> operands, Body body) {
  return buildLoops(shape, {}, operands, nullptr, body);
}

Tensor Builder::map(ArrayRef<Tensor> tensors, Body body) {
  Shape shape;
  for (const Tensor &tensor : tensors)
    shape = broadcastShapes(shape, tensor.shape);
  return compute(shape, SmallVector<Operand, 2>(tensors), body);
}

Tensor Builder::map(const Tensor &x, function_ref<Scalar(Scalar)> body) {
  return compute(x.shape, {x}, [&](Scalars elements) { return body(elements[0]); });
}

Tensor Builder::generate(const Shape &shape, Body body) {
  return compute(shape, {}, [&](Scalars) { return body(indices(0, std::ssize(shape))); });
}

Tensor Builder::accumulate(const Shape &loops, ArrayRef<int64_t> reduced,
                           ArrayRef<Operand> operands, const Scalar &initial, Step step) {
  Scalar start(*this, initial.stored(), initial.type());
  return buildLoops(loops, reduced, operands, &start,
                    [&](Scalars elements) { return step(elements.back(), elements.drop_back()); });
}

Tensor Builder::cast(const Tensor &x, DType type) {
  if ((x.type == DType::F16 || x.type == DType::BF16) && type == DType::F32)
    if (auto module = function.builder.getBlock()->getParent()->getParentOfType<ModuleOp>())
      mark::kHalfFloats.set(module);
  if (x.elements && isEncoded(x.type) && x.type != type) {
    DType wide = arithmeticType(x.type);
    TypedAttr &values = function.decoded[x.type][x.elements];
    if (!values)
      values = constant(wide, x.shape, [&](MutableArrayRef<char> bytes) {
                 decodeAll(context(), x.type, ConstantData::of(x.elements)->bytes(), bytes);
               }).elements;
    return cast({wide, x.shape, nullptr, values}, type);
  }
  return x.type == type ? x : map(x, [&](const Scalar &element) { return element.to(type); });
}

Scalar Builder::index(int64_t loop) {
  return {*this, linalg::IndexOp::create(inner, location, loop), DType::Index};
}

SmallVector<Scalar> Builder::indices(int64_t first, int64_t last) {
  return llvm::map_to_vector(axisRange(first, last), [&](int64_t loop) { return index(loop); });
}

Scalar Builder::load(const Tensor &tensor, Scalars subscripts) {
  if (tensor.elements && tensor.hasOneElement()) {
    TypedAttr number = attributeOf(KnownTensor::ofConstant(tensor.elements)[0],
                                   storageType(tensor.type, context()));
    return {*this, arith::ConstantOp::create(inner, location, number), tensor.type};
  }
  // No subscript is in bounds, so the element is never chosen.
  if (tensor.isEmpty())
    return scalar(tensor.type, 0);
  // A buffer has room for the most that the data can ask for.
  for (const Dim &size : tensor.shape)
    require(mustBeAtMost(1, size.capacity()), "cannot index shape {0}, which may be empty",
            tensor.shape);
  SmallVector<Value> values = llvm::map_to_vector(
      subscripts, [&](const Scalar &i) { return i.as(*this, DType::Index).stored(); });
  return {*this, tensor::ExtractOp::create(inner, location, valueOf(tensor), values), tensor.type};
}

} // namespace ferrule::importer
