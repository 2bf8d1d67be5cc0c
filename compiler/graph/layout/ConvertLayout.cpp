#include "analysis/Pools.h"
#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "graph/layout/Passes.h"
#include "graph/layout/Preferences.h"
#include "graph/layout/Reformulations.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/LayerTag.h"
#include "ir/LibraryCall.h"
#include "ir/Projection.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_CONVERTLAYOUTPASS
#include "graph/layout/Passes.h.inc"

namespace {

/// The dimensions of a value as the graph wrote it, in the order in which they lie in memory.
using Order = SmallVector<int64_t>;

Order naturalOrder(Value value) { return llvm::to_vector(llvm::seq(tensorType(value).getRank())); }

/// `order` without the dimensions that take no part in the layout.
Order withoutUnitDims(ArrayRef<int64_t> order, Value value) {
  return llvm::filter_to_vector(
      order, [&](int64_t axis) { return tensorType(value).getDimSize(axis) != 1; });
}

/// `map` for loops that run in the order `loops`.
AffineMap reorderLoops(AffineMap map, ArrayRef<int64_t> loops) {
  return map.compose(AffineMap::getMultiDimMapWithTargets(
      loops.size(), llvm::to_vector_of<unsigned>(invertPermutationVector(loops)),
      map.getContext()));
}

/// How a value of the original graph is stored.
struct Stored {
  Value tensor;
  Order order;
  /// Transpositions that no operation stands for yet.
  SmallVector<Location, 1> pending;
};

/// Converts one block, in a single walk that leaves the replaced operations dead.
class LayoutConverter {
public:
  LayoutConverter(MLIRContext *context, bool keepsPlanes)
      : builder(context), keepsPlanes(keepsPlanes) {}

  void convert(Operation *op) {
    builder.setInsertionPoint(op);
    absorbed.clear();
    bool converted =
        TypeSwitch<Operation *, bool>(op)
            .Case<nn::ConvOp, nn::PoolOp>([&](auto o) { return convertImageOp(o); })
            .Case<linalg::TransposeOp, linalg::GenericOp, tensor::ConcatOp, tensor::PadOp,
                  tensor::ExtractSliceOp, tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                  nn::MatmulOp>([&](auto o) { return convertOp(o); })
            .Default(false);
    if (converted)
      return;
    op->walk([&](Operation *nested) {
      for (OpOperand &operand : nested->getOpOperands())
        if (stored.contains(operand.get()))
          operand.set(inOrder(operand.get(), naturalOrder(operand.get())));
    });
    for (Location loc : absorbed)
      addSources(op, loc);
  }

private:
  Stored storageOf(Value value) {
    return stored.contains(value) ? stored[value] : Stored{value, naturalOrder(value), {}};
  }

  /// Whether `value` is stored otherwise than as written, in a way that moves data.
  bool isReordered(Value value) {
    return stored.contains(value) && !llvm::is_sorted(withoutUnitDims(stored[value].order, value));
  }

  /// The storage of `value`, for an operation that accepts whichever layout `value` has.
  Stored use(Value value) {
    Stored storage = storageOf(value);
    absorbed.append(storage.pending);
    return storage;
  }

  /// `value` stored in `order`. A tensor is copied at most once for each order.
  Value inOrder(Value value, ArrayRef<int64_t> order) {
    Stored storage = storageOf(value);
    if (withoutUnitDims(storage.order, value) == withoutUnitDims(order, value))
      return reshapeUnitDims(builder, value.getLoc(), use(value).tensor,
                             applyPermutation(tensorType(value).getShape(), order));
    Order permutation = applyPermutation(invertPermutationVector(storage.order), order);
    Value &copy = copies[{storage.tensor, builder.getDenseI64ArrayAttr(permutation)}];
    if (!copy && isConstant(storage.tensor))
      copy = transposeConstant(builder, storage.tensor, permutation);
    else if (!copy)
      copy = createTransposingCopy(builder, sourceOfCopy(storage), storage.tensor, permutation);
    else if (!storage.pending.empty())
      addSources(copy.getDefiningOp(), fuseSources(storage.pending));
    // The copy may fuse with the layer that it reads, and is then all there is to expose.
    if (Operation *producer = storage.tensor.getDefiningOp())
      if (std::optional<LayerTag> tag = LayerTag::of(producer)) {
        applyPermutationToVector(tag->order, permutation);
        tag->attachTo(copy.getDefiningOp());
      }
    return copy;
  }

  /// A copy stands for the transpositions that it carries out, or else for the node that gave the
  /// value or the one that needs it.
  Location sourceOfCopy(const Stored &storage) {
    if (!storage.pending.empty())
      return fuseSources(storage.pending);
    SmallVector<Source> sources = sourcesOf(storage.tensor.getLoc());
    if (sources.empty())
      return builder.getInsertionPoint()->getLoc();
    auto fused = dyn_cast<FusedLoc>(storage.tensor.getLoc());
    return fused ? fused.getLocations().back() : storage.tensor.getLoc();
  }

  Value emptyInOrder(Value like, ArrayRef<int64_t> order) {
    Location loc = like.getLoc();
    return tensor::EmptyOp::create(builder, loc,
                                   applyPermutation(sizesOf(builder, loc, like), order),
                                   getElementTypeOrSelf(like));
  }

  static RankedTensorType typeInOrder(Value value, ArrayRef<int64_t> order) {
    return tensorType(value).clone(applyPermutation(tensorType(value).getShape(), order));
  }

  /// Records that the new operation behind `tensor` replaces `op`.
  bool define(Operation *op, Value tensor, const Order &order) {
    Operation *replacement = tensor.getDefiningOp();
    if (std::optional<LayerTag> tag = LayerTag::of(op)) {
      applyPermutationToVector(tag->order, order);
      tag->attachTo(replacement);
    }
    Stored &storage = stored[op->getResult(0)] = {tensor, order, {}};
    if (isReshape(replacement) || isa<tensor::ExtractSliceOp>(replacement))
      storage.pending.append(absorbed);
    else
      for (Location loc : absorbed)
        addSources(replacement, loc);
    return true;
  }

  /// Rewrites a read of `value` through `map` for loops that run in `loops`.
  std::pair<Value, AffineMap> readInLoopOrder(Value value, AffineMap map, const Order &loops) {
    MLIRContext *context = builder.getContext();
    map = reorderLoops(map, loops);
    if (!isa<TensorType>(value.getType()))
      return {value, map};
    Stored storage = use(value);
    if (isConstant(value) && isProjection(map)) {
      Order order = withoutUnitDims(storage.order, value);
      auto loopOf = [&](int64_t axis) {
        auto dim = dyn_cast<AffineDimExpr>(map.getResult(axis));
        return dim ? dim.getPosition() : 0;
      };
      auto byLoop = [&](int64_t a, int64_t b) {
        return std::pair(loopOf(a), a) < std::pair(loopOf(b), b);
      };
      if (!llvm::is_sorted(order, byLoop)) {
        llvm::sort(storage.order, byLoop);
        storage.tensor = inOrder(value, storage.order);
      }
    }
    return {storage.tensor,
            AffineMap::get(map.getNumDims(), 0, applyPermutation(map.getResults(), storage.order),
                           context)};
  }

  /// The order in which `op` can take its input as planes with no copy. To a pool, images and
  /// channels are alike.
  std::optional<Order> planarOrder(Operation *op) {
    if (!keepsPlanes)
      return std::nullopt;
    if (auto conv = dyn_cast<nn::ConvOp>(op))
      return !isReordered(conv.getInput()) && prefersPlanes(conv)
                 ? std::optional(naturalOrder(conv.getInput()))
                 : std::nullopt;
    auto pool = cast<nn::PoolOp>(op);
    if (!suitsPlanes(pool))
      return std::nullopt;
    Value input = pool.getInput();
    for (const Order &order : {Order{0, 1, 2, 3}, Order{1, 0, 2, 3}})
      if (withoutUnitDims(storageOf(input).order, input) == withoutUnitDims(order, input))
        return order;
    return std::nullopt;
  }

  template <typename Op> bool convertImageOp(Op op) {
    if (!op.getResult())
      return false;
    nn::Layout layout = LibraryCall::marks(op) ? op.getLayout() : nn::Layout::NHWC;
    Order order = op.getLayout() != layout ? Order{0, 2, 3, 1} : Order{0, 1, 2, 3};
    std::optional<Order> planes = planarOrder(op);
    if (planes) {
      layout = nn::Layout::NCHW;
      order = *planes;
    }
    SmallVector<Value> operands{inOrder(op.getInput(), order)};
    for (Value weights : op->getOperands().drop_front().drop_back(op.getExtras().size() + 1))
      operands.push_back(inOrder(weights, naturalOrder(weights)));
    SmallVector<AffineMap> maps = op.getExtraMapList();
    for (auto [extra, map] : llvm::zip(op.getExtras(), maps))
      std::tie(operands.emplace_back(), map) = readInLoopOrder(extra, map, order);
    operands.push_back(emptyInOrder(op.getResult(), order));

    auto converted = cast<Op>(builder.clone(*op));
    converted->setOperands(operands);
    converted.getResult().setType(typeInOrder(op.getResult(), order));
    converted.setLayout(layout);
    if (!maps.empty())
      converted.setExtraMapsAttr(builder.getAffineMapArrayAttr(maps));
    // A kernel's bias runs along its vectors, which here run along a row.
    if (auto conv = dyn_cast<nn::ConvOp>(*converted); conv && planes && conv.getBias())
      return define(op, addBiasAfter(builder, conv), order);
    return define(op, converted.getResult(), order);
  }

  bool convertOp(linalg::TransposeOp op) {
    if (op->getNumResults() != 1)
      return false;
    Stored storage = storageOf(op.getInput());
    storage.order = applyPermutation(invertPermutationVector(op.getPermutation()), storage.order);
    storage.pending.push_back(op.getLoc());
    stored[op->getResult(0)] = storage;
    return true;
  }

  bool convertOp(nn::MatmulOp op) {
    Value weights = op.getWeights();
    if (!isReordered(weights) || !prefersDotProducts(op) ||
        withoutUnitDims(stored[weights].order, weights).back() != tensorType(weights).getRank() - 2)
      return false;
    linalg::GenericOp dots = createDotProducts(builder, op);
    builder.setInsertionPoint(dots);
    if (!convertOp(dots))
      return false;
    Stored converted = stored[dots.getResult(0)];
    return define(op, converted.tensor, converted.order);
  }

  /// The order of loops that walks the main operand as it lies, preferring one that was reordered.
  Order chooseLoopOrder(linalg::GenericOp op) {
    unsigned rank = op.getNumLoops();
    Order best = llvm::to_vector(llvm::seq<int64_t>(rank));
    std::pair<size_t, bool> bestScore{0, false};
    auto consider = [&](Value value, const Order &loops) {
      std::pair score{withoutUnitDims(naturalOrder(value), value).size(), !llvm::is_sorted(loops)};
      if (score <= bestScore)
        return;
      bestScore = score;
      // A loop that the operand does not use keeps its place.
      Order places = loops;
      llvm::sort(places);
      std::iota(best.begin(), best.end(), 0);
      for (auto [place, loop] : llvm::zip(places, loops))
        best[place] = loop;
    };
    for (OpOperand *input : op.getDpsInputOperands()) {
      AffineMap map = op.getMatchingIndexingMap(input);
      if (!isa<TensorType>(input->get().getType()) || isConstant(input->get()) ||
          !isProjection(map))
        continue;
      Order loops;
      for (int64_t axis : storageOf(input->get()).order)
        if (auto dim = dyn_cast<AffineDimExpr>(map.getResult(axis)))
          loops.push_back(dim.getPosition());
      consider(input->get(), loops);
    }
    op.walk([&](tensor::ExtractOp read) {
      if (stored.contains(read.getTensor()) && read.getIndices().size() == rank)
        consider(read.getTensor(), stored[read.getTensor()].order);
    });
    return best;
  }

  bool convertOp(linalg::GenericOp op) {
    WalkResult readsStored = op->walk([&](Operation *nested) {
      return llvm::any_of(nested->getOperands(), [&](Value v) { return stored.contains(v); })
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    });
    if (op.getNumResults() != 1 || !readsStored.wasInterrupted())
      return false;
    // It is then the small tensor that is transposed.
    if (llvm::any_of(op.getBody()->getOps<tensor::ExtractOp>(), [&](tensor::ExtractOp read) {
          return isReordered(read.getTensor()) && enlargesForOutput(op, read.getTensor());
        }))
      return false;
    Order loops = chooseLoopOrder(op);
    SmallVector<Value> operands;
    SmallVector<AffineMap> maps;
    for (OpOperand *input : op.getDpsInputOperands())
      std::tie(operands.emplace_back(), maps.emplace_back()) =
          readInLoopOrder(input->get(), op.getMatchingIndexingMap(input), loops);
    // The result of a reduction keeps its layout.
    Value result = op.getResult(0);
    Order order = asParallel(op) ? loops : naturalOrder(result);
    Order placeOfLoop = invertPermutationVector(loops);
    if (asParallel(op)) {
      operands.push_back(emptyInOrder(result, order));
      maps.push_back(builder.getMultiDimIdentityMap(order.size()));
    } else {
      operands.push_back(inOrder(op.getOutputs()[0], order));
      maps.push_back(reorderLoops(op.getIndexingMapsArray().back(), loops));
    }

    auto converted = cast<linalg::GenericOp>(builder.clone(*op));
    converted->setOperands(operands);
    converted.getResult(0).setType(operands.back().getType());
    converted.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));
    converted.setIteratorTypesAttr(
        builder.getArrayAttr(applyPermutation(op.getIteratorTypes().getValue(), loops)));
    builder.setInsertionPoint(converted);
    converted.getBody()->walk([&](Operation *scalar) { convertScalarOp(scalar, placeOfLoop); });
    return define(op, converted.getResult(0), order);
  }

  void convertScalarOp(Operation *op, ArrayRef<int64_t> placeOfLoop) {
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return index.setDim(placeOfLoop[index.getDim()]);
    if (auto read = dyn_cast<tensor::ExtractOp>(op)) {
      Stored storage = use(read.getTensor());
      read.getTensorMutable().assign(storage.tensor);
      return read.getIndicesMutable().assign(
          applyPermutation(SmallVector<Value>(read.getIndices()), storage.order));
    }
    for (OpOperand &operand : op->getOpOperands())
      if (stored.contains(operand.get()))
        operand.set(inOrder(operand.get(), naturalOrder(operand.get())));
  }

  bool convertOp(tensor::ConcatOp op) {
    OperandRange inputs = op.getInputs();
    auto leader = llvm::find_if(inputs, [&](Value input) { return isReordered(input); });
    if (leader == inputs.end())
      leader = llvm::find_if(inputs, [&](Value input) { return stored.contains(input); });
    if (leader == inputs.end())
      return false;
    Order order = stored[*leader].order;
    auto converted = llvm::map_to_vector(inputs, [&](Value v) { return inOrder(v, order); });
    return define(op,
                  tensor::ConcatOp::create(builder, op.getLoc(), typeInOrder(op, order),
                                           invertPermutationVector(order)[op.getDim()], converted),
                  order);
  }

  bool convertOp(tensor::PadOp op) {
    Value border = op.getConstantPaddingValue();
    // A source that is copied before it is padded can be copied straight into the border.
    auto conv = dyn_cast_or_null<nn::ConvOp>(soleUser(op));
    bool isCopiedNext = conv && conv.getInput() == op && conv.getLayout() == nn::Layout::NCHW &&
                        !LibraryCall::marks(conv);
    if (!border || (!isCopiedNext && !stored.contains(op.getSource())))
      return false;
    Order channelsLast{0, 2, 3, 1};
    Stored source = isCopiedNext ? Stored{inOrder(op.getSource(), channelsLast), channelsLast, {}}
                                 : use(op.getSource());
    if (op.getBody() == border.getParentBlock())
      border = builder.clone(*border.getDefiningOp())->getResult(0);
    return define(
        op,
        tensor::PadOp::create(builder, op.getLoc(), typeInOrder(op, source.order), source.tensor,
                              applyPermutation(op.getMixedLowPad(), source.order),
                              applyPermutation(op.getMixedHighPad(), source.order), border),
        source.order);
  }

  bool convertOp(tensor::ExtractSliceOp op) {
    if (!stored.contains(op.getSource()))
      return false;
    Stored source = use(op.getSource());
    llvm::SmallBitVector dropped = op.getDroppedDims();
    Order order;
    for (int64_t axis : source.order)
      if (!dropped[axis])
        order.push_back(llvm::count_if(llvm::seq(axis), [&](int64_t i) { return !dropped[i]; }));
    return define(
        op,
        tensor::ExtractSliceOp::create(builder, op.getLoc(), typeInOrder(op, order), source.tensor,
                                       applyPermutation(op.getMixedOffsets(), source.order),
                                       applyPermutation(op.getMixedSizes(), source.order),
                                       applyPermutation(op.getMixedStrides(), source.order)),
        order);
  }

  /// Lays `groups` side by side in `order`. Returns their members, and the groups of their places.
  static std::pair<Order, SmallVector<ReassociationIndices>>
  arrange(ArrayRef<ReassociationIndices> groups, ArrayRef<int64_t> order) {
    Order members;
    SmallVector<ReassociationIndices> places;
    for (int64_t group : order) {
      places.emplace_back(groups[group].size());
      std::iota(places.back().begin(), places.back().end(), members.size());
      members.append(groups[group]);
    }
    return {members, places};
  }

  bool convertOp(tensor::ExpandShapeOp op) {
    if (!stored.contains(op.getSrc()) || op.getSrcType().getRank() == 0)
      return false;
    Stored source = use(op.getSrc());
    auto [order, groups] = arrange(op.getReassociationIndices(), source.order);
    return define(op,
                  tensor::ExpandShapeOp::create(builder, op.getLoc(), typeInOrder(op, order),
                                                source.tensor, groups,
                                                applyPermutation(op.getMixedOutputShape(), order)),
                  order);
  }

  bool convertOp(tensor::CollapseShapeOp op) {
    Value source = op.getSrc();
    if (!stored.contains(source) || op.getType().getRank() == 0)
      return false;
    // Each group goes where its innermost dimension lies, which moves nothing if groups are whole.
    Order placeOf = invertPermutationVector(stored[source].order);
    SmallVector<ReassociationIndices> groups = op.getReassociationIndices();
    auto byPlace = [&](int64_t a, int64_t b) { return placeOf[a] < placeOf[b]; };
    auto innermost = [&](int64_t group) {
      Order members = withoutUnitDims(groups[group], source);
      return members.empty() ? groups[group].front() : *llvm::max_element(members, byPlace);
    };
    Order order = naturalOrder(op);
    if (feedsOnlyConstantMatmuls(op)) {
      ReassociationIndices flattened = groups.back();
      llvm::sort(groups.back(), byPlace);
      if (!llvm::is_sorted(withoutUnitDims(groups.back(), source)))
        permuteWeightRows(builder, op, flattened, groups.back());
    } else {
      llvm::sort(order, [&](int64_t a, int64_t b) { return byPlace(innermost(a), innermost(b)); });
    }
    // What must be copied anyway, and then only leaves the function, is copied once.
    if (withoutUnitDims(arrange(groups, order).first, source) !=
            withoutUnitDims(stored[source].order, source) &&
        isOnlyReturned(op))
      order = naturalOrder(op);
    auto [members, places] = arrange(groups, order);
    return define(op,
                  tensor::CollapseShapeOp::create(builder, op.getLoc(), typeInOrder(op, order),
                                                  inOrder(source, members), places),
                  order);
  }

  OpBuilder builder;
  bool keepsPlanes;
  DenseMap<Value, Stored> stored;
  DenseMap<std::pair<Value, Attribute>, Value> copies;
  /// The pending transpositions of what the current operation reads.
  SmallVector<Location> absorbed;
};

struct ConvertLayout : impl::ConvertLayoutPassBase<ConvertLayout> {
  using Base::Base;

  void runOnOperation() override {
    eraseDeadOps(getOperation());
    for (Block *block : graphBlocks(getOperation())) {
      LayoutConverter converter(&getContext(), keepsPlanes);
      for (Operation &op : *block)
        converter.convert(&op);
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace ferrule
