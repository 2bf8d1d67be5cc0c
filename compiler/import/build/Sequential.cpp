#include "import/build/Sequential.h"

#include "ir/Marks.h"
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

void Steps::forRangeAtOnce(const Scalar &first, const Scalar &last,
                           function_ref<void(const Scalar &)> body) {
  forRange(first, last, [&](const Scalar &i) {
    mark::kVectorize.set(scf::getForInductionVarOwner(i.stored()));
    body(i);
  });
}

void Steps::forEachAtOnce(ArrayRef<Dim> shape, function_ref<void(Scalars)> body) {
  forEach(shape, [&](Scalars point) {
    if (scf::ForOp loop =
            point.empty() ? nullptr : scf::getForInductionVarOwner(point.back().stored()))
      mark::kVectorize.set(loop);
    body(point);
  });
}

void Steps::when(const Scalar &condition, function_ref<void()> body) {
  Value test = condition.condition();
  auto branch = scf::IfOp::create(b.ir(), b.loc(), test, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b.ir());
  b.ir().setInsertionPointToStart(branch.thenBlock());
  body();
}

Array Steps::addArray(size_t position, const Tensor &tensor) {
  auto type = cast<ShapedType>(tensor.value ? tensor.value.getType() : tensor.elements.getType());
  auto buffer = MemRefType::get(type.getShape(), type.getElementType());
  return {b, block->insertArgument(position, buffer, b.loc()), tensor.type};
}

Array Steps::input(const Tensor &tensor) {
  inputs.push_back(tensor);
  return addArray(inputs.size() - 1, tensor);
}

Array Steps::output(const Tensor &initial) {
  outputs.push_back(initial);
  return addArray(block->getNumArguments(), initial);
}

Array Steps::output(DType type, const Shape &shape) {
  return output({type, shape, b.empty(type, shape)});
}

void Steps::run(StringRef kernel, function_ref<void()> algorithm) {
  auto valueOf = [&](const Tensor &tensor) { return b.valueOf(tensor); };
  SmallVector<Value> read = llvm::map_to_vector(inputs, valueOf);
  SmallVector<Value> updated = llvm::map_to_vector(outputs, valueOf);
  {
    OpBuilder::InsertionGuard guard(b.ir());
    b.ir().setInsertionPointToEnd(block.get());
    algorithm();
  }
  auto op = nn::SequentialOp::create(b.ir(), b.loc(), ValueRange(updated).getTypes(), kernel, read,
                                     updated);
  op.getRegion().push_back(block.release());

  // `fold-constants` leaves an algorithm alone, so one on constants is evaluated here.
  for (auto [output, result] : llvm::zip(outputs, op.getResults()))
    output = output.isEmpty() ? b.nothing(output.type, output.shape)
                              : b.folded({output.type, output.shape, result});
}

const Tensor &Steps::result(const Array &output) const {
  return outputs[cast<BlockArgument>(output.buffer).getArgNumber() - inputs.size()];
}

} // namespace ferrule::importer
