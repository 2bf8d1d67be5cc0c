#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "graph/layout/Passes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/LayerTag.h"
#include "graph/support/SharedWeights.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_ROUTECHANNELSPASS
#include "graph/layout/Passes.h.inc"

namespace {

/// Batch, height and width. Whatever dimensions follow them count as channels, flattened.
constexpr unsigned kPixelDims = 3;
/// Each run of channels is a loop over all pixels, so many short runs cost more than one shuffle.
constexpr int64_t kLeastAverageRun = 4;
/// A route lists every channel, so it follows only tensors up to this many times as wide as a
/// convolution that could read it. Its cost is then bounded by the model's weights.
constexpr int64_t kMostWidening = 16;

/// An image, and the functions of one element that have been applied to it on the way.
struct Origin {
  Value image;
  SmallVector<Operation *, 2> functions;

  bool operator==(const Origin &) const = default;
};

struct Channel {
  size_t origin;
  int64_t index;

  auto operator<=>(const Channel &) const = default;
};

/// Where each channel of a tensor was computed.
struct Route {
  SmallVector<Channel, 0> channels;
  /// Whether the way holds a permutation or a slice of a concatenation: copies that can be saved.
  bool isIndirect = false;
  SmallVector<Location, 0> sources;
};

/// Neighbouring channels of one origin.
struct Run {
  size_t origin;
  int64_t first;
  /// Where the route has each of them.
  SmallVector<int64_t> positions;

  [[nodiscard]] int64_t size() const { return std::ssize(positions); }
};

SmallVector<Run, 0> findRuns(ArrayRef<Channel> channels) {
  SmallVector<std::pair<Channel, int64_t>> sorted;
  for (auto [position, channel] : llvm::enumerate(channels))
    sorted.emplace_back(channel, position);
  llvm::sort(sorted);
  SmallVector<Run, 0> runs;
  for (auto [channel, position] : sorted) {
    if (runs.empty() ||
        channel != Channel{runs.back().origin, runs.back().first + runs.back().size()})
      runs.push_back({channel.origin, channel.index, {}});
    runs.back().positions.push_back(position);
  }
  return runs;
}

int64_t channelsOf(Value image) { return tensorType(image).getShape().back(); }

Value sliceChannels(OpBuilder &builder, Location loc, Value image, int64_t first, int64_t count) {
  if (count == channelsOf(image))
    return image;
  SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, image);
  SmallVector<OpFoldResult> offsets(sizes.size(), builder.getIndexAttr(0));
  SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
  offsets.back() = builder.getIndexAttr(first);
  sizes.back() = builder.getIndexAttr(count);
  return tensor::ExtractSliceOp::create(builder, loc, image, offsets, sizes, strides);
}

bool isDenseReader(OpOperand &use) {
  auto conv = dyn_cast<nn::ConvOp>(use.getOwner());
  return conv && &use == &conv.getInputMutable() && conv.getLayout() == nn::Layout::NHWC &&
         conv.getGroups() == 1 && isConstant(conv.getWeights());
}

/// Whether `use` is by a depthwise convolution that can pass a new channel order on to dense ones.
bool isDepthwiseReader(OpOperand &use) {
  auto conv = dyn_cast<nn::ConvOp>(use.getOwner());
  if (!conv || &use != &conv.getInputMutable() || conv.getLayout() != nn::Layout::NHWC)
    return false;
  ArrayRef<int64_t> weights = tensorType(conv.getWeights()).getShape();
  return weights[0] == conv.getGroups() && weights[1] == 1 &&
         llvm::all_of(conv->getOperands().drop_front().drop_back(), isConstant) &&
         llvm::all_of(conv->getUses(), isDenseReader);
}

/// Makes `conv` expect, as its channel `i`, what used to be channel `order[i]`.
void reorderInput(nn::ConvOp conv, ArrayRef<int64_t> order) {
  OpBuilder builder(conv);
  auto reorder = [&](OpOperand &constant, unsigned axis) {
    constant.set(gatherConstant(builder, constant.get(), axis, order));
  };
  if (conv.getGroups() == 1)
    return reorder(conv.getWeightsMutable(), 1);
  reorder(conv.getWeightsMutable(), 0);
  for (OpOperand &bias : conv.getBiasMutable())
    reorder(bias, 0);
  for (auto [extra, map] : llvm::zip(conv.getExtrasMutable(), conv.getExtraMapList()))
    if (std::optional<unsigned> axis = map.getResultPosition(builder.getAffineDimExpr(kPixelDims)))
      reorder(extra, *axis);
  LayerTag::removeFrom(conv);
  for (Operation *user : conv->getUsers())
    reorderInput(cast<nn::ConvOp>(user), order);
}

class ChannelRouter {
public:
  explicit ChannelRouter(ModuleOp module) : shared(module) {
    module.walk([&](nn::ConvOp conv) {
      if (isDenseReader(conv.getInputMutable()))
        mostChannels =
            std::max(mostChannels, kMostWidening * tensorType(conv.getWeights()).getDimSize(1));
    });
  }

  void visit(Operation *op) {
    if (op->getNumResults() != 1 || !hasStaticChannels(op->getResult(0)))
      return;
    std::optional<Route> route =
        TypeSwitch<Operation *, std::optional<Route>>(op)
            .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
                [&](auto reshape) { return followReshape(reshape); })
            .Case<tensor::ConcatOp, tensor::ExtractSliceOp, linalg::GenericOp>(
                [&](auto typed) { return follow(typed); })
            .Default(std::nullopt);
    if (!route)
      return;
    route->sources.insert(route->sources.begin(), op->getLoc());
    Value result = op->getResult(0);
    if (route->isIndirect && llvm::all_of(result.getUses(), [&](OpOperand &use) {
          return (isDenseReader(use) || isDepthwiseReader(use)) && ownsWeights(use.getOwner());
        }))
      gatherForReaders(result, *route);
    else
      routes[result] = std::move(*route);
  }

private:
  [[nodiscard]] bool hasStaticChannels(Value value) const {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type || type.getRank() <= kPixelDims)
      return false;
    ArrayRef<int64_t> channels = type.getShape().drop_front(kPixelDims);
    return llvm::all_of(channels, [](int64_t n) { return n > 0; }) &&
           llvm::product_of(channels) <= mostChannels;
  }

  /// Whether `reorderInput` would copy no weights that another layer has too.
  [[nodiscard]] bool ownsWeights(Operation *conv) const {
    return !shared.areSharedBy(conv) &&
           (cast<nn::ConvOp>(conv).getGroups() == 1 ||
            llvm::all_of(conv->getUsers(), [&](Operation *user) { return ownsWeights(user); }));
  }

  size_t numberOf(const Origin &origin) {
    auto found = llvm::find(origins, origin);
    if (found != origins.end())
      return found - origins.begin();
    origins.push_back(origin);
    return origins.size() - 1;
  }

  std::optional<Route> routeOf(Value value) {
    if (routes.contains(value))
      return routes[value];
    if (!hasStaticChannels(value) || tensorType(value).getRank() != kPixelDims + 1)
      return std::nullopt;
    Route route;
    size_t origin = numberOf({value, {}});
    for (int64_t index : llvm::seq(channelsOf(value)))
      route.channels.push_back({origin, index});
    return route;
  }

  template <typename Reshape> std::optional<Route> followReshape(Reshape op) {
    SmallVector<ReassociationIndices> groups = op.getReassociationIndices();
    if (groups.size() <= kPixelDims || groups[kPixelDims].front() != kPixelDims)
      return std::nullopt;
    return routeOf(op.getSrc());
  }

  std::optional<Route> follow(tensor::ConcatOp op) {
    if (op.getDim() != kPixelDims)
      return std::nullopt;
    Route joined;
    for (Value input : op.getInputs()) {
      std::optional<Route> part = routeOf(input);
      if (!part)
        return std::nullopt;
      joined.channels.append(part->channels);
      joined.isIndirect |= part->isIndirect;
      for (Location source : part->sources)
        if (!llvm::is_contained(joined.sources, source))
          joined.sources.push_back(source);
    }
    return joined;
  }

  static bool keepsAllPixels(tensor::ExtractSliceOp op) {
    OpBuilder builder(op);
    SmallVector<OpFoldResult> whole = sizesOf(builder, op.getLoc(), op.getSource());
    AffineExpr difference = builder.getAffineSymbolExpr(0) - builder.getAffineSymbolExpr(1);
    return llvm::all_of(llvm::seq(kPixelDims), [&](unsigned axis) {
      return op.getStaticOffsets()[axis] == 0 && op.getStaticStrides()[axis] == 1 &&
             isZeroInteger(affine::makeComposedFoldedAffineApply(
                 builder, op.getLoc(), difference, {whole[axis], op.getMixedSizes()[axis]}));
    });
  }

  std::optional<Route> follow(tensor::ExtractSliceOp op) {
    if (op.getDroppedDims().any() || op.getType().getRank() != kPixelDims + 1 ||
        op.isDynamicOffset(kPixelDims) || op.isDynamicStride(kPixelDims) || !keepsAllPixels(op))
      return std::nullopt;
    std::optional<Route> route = routeOf(op.getSource());
    if (!route)
      return std::nullopt;
    route->isIndirect |= route->channels.front().origin != route->channels.back().origin;
    route->channels =
        llvm::map_to_vector<0>(llvm::seq(op.getStaticSize(kPixelDims)), [&](int64_t i) {
          return route
              ->channels[op.getStaticOffset(kPixelDims) + i * op.getStaticStride(kPixelDims)];
        });
    return route;
  }

  /// Follows a transposition among the channel dimensions, and a function of each element.
  std::optional<Route> follow(linalg::GenericOp op) {
    if (!asElementwise(op) || op.getNumDpsInputs() != 1 || !routes.contains(op.getOperand(0)))
      return std::nullopt;
    AffineMap map = op.getIndexingMapsArray()[0];
    if (!map.isPermutation() || !llvm::all_of(llvm::seq(kPixelDims), [&](unsigned axis) {
          return map.getDimPosition(axis) == axis;
        }))
      return std::nullopt;
    Route route = routes[op.getOperand(0)];
    route.isIndirect |= !map.isIdentity();
    if (!route.isIndirect)
      return std::nullopt;

    auto channelStrides = [](Value tensor) {
      return computeStrides(tensorType(tensor).getShape().drop_front(kPixelDims));
    };
    SmallVector<int64_t> from = channelStrides(op.getOperand(0));
    SmallVector<int64_t> to = channelStrides(op.getResult(0));
    DenseMap<size_t, size_t> applied;
    route.channels = llvm::map_to_vector<0>(llvm::seq(std::ssize(route.channels)), [&](int64_t i) {
      SmallVector<int64_t> point = delinearize(i, to);
      int64_t source = 0;
      for (auto [axis, stride] : llvm::enumerate(from))
        source += point[map.getDimPosition(kPixelDims + axis) - kPixelDims] * stride;
      Channel channel = route.channels[source];
      if (isCopy(op))
        return channel;
      if (!applied.contains(channel.origin)) {
        Origin origin = origins[channel.origin];
        origin.functions.push_back(op);
        applied[channel.origin] = numberOf(origin);
      }
      return Channel{applied[channel.origin], channel.index};
    });
    return route;
  }

  Value buildRun(OpBuilder &builder, Location loc, const Run &run) {
    const Origin &origin = origins[run.origin];
    Value slice = sliceChannels(builder, loc, origin.image, run.first, run.size());
    if (origin.functions.empty())
      return slice;
    BodyBuilder body(
        fuseSources(llvm::map_to_vector(origin.functions, std::mem_fn(&Operation::getLoc))));
    Value element = body.read(slice, body.getMultiDimIdentityMap(kPixelDims + 1));
    for (Operation *function : origin.functions)
      element = body.inlineBody(function->getRegion(0).front(), element);
    return body.finishGeneric(builder, element, slice).getResult(0);
  }

  /// A layer can write its whole result into a concatenation for free, but only into one. So a run
  /// at one end of a result need not be copied: the rest of the result can hang over the same end
  /// of the concatenation. Moves the longest such run to its end, and returns whether there is one.
  bool letOneRunOverhang(MutableArrayRef<Run> runs, bool atStart) {
    Run *best = nullptr;
    for (Run &run : runs) {
      const auto &[image, functions] = origins[run.origin];
      int64_t spare = channelsOf(image) - run.size();
      if (functions.empty() && !placed.contains(image) && spare > 0 && spare <= run.size() &&
          run.first == (atStart ? spare : 0) &&
          image.getDefiningOp<nn::AccumulatingOpInterface>() &&
          (!best || run.size() > best->size()))
        best = &run;
    }
    if (!best)
      return false;
    placed.insert(origins[best->origin].image);
    std::swap(*best, atStart ? runs.front() : runs.back());
    return true;
  }

  /// The runs side by side, in the order in which it leaves them.
  Value join(OpBuilder &builder, Location partLoc, Location loc, MutableArrayRef<Run> runs) {
    if (runs.size() == 1)
      return buildRun(builder, partLoc, runs.front());
    bool overhangsStart = letOneRunOverhang(runs, /*atStart=*/true);
    bool overhangsEnd = letOneRunOverhang(runs.drop_front(overhangsStart), /*atStart=*/false);
    SmallVector<Value> parts;
    int64_t wanted = 0;
    for (const Run &run : runs) {
      bool isWhole =
          (overhangsStart && &run == runs.begin()) || (overhangsEnd && &run == &runs.back());
      parts.push_back(isWhole ? origins[run.origin].image : buildRun(builder, partLoc, run));
      wanted += run.size();
    }
    Value joined = tensor::ConcatOp::create(builder, loc, kPixelDims, parts);
    return sliceChannels(builder, partLoc, joined, overhangsStart ? runs.front().first : 0, wanted);
  }

  /// Collects the channels of `value` straight from their origins, in whatever order keeps runs
  /// whole, and lets the weights of its readers make up for the order.
  void gatherForReaders(Value value, const Route &route) {
    SmallVector<Run, 0> runs = findRuns(route.channels);
    if (runs.size() > std::max<size_t>(2, route.channels.size() / kLeastAverageRun))
      return;

    // Movement that several gathers skip is named by the first.
    SmallVector<Location> sources{value.getLoc()};
    for (Location source : route.sources)
      if (named.insert(source).second)
        sources.push_back(source);
    Location loc = fuseSources(sources);
    OpBuilder builder(value.getDefiningOp());
    Value gathered = join(builder, value.getLoc(), loc, runs);
    SmallVector<int64_t> order;
    for (const Run &run : runs)
      order.append(run.positions);
    for (Operation *reader : value.getUsers()) {
      reorderInput(cast<nn::ConvOp>(reader), order);
      if (runs.size() == 1)
        addSources(reader, loc);
    }
    value.replaceAllUsesWith(gathered);
  }

  SharedWeights shared;
  int64_t mostChannels = 0;
  /// Results that overhang a concatenation.
  DenseSet<Value> placed;
  std::vector<Origin> origins;
  DenseMap<Value, Route> routes;
  DenseSet<Location> named;
};

struct RouteChannels : impl::RouteChannelsPassBase<RouteChannels> {
  void runOnOperation() override {
    ChannelRouter router(getOperation());
    editGraph(getOperation(), [&](Operation *op) { router.visit(op); });
  }
};

} // namespace
} // namespace ferrule
