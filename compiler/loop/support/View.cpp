#include "loop/support/View.h"

#include "ir/Constants.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
namespace {

View sliceOf(LoopBuilder &b, View view, memref::SubViewOp op) {
  view.offset = view.offsetOf(b.indices(op.getMixedOffsets()));
  view.sizes = b.indices(op.getMixedSizes());
  for (auto [stride, step] : llvm::zip(view.strides, op.getMixedStrides()))
    stride = stride * b.index(step);
  llvm::SmallBitVector dropped = op.getDroppedDims();
  for (size_t axis : llvm::reverse(llvm::seq(view.rank())))
    if (dropped[axis])
      view.eraseAxis(axis);
  return view;
}

/// The view of one element, which is what a load or store of it needs.
Value element(LoopBuilder &b, const View &view, ArrayRef<Index> position) {
  return View{view.root, view.offsetOf(position)}.materialize(b);
}

} // namespace

View View::of(LoopBuilder &b, Value buffer) { return of(b, buffer, Placements()); }

View View::of(LoopBuilder &b, Value buffer, const Placements &placements) {
  if (!buffer)
    return {};
  if (auto placed = placements.find(buffer); placed != placements.end())
    return placed->second;
  Operation *op = buffer.getDefiningOp();
  if (auto view = dyn_cast_or_null<loop::ViewOp>(op)) {
    if (placements.contains(view.getRoot()))
      return {};
    return {view.getRoot(), b.index(view.getOffset()), b.indices(view.getMixedSizes()),
            b.indices(view.getMixedStrides())};
  }
  if (!isa_and_present<memref::SubViewOp, memref::ExpandShapeOp, memref::CollapseShapeOp,
                       memref::CastOp>(op))
    return dense(b, buffer, b.indices(sizesOf(b, b.getLoc(), buffer)));

  View source = of(b, op->getOperand(0), placements);
  if (!source)
    return {};
  return TypeSwitch<Operation *, View>(op)
      .Case([&](memref::SubViewOp slice) { return sliceOf(b, source, slice); })
      .Case([&](memref::ExpandShapeOp expand) {
        return source.expand(expand.getReassociationIndices(),
                             b.indices(sizesOf(b, b.getLoc(), buffer)));
      })
      .Case([&](memref::CollapseShapeOp collapse) {
        bool moved = placements.contains(loop::underlyingBuffer(buffer));
        return source.collapse(collapse.getReassociationIndices(), /*trusted=*/!moved);
      })
      .Default(source);
}

View View::dense(LoopBuilder &b, Value root, ArrayRef<Index> sizes) {
  View view{root, b.constant(0)};
  Index stride = b.constant(1);
  for (Index size : llvm::reverse(sizes)) {
    view.insertAxis(0, size, stride);
    stride = stride * size;
  }
  return view;
}

Type View::elementType() const { return getElementTypeOrSelf(root); }

Index View::offsetOf(ArrayRef<Index> position) const {
  Index sum = offset;
  for (auto [at, stride] : llvm::zip(position, strides))
    sum = sum + at * stride;
  return sum;
}

bool View::isContiguous(size_t outer, size_t inner) const {
  return equals(strides[outer] - strides[inner] * sizes[inner], 0);
}

View View::broadcast(AffineMap map, ArrayRef<Index> extents) const {
  Index zero = getAffineConstantExpr(0, map.getContext());
  View view{root, offset, Indices(extents), Indices(extents.size(), zero)};
  for (auto [result, stride] : llvm::zip(map.getResults(), strides))
    if (auto dim = dyn_cast<AffineDimExpr>(result))
      view.strides[dim.getPosition()] = stride;
  return view;
}

View View::permute(ArrayRef<int64_t> order) const {
  return {root, offset, applyPermutation(sizes, order), applyPermutation(strides, order)};
}

View View::expand(ArrayRef<ReassociationIndices> groups, ArrayRef<Index> expanded) const {
  Index one = getAffineConstantExpr(1, root.getContext());
  View view{root, offset, Indices(expanded), Indices(expanded.size(), one)};
  for (auto [group, innermost] : llvm::zip(groups, strides)) {
    Index stride = innermost;
    for (int64_t axis : llvm::reverse(group)) {
      view.strides[axis] = stride;
      stride = stride * expanded[axis];
    }
  }
  return view;
}

View View::collapse(ArrayRef<ReassociationIndices> groups, bool trusted) const {
  View view{root, offset};
  for (const ReassociationIndices &group : groups) {
    Index size = sizes[group.back()];
    Index stride = strides[group.back()];
    for (int64_t axis : llvm::reverse(ArrayRef(group).drop_back())) {
      if (equals(size, 1))
        stride = strides[axis];
      else if (!trusted && !equals(sizes[axis], 1) && !equals(strides[axis] - stride * size, 0))
        return {};
      size = size * sizes[axis];
    }
    view.insertAxis(view.rank(), size, stride);
  }
  return view;
}

View View::at(ArrayRef<Index> position) const {
  if (!root)
    return {};
  return {root, offsetOf(position), Indices(ArrayRef(sizes).drop_front(position.size())),
          Indices(ArrayRef(strides).drop_front(position.size()))};
}

View View::slice(size_t axis, Index begin, Index count) const {
  if (!root)
    return {};
  View view = *this;
  view.offset = offset + begin * strides[axis];
  view.sizes[axis] = count;
  return view;
}

void View::insertAxis(size_t axis, Index size, Index stride) {
  sizes.insert(sizes.begin() + axis, size);
  strides.insert(strides.begin() + axis, stride);
}

void View::eraseAxis(size_t axis) {
  sizes.erase(sizes.begin() + axis);
  strides.erase(strides.begin() + axis);
}

Value View::materialize(LoopBuilder &b) const {
  if (!root)
    return {};
  auto fold = [&](Index index) { return b.fold(index); };
  Value start = b.value(offset);
  auto mixedSizes = llvm::map_to_vector(sizes, fold);
  return loop::ViewOp::create(b, root, start, mixedSizes, llvm::map_to_vector(strides, fold));
}

Value View::load(LoopBuilder &b, ArrayRef<Index> position) const {
  return memref::LoadOp::create(b, element(b, *this, position), ValueRange());
}

void View::store(LoopBuilder &b, Value value, ArrayRef<Index> position) const {
  memref::StoreOp::create(b, value, element(b, *this, position), ValueRange());
}

size_t mergeLeadingAxes(ArrayRef<View *> views, size_t count) {
  for (size_t axis : llvm::reverse(llvm::seq(count))) {
    bool isUnit = equals(views.front()->sizes[axis], 1);
    bool merges = !isUnit && axis + 1 < count && llvm::all_of(views, [&](const View *view) {
      return view->isContiguous(axis, axis + 1);
    });
    if (!isUnit && !merges)
      continue;
    for (View *view : views) {
      if (merges)
        view->sizes[axis + 1] = view->sizes[axis] * view->sizes[axis + 1];
      view->eraseAxis(axis);
    }
    --count;
  }
  return count;
}

Value createGlobal(LoopBuilder &b, StringRef name, TypedAttr elements) {
  auto shaped = cast<ShapedType>(elements.getType());
  auto type = MemRefType::get(shaped.getShape(), shaped.getElementType());
  auto function = b.getBlock()->getParent()->getParentOfType<func::FuncOp>();
  Operation *module = function->getParentOp();
  size_t number = function->getBlock()->getOperations().size();
  auto numbered = [&] { return (name + "_" + Twine(number)).str(); };
  while (SymbolTable::lookupSymbolIn(module, numbered()))
    ++number;
  OpBuilder beside(function);
  memref::GlobalOp::create(beside, b.getLoc(), numbered(), b.getStringAttr("private"), type,
                           elements, /*constant=*/true, IntegerAttr());
  auto reference = memref::GetGlobalOp::create(b, type, numbered());
  setNameHint(reference, name);
  return reference;
}

Value createGlobal(LoopBuilder &b, StringRef name, ArrayRef<float> values) {
  auto fill = [&](MutableArrayRef<char> bytes) {
    llvm::copy(values, reinterpret_cast<float *>(bytes.data()));
  };
  auto type = RankedTensorType::get({std::ssize(values)}, b.getF32Type());
  return createGlobal(b, name, createElements(type, fill));
}

} // namespace ferrule
