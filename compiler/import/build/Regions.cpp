// The types that a body yields are known only once the body is built. So each body is built in a
// draft operation with no results, and then moved to the real operation.
#include "import/build/Regions.h"

#include "analysis/ControlFlow.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// While it lives, new nodes go at the end of a block, or before an operation.
class Inside {
public:
  Inside(Builder &outer, Block *block) : guard(outer.owner().builder) {
    outer.owner().builder.setInsertionPointToEnd(block);
    builder.emplace(outer.at(outer.loc()));
  }
  Inside(Builder &outer, Operation *next) : guard(outer.owner().builder) {
    outer.owner().builder.setInsertionPoint(next);
    builder.emplace(outer.at(outer.loc()));
  }

  Builder &operator*() { return *builder; }
  Builder *operator->() { return &*builder; }

private:
  OpBuilder::InsertionGuard guard;
  std::optional<Builder> builder;
};

template <typename Op> Operation *begin(Builder &b, ValueRange operands, int regions) {
  OperationState state(b.loc(), Op::getOperationName(), operands, {});
  for (int i = 0; i < regions; ++i)
    state.addRegion()->emplaceBlock();
  return b.ir().create(state);
}

Block *bodyOf(Operation *op, unsigned region) { return &op->getRegion(region).front(); }

SmallVector<Value> valuesOf(Builder &b, ArrayRef<Tensor> tensors) {
  return llvm::map_to_vector(tensors, [&](const Tensor &tensor) { return b.valueOf(tensor); });
}

Tensors addArguments(Builder &b, Block *block, ArrayRef<Tensor> like) {
  return llvm::map_to_vector<2>(like, [&](const Tensor &x) {
    return Tensor{x.type, x.shape,
                  block->addArgument(tensorType(x.type, x.shape, b.context()), b.loc())};
  });
}

Tensors finish(Builder &b, Operation *draft, ValueRange inits, ArrayRef<Tensor> like) {
  OperationState state(b.loc(), draft->getName(), draft->getOperands(), {});
  state.addOperands(inits);
  state.addAttribute(mark::kControl.name, b.ir().getUnitAttr());
  for (const Tensor &x : like)
    state.addTypes(tensorType(x.type, x.shape, b.context()));
  for (Region &region : draft->getRegions())
    state.addRegion()->takeBody(region);
  Operation *op = OpBuilder(draft).create(state);
  draft->erase();
  Tensors results;
  for (auto [x, result] : llvm::zip(like, op->getResults()))
    results.push_back({x.type, x.shape, result});
  return results;
}

unsigned nextSymbol(Builder &b) { return b.owner().symbols.size(); }

bool isKnownOutside(const Dim &size, unsigned firstInside) {
  std::optional<unsigned> last = size.lastDataSize();
  return !last || *last < firstInside;
}

Tensor asRow(Builder &b, const Tensor &x) {
  Shape shape = x.shape;
  shape.insert(shape.begin(), 1);
  return b.reshape(x, shape);
}

void checkCarried(ArrayRef<Tensor> before, ArrayRef<Tensor> after) {
  for (auto [old, next] : llvm::zip(before, after))
    require(old.type == next.type && old.shape == next.shape,
            "a value that it carries changes from {0} {1} to {2} {3} in an iteration; memory is "
            "planned only for those that keep their shape",
            old.type, old.shape, next.type, next.shape);
}

/// Yields `iteration` from the last region of `draft`, and gives the loop's initial values: those
/// of the carried tensors, and then the empty stacks.
Tensors closeBody(Builder &b, Operation *draft, ArrayRef<Tensor> initial, Iteration iteration,
                  const Dim &rows, unsigned firstInside) {
  checkCarried(initial, iteration.carried);
  Block *body = bodyOf(draft, draft->getNumRegions() - 1);
  Tensors inits(initial);
  Inside inside(b, body);
  for (auto &[row, position] : iteration.rows) {
    require(llvm::all_of(row.shape, [&](const Dim &n) { return isKnownOutside(n, firstInside); }),
            "the shape {0} of a scan output may differ between iterations", row.shape);
    Shape shape = row.shape;
    shape.insert(shape.begin(), rows);
    inits.push_back({row.type, shape, Inside(b, draft)->empty(row.type, shape)});
    Tensor stack = addArguments(b, body, inits.back()).front();
    Shape corner(stack.rank());
    corner[0] = position;
    iteration.carried.push_back(
        stack.isEmpty() ? stack : inside->insert(stack, asRow(*inside, row), corner));
  }
  SmallVector<Value> yielded = valuesOf(*inside, iteration.carried);
  scf::YieldOp::create(inside->ir(), b.loc(), yielded);
  return inits;
}

Tensors finishLoop(Builder &b, Operation *draft, ArrayRef<Tensor> inits) {
  SmallVector<Value> values = valuesOf(*Inside(b, draft), inits);
  return finish(b, draft, values, inits);
}

/// A size that is known outside a branch, and at least what either side gives.
Dim roomFor(const Dim &a, const Dim &b, unsigned firstInside) {
  Dim first = a.capacity(firstInside);
  Dim second = b.capacity(firstInside);
  if (alwaysAtMost(first, second) || alwaysAtMost(second, first))
    return larger(first, second);
  return first.isUnbounded() || second.isUnbounded()
             ? first + second
             : Dim(std::max(first.bounds().max, second.bounds().max));
}

} // namespace

Tensors branch(Builder &b, const Scalar &condition, function_ref<Tensors(Builder &)> then,
               function_ref<Tensors(Builder &)> otherwise) {
  unsigned firstInside = nextSymbol(b);
  Operation *draft = begin<scf::IfOp>(b, condition.condition(), 2);
  std::array<Tensors, 2> sides;
  sides[0] = then(*Inside(b, bodyOf(draft, 0)));
  sides[1] = otherwise(*Inside(b, bodyOf(draft, 1)));
  require(sides[0].size() == sides[1].size(), "one branch gives {0} outputs, and the other {1}",
          sides[0].size(), sides[1].size());

  // A result whose sizes vary lies in the corner of a tensor with room for either side's.
  std::vector<Shape> rooms;
  SmallVector<std::pair<size_t, int64_t>> varying;
  SmallVector<std::array<Dim, 2>> choices;
  for (auto [i, x, y] : llvm::enumerate(sides[0], sides[1])) {
    require(x.type == y.type && x.rank() == y.rank(),
            "output {0} is {1} {2} in one branch and {3} {4} in the other; the type and the rank "
            "must agree",
            i, x.type, x.shape, y.type, y.shape);
    Shape &room = rooms.emplace_back(x.shape);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (x.shape[axis] == y.shape[axis] && isKnownOutside(x.shape[axis], firstInside))
        continue;
      room[axis] = roomFor(x.shape[axis], y.shape[axis], firstInside);
      varying.emplace_back(i, axis);
      choices.push_back({x.shape[axis], y.shape[axis]});
    }
  }
  for (auto [number, side] : llvm::enumerate(sides)) {
    Inside inside(b, bodyOf(draft, number));
    Builder &within = *inside;
    Shape sizes;
    for (const auto &choice : choices)
      sizes.push_back(choice[number]);
    for (auto [x, room] : llvm::zip(side, rooms))
      if (x.shape != room)
        x = within.insert({x.type, room, within.empty(x.type, room)}, x, Shape(x.rank()));
    if (!sizes.empty())
      side.push_back(within.integerTensor({std::ssize(sizes)}, sizes));
    SmallVector<Value> yielded = valuesOf(within, side);
    scf::YieldOp::create(within.ir(), b.loc(), yielded);
  }
  Tensors results = finish(b, draft, {}, sides[0]);

  // Sizes that are equal whichever side is taken are one size.
  Shape found;
  for (auto [k, place] : llvm::enumerate(varying)) {
    auto [i, axis] = place;
    size_t same = llvm::find(choices, choices[k]) - choices.begin();
    Dim size = same < k ? found[same] : b.sizeFromData(b.load(results.back(), {k}), rooms[i][axis]);
    found.push_back(size);
  }
  results.truncate(rooms.size());
  for (auto [place, size] : llvm::zip(varying, found))
    results[place.first] = b.sliceAxis(results[place.first], place.second, 0, size);
  return results;
}

Tensors repeat(Builder &b, const Dim &count, ArrayRef<Tensor> initial,
               function_ref<Iteration(Builder &, const Dim &, ArrayRef<Tensor>)> body) {
  if (count.constant() == 1) {
    Iteration only = body(b, 0, initial);
    checkCarried(initial, only.carried);
    for (const Tensor &row : llvm::make_first_range(only.rows))
      only.carried.push_back(asRow(b, row));
    return only.carried;
  }
  require(count.constant() != 0, "the sequence is empty");
  unsigned firstInside = nextSymbol(b);
  Operation *draft = begin<scf::ForOp>(b, {b.sizeValue(0), b.sizeValue(count), b.sizeValue(1)}, 1);
  Block *block = bodyOf(draft, 0);
  Dim step = b.sizeOfIndex(block->addArgument(b.ir().getIndexType(), b.loc()), count - 1);
  Iteration iteration = body(*Inside(b, block), step, addArguments(b, block, initial));
  return finishLoop(b, draft, closeBody(b, draft, initial, iteration, count, firstInside));
}

Tensors repeatWhile(Builder &b, const Dim &rows, ArrayRef<Tensor> initial,
                    function_ref<Scalar(Builder &, ArrayRef<Tensor>)> test,
                    function_ref<Iteration(Builder &, ArrayRef<Tensor>)> body) {
  unsigned firstInside = nextSymbol(b);
  Operation *draft = begin<scf::WhileOp>(b, {}, 2);
  Block *after = bodyOf(draft, 1);
  Iteration iteration = body(*Inside(b, after), addArguments(b, after, initial));
  Tensors inits = closeBody(b, draft, initial, iteration, rows, firstInside);
  {
    Block *before = bodyOf(draft, 0);
    Inside inside(b, before);
    Value goesOn = test(*inside, addArguments(b, before, inits)).condition();
    scf::ConditionOp::create(inside->ir(), b.loc(), goesOn, before->getArguments());
  }
  return finishLoop(b, draft, inits);
}

} // namespace ferrule::importer
