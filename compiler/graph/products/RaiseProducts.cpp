#include "analysis/Bounds.h"
#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "graph/products/Passes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_RAISEPRODUCTSPASS
#include "graph/products/Passes.h.inc"

namespace {

/// Choosing the order of the products takes cubic time in this.
constexpr size_t kMostFactors = 16;
/// Stands for a larger open size, where that only decides the order.
constexpr int64_t kTypicalLength = 1024;

/// Loops of the sum, by number. One of size 1 is left out everywhere.
using Loops = SmallVector<int64_t>;

/// A tensor, and the loop that runs along each of its dimensions of another size than 1.
struct Factor {
  Value tensor;
  Loops loops;

  [[nodiscard]] bool has(int64_t loop) const { return llvm::is_contained(loops, loop); }
};

Loops joined(std::initializer_list<ArrayRef<int64_t>> lists) {
  SetVector<int64_t, Loops> all;
  for (ArrayRef<int64_t> list : lists)
    all.insert_range(list);
  return all.takeVector();
}

/// The factors of the term that a reduction adds, through the products and broadcasts before it.
class FactorFinder {
public:
  explicit FactorFinder(linalg::GenericOp op) : sources{op.getLoc()}, root(op) {}

  bool addTerm(linalg::GenericOp op, Value scalar, AffineMap map) {
    if (++visits > kMostFactors * kMostFactors)
      return false;
    if (auto product = scalar.getDefiningOp<arith::MulFOp>())
      return addTerm(op, product.getLhs(), map) && addTerm(op, product.getRhs(), map);
    auto argument = dyn_cast<BlockArgument>(scalar);
    OpOperand *operand = argument && argument.getOwner() == op.getBody()
                             ? op.getMatchingOpOperand(argument)
                             : nullptr;
    return operand && op.isDpsInput(operand) &&
           addTensor(operand->get(), op.getMatchingIndexingMap(operand).compose(map));
  }

  SmallVector<Factor> factors;
  SmallVector<Location> sources;

private:
  static bool onlyMultiplies(linalg::GenericOp op) {
    return llvm::all_of(op.getBody()->without_terminator(), llvm::IsaPred<arith::MulFOp>);
  }

  bool addTensor(Value tensor, AffineMap map) {
    linalg::GenericOp producer = asElementwise(tensor.getDefiningOp());
    if (producer && producer->getBlock() == root->getBlock() && onlyMultiplies(producer) &&
        (tensor.hasOneUse() || isCopy(producer))) {
      sources.push_back(producer.getLoc());
      return addTerm(producer, yieldedBy(*producer.getBody()), map);
    }
    auto type = dyn_cast<RankedTensorType>(tensor.getType());
    if (!type)
      return false;
    SmallVector<int64_t> ranges = root.getStaticLoopRanges();
    Factor factor{tensor};
    for (auto [index, size] : llvm::zip(map.getResults(), type.getShape())) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      if (size == 1)
        continue;
      if (!loop || size != ranges[loop.getPosition()] || size == 0)
        return false;
      factor.loops.push_back(loop.getPosition());
    }
    factors.push_back(factor);
    return factors.size() <= kMostFactors;
  }

  linalg::GenericOp root;
  size_t visits = 0;
};

/// Multiplies the factors two at a time, and sums along each loop as early as it can.
class Contractor {
public:
  Contractor(linalg::GenericOp op, Location loc, SmallVector<Factor> all, Loops kept)
      : b(loc, op), element(getElementTypeOrSelf(op.getResult(0))), factors(std::move(all)),
        kept(std::move(kept)), sizes(op.getNumLoops()) {
    for (Factor &factor : factors) {
      factor.tensor =
          reshapeUnitDims(b, loc, factor.tensor,
                          llvm::filter_to_vector(tensorType(factor.tensor).getShape(),
                                                 [](int64_t size) { return size != 1; }));
      for (auto [loop, size] : llvm::zip(factor.loops, sizesOf(b, loc, factor.tensor)))
        sizes[loop] = size;
    }
  }

  Value run() {
    for (auto [i, factor] : llvm::enumerate(factors))
      if (Loops needed = neededBeyond(i, i); needed.size() < factor.loops.size())
        factor = loopOver(factor, needed);
    while (factors.size() > 1) {
      auto [i, j] = cheapestPair();
      factors[i] = multiply(factors[i], factors[j], neededBeyond(i, j));
      factors.erase(factors.begin() + j);
    }
    return transposed(factors.front(), kept);
  }

private:
  [[nodiscard]] double pointsIn(ArrayRef<int64_t> loops) const {
    double points = 1;
    for (int64_t loop : loops) {
      std::optional<int64_t> fixed = getConstantIntValue(sizes[loop]);
      int64_t most = boundsOf(sizes[loop]).value_or(Interval{0, kTypicalLength}).max;
      points *= static_cast<double>(fixed.value_or(std::min(most, kTypicalLength)));
    }
    return points;
  }

  /// The loops of factors `i` and `j` that the result or another factor has too.
  [[nodiscard]] Loops neededBeyond(size_t i, size_t j) const {
    return llvm::filter_to_vector(joined({factors[i].loops, factors[j].loops}), [&](int64_t loop) {
      return llvm::is_contained(kept, loop) ||
             llvm::any_of(llvm::seq(factors.size()), [&](size_t other) {
               return other != i && other != j && factors[other].has(loop);
             });
    });
  }

  /// An element of a result must be stored and read again, which costs more than a term.
  [[nodiscard]] std::pair<size_t, size_t> cheapestPair() const {
    constexpr double kTermsPerElement = 16;
    std::pair<size_t, size_t> best{0, 1};
    double least = INFINITY;
    for (size_t j = 1; j < factors.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        double cost = pointsIn(joined({factors[i].loops, factors[j].loops})) +
                      kTermsPerElement * pointsIn(neededBeyond(i, j));
        if (cost < least)
          std::tie(least, best) = std::pair(cost, std::pair(i, j));
      }
    }
    return best;
  }

  SmallVector<OpFoldResult> sizesAlong(ArrayRef<int64_t> loops) {
    return llvm::map_to_vector(loops, [&](int64_t loop) { return sizes[loop]; });
  }

  Value transposed(const Factor &factor, ArrayRef<int64_t> order) {
    if (ArrayRef(factor.loops) == order)
      return factor.tensor;
    auto permutation = llvm::map_to_vector(order, [&](int64_t loop) -> int64_t {
      return llvm::find(factor.loops, loop) - factor.loops.begin();
    });
    Value empty = tensor::EmptyOp::create(b, sizesAlong(order), element);
    return linalg::TransposeOp::create(b, factor.tensor, empty, permutation)->getResult(0);
  }

  /// One loop nest, which walks the first operand as it lies, and sums all but the `needed` loops.
  Factor loopOver(ArrayRef<Factor> operands, ArrayRef<int64_t> needed) {
    const Loops &first = operands.front().loops;
    Loops order = joined({llvm::filter_to_vector(operands.back().loops,
                                                 [&](int64_t l) { return !operands[0].has(l); }),
                          first});
    auto isNeeded = [&](int64_t loop) { return llvm::is_contained(needed, loop); };
    Loops result = llvm::filter_to_vector(order, isNeeded);
    auto mapOf = [&](ArrayRef<int64_t> loops) {
      auto indices = llvm::map_to_vector(loops, [&](int64_t loop) {
        return b.getAffineDimExpr(llvm::find(order, loop) - order.begin());
      });
      return AffineMap::get(order.size(), 0, indices, b.getContext());
    };
    SmallVector<Value> inputs;
    SmallVector<AffineMap> maps;
    for (const Factor &operand : operands) {
      inputs.push_back(operand.tensor);
      maps.push_back(mapOf(operand.loops));
    }
    maps.push_back(mapOf(result));
    bool sums = result.size() < order.size();
    Value output = tensor::EmptyOp::create(b, sizesAlong(result), element);
    if (sums) {
      Value zero = arith::ConstantOp::create(b, b.getZeroAttr(element));
      output = linalg::FillOp::create(b, zero, output).getResult(0);
    }
    auto iterators = llvm::map_to_vector(order, [&](int64_t loop) {
      return isNeeded(loop) ? utils::IteratorType::parallel : utils::IteratorType::reduction;
    });
    auto body = [&](OpBuilder &inner, Location loc, ValueRange e) {
      Value term = e.size() > 2 ? arith::MulFOp::create(inner, loc, e[0], e[1]) : e[0];
      linalg::YieldOp::create(inner, loc,
                              sums ? arith::AddFOp::create(inner, loc, e.back(), term) : term);
    };
    return {linalg::GenericOp::create(b, output.getType(), inputs, output, maps, iterators, body)
                .getResult(0),
            result};
  }

  /// Groups for a reshape between `single` dimensions and then `runs`, and one dimension for each.
  static SmallVector<ReassociationIndices> groupsOf(size_t single, ArrayRef<size_t> runs) {
    SmallVector<size_t> lengths(single, 1);
    llvm::append_range(lengths, runs);
    SmallVector<ReassociationIndices> groups;
    int64_t next = 0;
    for (size_t length : lengths)
      for (groups.emplace_back(); groups.back().size() < length; ++next)
        groups.back().push_back(next);
    return groups;
  }

  /// `factor` with the dimensions `single`, and then one for each of the `runs`.
  Value arranged(const Factor &factor, ArrayRef<int64_t> single, ArrayRef<Loops> runs) {
    Loops order(single);
    for (const Loops &run : runs)
      order.append(run);
    Value tensor = transposed(factor, order);
    if (order.size() == single.size() + runs.size())
      return tensor;
    auto lengths = llvm::map_to_vector(runs, [](const Loops &run) { return run.size(); });
    return tensor::CollapseShapeOp::create(b, tensor, groupsOf(single.size(), lengths));
  }

  Value withUnitDims(Value tensor, size_t axis, size_t count) {
    SmallVector<int64_t> shape(tensorType(tensor).getShape());
    shape.insert(shape.begin() + axis, count, 1);
    return reshapeUnitDims(b, b.getLoc(), tensor, shape);
  }

  /// The rows stay apart, as dimensions of the batch along which the weights are broadcast.
  Factor matmul(const Factor &input, const Factor &weights, const Loops &batch, const Loops &rows,
                const Loops &depth, const Loops &columns) {
    Loops outer = joined({batch, rows});
    Value left = withUnitDims(arranged(input, outer, depth), batch.size(), rows.empty() ? 1 : 0);
    Value right = arranged(weights, batch, {depth, columns});
    if (!batch.empty() && rows.size() > 1)
      right = withUnitDims(right, batch.size(), rows.size() - 1);
    SmallVector<OpFoldResult> shape = sizesOf(b, b.getLoc(), left);
    shape.back() = sizesOf(b, b.getLoc(), right).back();
    Value empty = tensor::EmptyOp::create(b, shape, element);
    Value result = nn::MatmulOp::create(b, left, right, Value(), empty).getResult();
    if (rows.empty()) {
      SmallVector<int64_t> without(tensorType(result).getShape());
      without.erase(without.end() - 2);
      result = reshapeUnitDims(b, b.getLoc(), result, without);
    }
    Loops loops = joined({outer, columns});
    if (columns.size() > 1) {
      SmallVector<OpFoldResult> all = sizesAlong(loops);
      auto type = RankedTensorType::get(decomposeMixedValues(all).first, element);
      result = tensor::ExpandShapeOp::create(b, type, result,
                                             groupsOf(outer.size(), columns.size()), all);
    }
    return {result, loops};
  }

  static bool isFixed(Value tensor) {
    while (isReshape(tensor.getDefiningOp()) || tensor.getDefiningOp<linalg::TransposeOp>())
      tensor = tensor.getDefiningOp()->getOperand(0);
    return isConstantOrDequantized(tensor);
  }

  Factor multiply(Factor input, Factor weights, const Loops &needed) {
    // Constants can be packed. Otherwise the result should come out in the order that is wanted.
    if (isFixed(input.tensor) != isFixed(weights.tensor)
            ? isFixed(input.tensor)
            : !kept.empty() && input.has(kept.back()) && !weights.has(kept.back()))
      std::swap(input, weights);
    Loops batch, rows, depth, columns;
    for (int64_t loop : joined({input.loops, weights.loops}))
      (!input.has(loop)                   ? columns
       : !weights.has(loop)               ? rows
       : llvm::is_contained(needed, loop) ? batch
                                          : depth)
          .push_back(loop);
    if (!depth.empty() && !columns.empty() && (!rows.empty() || isFixed(weights.tensor)))
      return matmul(input, weights, batch, rows, depth, columns);
    if (pointsIn(input.loops) < pointsIn(weights.loops))
      std::swap(input, weights);
    return loopOver({input, weights}, needed);
  }

  ImplicitLocOpBuilder b;
  Type element;
  SmallVector<Factor> factors;
  /// The dimensions of the result.
  Loops kept;
  SmallVector<OpFoldResult> sizes;
};

/// What `op` adds to its one result in each step, if that starts from zero.
Value termOf(linalg::GenericOp op) {
  if (op.getNumResults() != 1 || op.getNumReductionLoops() == 0 ||
      !op.getIndexingMapsArray().back().isProjectedPermutation())
    return {};
  auto fill = op.getOutputs()[0].getDefiningOp<linalg::FillOp>();
  auto add = yieldedBy(*op.getBody()).getDefiningOp<arith::AddFOp>();
  Value sum = op.getBody()->getArguments().back();
  if (!fill || floatConstant(fill.value()) != 0 || !add || !sum.hasOneUse() ||
      !llvm::is_contained(add->getOperands(), sum))
    return {};
  return add.getLhs() == sum ? add.getRhs() : add.getLhs();
}

void raiseProduct(linalg::GenericOp op) {
  Value term = termOf(op);
  FactorFinder finder(op);
  if (!term || !finder.addTerm(
                   op, term, AffineMap::getMultiDimIdentityMap(op.getNumLoops(), op.getContext())))
    return;
  AffineMap outputMap = op.getIndexingMapsArray().back();
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  bool contracts = false, reusesElements = false;
  for (auto [loop, size] : llvm::enumerate(ranges)) {
    if (size == 1)
      continue;
    auto holders = llvm::count_if(finder.factors, [&](const Factor &f) { return f.has(loop); });
    if (holders == 0)
      return;
    contracts |= holders > 1 && !outputMap.isFunctionOfDim(loop);
    reusesElements |= holders < std::ssize(finder.factors);
  }
  // Dot products of equal shapes, as in a norm, are as fast as they stand.
  if (!contracts || !reusesElements)
    return;
  Loops kept;
  for (unsigned axis : llvm::seq(outputMap.getNumResults()))
    if (ranges[outputMap.getDimPosition(axis)] != 1)
      kept.push_back(outputMap.getDimPosition(axis));
  Location loc = fuseSources(finder.sources);
  Value result = Contractor(op, loc, finder.factors, kept).run();
  OpBuilder builder(op);
  replaceLayer(op, reshapeUnitDims(builder, loc, result, tensorType(op.getResult(0)).getShape()));
}

struct RaiseProducts : impl::RaiseProductsPassBase<RaiseProducts> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      if (auto generic = dyn_cast<linalg::GenericOp>(op))
        raiseProduct(generic);
    });
  }
};

} // namespace
} // namespace ferrule
