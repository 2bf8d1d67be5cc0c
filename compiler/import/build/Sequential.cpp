#include "import/build/Sequential.h"

#include "ir/Sequential.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace ferrule::importer {

SmallVector<Value> Array::locate(Scalars subscripts) const {
  SmallVector<Scalar> point(origin.empty() ? subscripts : Scalars(origin));
  if (!origin.empty())
    point[lineAxis] = subscripts.front();
  return llvm::map_to_vector(point,
                             [&](const Scalar &i) { return i.as(*owner, DType::Index).stored(); });
}

Scalar Array::load(Scalars subscripts) const {
  SmallVector<Value> point = locate(subscripts);
  return {*owner, memref::LoadOp::create(owner->ir(), owner->loc(), buffer, point), dtype};
}

void Array::store(Scalars subscripts, const Scalar &value) const {
  Value element = value.as(*owner, dtype).stored();
  SmallVector<Value> point = locate(subscripts);
  memref::StoreOp::create(owner->ir(), owner->loc(), element, buffer, point);
}

Array Array::line(Scalars point, int64_t axis) const {
  Array result = *this;
  result.origin.assign(point.begin(), point.end());
  result.lineAxis = axis;
  return result;
}

Array Steps::variable(const Scalar &initial) {
  auto type = MemRefType::get({}, storageType(initial.type(), b.context()));
  Array slot(b, memref::AllocaOp::create(b.ir(), b.loc(), type), initial.type());
  slot.store(initial);
  return slot;
}

void Steps::forRange(const Scalar &first, const Scalar &last,
                     function_ref<void(const Scalar &)> body) {
  Value lower = first.as(b, DType::Index).stored();
  Value upper = last.as(b, DType::Index).stored();
  Value step = b.scalar(DType::Index, 1).stored();
  auto loop = scf::ForOp::create(b.ir(), b.loc(), lower, upper, step);
  OpBuilder::InsertionGuard guard(b.ir());
  b.ir().setInsertionPointToStart(loop.getBody());
  body(Scalar(b, loop.getInductionVar(), DType::Index));
}

void Steps::forEach(ArrayRef<Dim> shape, function_ref<void(Scalars)> body) {
  if (shape.empty())
    return body({});
  forEach(shape.drop_back(), [&](Scalars outer) {
    auto visit = [&](const Scalar &i) {
      SmallVector<Scalar> point(outer);
      point.push_back(i);
      body(point);
    };
    if (shape.back().constant() == 1)
      visit(b.scalar(DType::Index, 0));
    else
      forRange(0, shape.back(), visit);
  });
}

void Steps::when(const Scalar &condition, function_ref<void()> body) {
  Value test = condition.condition();
  auto branch = scf::IfOp::create(b.ir(), b.loc(), test, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b.ir());
  b.ir().setInsertionPointToStart(branch.thenBlock());
  body();
}

Tensor unwritten(Builder &b, DType type, const Shape &shape) {
  return {type, shape, b.empty(type, shape)};
}

SmallVector<Tensor, 2> sequential(Builder &b, StringRef kernel, ArrayRef<Tensor> inputs,
                                  ArrayRef<Tensor> outputs,
                                  function_ref<void(Steps &, Arrays)> algorithm) {
  auto block = std::make_unique<Block>();
  SmallVector<Value> operands;
  SmallVector<Array, 2> arrays;
  for (const Tensor &tensor : llvm::concat<const Tensor>(inputs, outputs)) {
    auto type = cast<ShapedType>(operands.emplace_back(b.valueOf(tensor)).getType());
    auto buffer = MemRefType::get(type.getShape(), type.getElementType());
    arrays.emplace_back(b, block->addArgument(buffer, b.loc()), tensor.type);
  }
  {
    OpBuilder::InsertionGuard guard(b.ir());
    b.ir().setInsertionPointToEnd(block.get());
    Steps steps(b);
    algorithm(steps, arrays);
  }
  ValueRange updated = ValueRange(operands).take_back(outputs.size());
  auto op = nn::SequentialOp::create(b.ir(), b.loc(), updated.getTypes(), kernel,
                                     ValueRange(operands).take_front(inputs.size()), updated);
  op.getRegion().push_back(block.release());

  // No later pass can fold it.
  SmallVector<Tensor, 2> results;
  for (auto [output, result] : llvm::zip(outputs, op.getResults()))
    results.push_back(output.isEmpty() ? b.nothing(output.type, output.shape)
                                       : b.folded({output.type, output.shape, result}));
  return results;
}

} // namespace ferrule::importer
