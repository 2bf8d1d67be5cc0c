#include "loop/tile/PackWeights.h"

#include "ir/Constants.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr size_t kInnerRank = 5;

int64_t known(Index index) { return constantOf(index).value_or(0); }

/// The outer dimensions along which the weights differ.
SmallVector<size_t> varyingAxes(const View &weights, size_t outerRank) {
  return llvm::filter_to_vector(llvm::seq(outerRank),
                                [&](size_t axis) { return !equals(weights.strides[axis], 0); });
}

/// For each element of one output channel, its offset in the source and in a panel.
std::vector<std::pair<int64_t, int64_t>> channelMoves(ArrayRef<int64_t> sizes,
                                                      ArrayRef<int64_t> strides, int64_t steps,
                                                      const Packing &packing) {
  std::vector<std::pair<int64_t, int64_t>> moves;
  int64_t depth = sizes[2] * sizes[3];
  for (int64_t tap = 0; tap < sizes[0] * sizes[1]; ++tap) {
    for (int64_t k = 0; k < depth; ++k) {
      int64_t slot =
          packing.readsLastGroupBackwards ? loop::matmulSlot(k, depth, packing.group) : k;
      moves.emplace_back(
          linearize({tap / sizes[1], tap % sizes[1], k / sizes[3], k % sizes[3]}, strides),
          (tap * steps + slot / packing.group) * packing.width * packing.group +
              slot % packing.group);
    }
  }
  return moves;
}

/// What the packed bytes depend on, but for the width.
SmallVector<int64_t> recipeOf(const View &weights, size_t outerRank, const Packing &packing) {
  SmallVector<int64_t> recipe{known(weights.offset), packing.group, packing.readsLastGroupBackwards,
                              reinterpret_cast<intptr_t>(weights.elementType().getImpl()),
                              reinterpret_cast<intptr_t>(packing.elementType.getImpl())};
  SmallVector<size_t> axes = varyingAxes(weights, outerRank);
  llvm::append_range(axes, llvm::seq(outerRank, weights.rank()));
  for (size_t axis : axes)
    recipe.append({known(weights.sizes[axis]), known(weights.strides[axis])});
  return recipe;
}

uint64_t sharingKey(const View &weights, ArrayRef<int64_t> recipe) {
  ArrayRef<char> bytes = ConstantData::of(weights.root).value_or(ConstantData()).bytes();
  return llvm::hash_combine(llvm::xxh3_64bits(StringRef(bytes.data(), bytes.size())), recipe);
}

TypedAttr packedElements(const View &weights, size_t outerRank, const Packing &packing) {
  auto sizes = llvm::map_to_vector(ArrayRef(weights.sizes).take_back(kInnerRank), known);
  auto strides = llvm::map_to_vector(ArrayRef(weights.strides).take_back(kInnerRank), known);
  int64_t steps = llvm::divideCeilSigned(sizes[3] * sizes[4], packing.group);
  int64_t panels = llvm::divideCeilSigned(sizes[0], packing.width);
  int64_t panelSize = sizes[1] * sizes[2] * steps * packing.width * packing.group;

  SmallVector<size_t> varying = varyingAxes(weights, outerRank);
  SmallVector<int64_t> shape;
  SmallVector<int64_t> matrices{known(weights.offset)};
  for (size_t axis : varying) {
    shape.push_back(known(weights.sizes[axis]));
    for (int64_t start : std::exchange(matrices, {}))
      for (int64_t i = 0; i < shape.back(); ++i)
        matrices.push_back(start + i * known(weights.strides[axis]));
  }
  shape.append({panels, sizes[1], sizes[2], steps, packing.width, packing.group});

  ConstantData source = ConstantData::of(weights.root).value_or(ConstantData());
  Type sourceType = weights.elementType();
  int64_t bytes = elementBytes(packing.elementType);
  auto moves =
      channelMoves(ArrayRef(sizes).drop_front(), ArrayRef(strides).drop_front(), steps, packing);
  auto fill = [&](MutableArrayRef<char> packed) {
    for (int64_t matrix = 0; matrix < std::ssize(matrices); ++matrix) {
      for (int64_t n = 0; n < sizes[0]; ++n) {
        int64_t from = matrices[matrix] + n * strides[0];
        int64_t to =
            (matrix * panels + n / packing.width) * panelSize + n % packing.width * packing.group;
        for (auto [read, write] : moves) {
          char *element = &packed[(to + write) * bytes];
          if (sourceType.isF32()) {
            std::memcpy(element, &source.as<float>()[from + read], sizeof(float));
          } else if (isa<IntegerType>(sourceType)) {
            int64_t value = source.integerAt(from + read, sourceType);
            std::memcpy(element, &value, bytes);
          } else {
            std::memcpy(element, &source.bytes()[(from + read) * bytes], bytes);
          }
        }
      }
    }
  };
  return createElements(RankedTensorType::get(shape, packing.elementType), fill);
}

} // namespace

bool canPack(const View &weights, size_t outerRank) {
  auto isKnown = [&](size_t axis) {
    return constantOf(weights.sizes[axis]) && constantOf(weights.strides[axis]);
  };
  return ConstantData::of(weights.root) && constantOf(weights.offset) &&
         llvm::all_of(varyingAxes(weights, outerRank), isKnown) &&
         llvm::all_of(llvm::seq(outerRank, weights.rank()), isKnown);
}

std::optional<int64_t> earlierWidth(DerivedWeights &packed, const View &weights, size_t outerRank,
                                    const Packing &packing) {
  SmallVector<int64_t> recipe = recipeOf(weights, outerRank, packing);
  if (memref::GetGlobalOp earlier = packed.find(weights.root, recipe))
    return earlier.getType().getShape().end()[-2];
  if (!packed.sharedWidths)
    return std::nullopt;
  auto shared = packed.sharedWidths->find(sharingKey(weights, recipe));
  return shared == packed.sharedWidths->end() ? std::nullopt : std::optional(shared->second);
}

std::optional<int64_t> weightBound(const View &weights) {
  ConstantData data = ConstantData::of(weights.root).value_or(ConstantData());
  int64_t largest = 0;
  auto scan = [&](auto values) {
    for (auto value : values)
      largest = std::max<int64_t>(largest, std::abs(value));
  };
  if (weights.elementType().isInteger(8))
    scan(data.as<int8_t>());
  else
    scan(data.as<int16_t>());
  for (int64_t bound : {INT8_MAX, UINT8_MAX, INT16_MAX})
    if (largest <= bound)
      return bound;
  return std::nullopt;
}

View packWeights(LoopBuilder &b, DerivedWeights &packed, const View &weights, size_t outerRank,
                 const Packing &packing) {
  SmallVector<int64_t> recipe = recipeOf(weights, outerRank, packing);
  auto create = [&] {
    if (packed.sharedWidths)
      packed.sharedWidths->try_emplace(sharingKey(weights, recipe), packing.width);
    return createGlobal(b, "weights", packedElements(weights, outerRank, packing));
  };
  View view = View::of(b, packed.get(b, weights.root, recipe, create));
  SmallVector<size_t> varying = varyingAxes(weights, outerRank);
  for (size_t axis = 0; axis < outerRank; ++axis)
    if (!llvm::is_contained(varying, axis))
      view.insertAxis(axis, weights.sizes[axis], b.constant(0));
  return view;
}

} // namespace ferrule
