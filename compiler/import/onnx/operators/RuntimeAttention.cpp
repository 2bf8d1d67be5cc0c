// ONNX Runtime's attention operators, as the standard Attention with a mask that is built for it.
#include "import/build/LateChecks.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/operators/Composition.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr float kDefaultMaskFilter = -10000;

/// Queries, keys and values, each `[batch, heads, length, size]`.
struct Projections {
  Tensor queries, keys, values;

  [[nodiscard]] const Dim &batch() const { return queries.shape[0]; }
  [[nodiscard]] const Dim &length() const { return queries.shape[2]; }
};

/// From `[batch, length, heads * size]`.
Tensor toHeads(Builder &b, const Tensor &x, int64_t heads) {
  std::optional<Dim> size =
      heads > 0 && x.rank() == 3 ? mustDivide(x.shape[2], heads) : std::nullopt;
  require(size.has_value(), "shape {0} does not divide into {1} heads", x.shape, heads);
  return b.transpose(b.reshape(x, {x.shape[0], x.shape[1], heads, *size}), {0, 2, 1, 3});
}

Tensor fromHeads(Builder &b, const Tensor &x) {
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {x.shape[0], x.shape[2], x.shape[1] * x.shape[3]});
}

/// Part `i` of the last axis of `x`, which holds parts of these widths one after another.
Tensor packedPart(Builder &b, const Tensor &x, const Shape &widths, int64_t i) {
  require(x.rank() > 0 && widths.size() == 3 &&
              mustEqual(widths[0] + widths[1] + widths[2], x.shape.back()) &&
              llvm::all_of(widths, [](const Dim &width) { return mustBeAtMost(1, width); }),
          "shape {0} does not hold queries, keys and values of sizes {1}", x.shape, widths);
  Dim start;
  for (const Dim &width : ArrayRef(widths).take_front(i))
    start = start + width;
  return b.sliceAxis(x, x.rank() - 1, start, widths[i]);
}

void refuseIfSet(Node &node, ArrayRef<StringRef> names) {
  for (StringRef name : names)
    if (node.integer(name, 0) > 0)
      refuseOutright("attribute '{0}' is not supported", name);
}

/// A scale of 0 asks for the default.
AttributeValues scaleOf(Node &node) {
  float scale = node.real("scale", 0);
  return scale == 0 ? AttributeValues() : AttributeValues{{"scale", scale}};
}

/// What input `i` adds to the scores, as `[batch, 1, queries or 1, keys]`.
std::optional<Tensor> paddingMask(Node &node, int64_t i, const Projections &p, const Dim &keys) {
  float filter = node.real("mask_filter_value", kDefaultMaskFilter);
  if (!node.hasInput(i))
    return std::nullopt;
  const Tensor &mask = node.inputOfRank(i, 1, 3);
  require(isInteger(mask.type), "the mask must hold integers, not {0}", mask.type);
  auto added = [&](const Scalar &isSeen) {
    return select(isSeen, 0, node.scalar(p.queries.type, filter));
  };
  // One column would add the same to every score of a row.
  if (mask.rank() == 2 && mask.shape[1].constant() == 1)
    return std::nullopt;
  if (mask.rank() > 1) {
    Shape shape{p.batch(), 1, mask.rank() == 3 ? p.length() : 1, keys};
    Integers loops = mask.rank() == 3 ? Integers{0, 2, 3} : Integers{0, 3};
    return node.compute(shape, {{mask, loops}}, [&](Scalars e) { return added(e[0] > 0); });
  }
  // A list has the end of each sequence, and then may have the start of each.
  bool hasStarts = mask.shape[0] == p.batch() * 2;
  require(mustHaveValue(mask.shape[0], p.batch() * (hasStarts ? 2 : 1)),
          "a mask of shape {0} does not fit a batch of {1}", mask.shape, p.batch());
  SmallVector<Operand, 2> limits{{node.sliceAxis(mask, 0, 0, p.batch()), {0}}};
  if (hasStarts)
    limits.push_back({node.sliceAxis(mask, 0, p.batch(), p.batch()), {0}});
  return node.compute({p.batch(), 1, 1, keys}, limits, [&](Scalars e) {
    Scalar key = node.index(3).to(mask.type);
    return added(hasStarts ? (key < e[0]) & (key >= e[1]) : key < e[0]);
  });
}

/// Gives the result, and the keys and values with their past.
SmallVector<Tensor, 3> attendWithPadding(Node &node, const Projections &p, int64_t maskInput,
                                         const std::optional<Tensor> &bias,
                                         const std::optional<Tensor> &pastKeys,
                                         const std::optional<Tensor> &pastValues) {
  Dim keys = p.keys.shape[2] + (pastKeys ? pastKeys->shape[2] : 0);
  std::optional<Tensor> mask = paddingMask(node, maskInput, p, keys);
  if (bias) {
    require(bias->rank() == 4 && mustEqual(bias->shape[3], keys),
            "a bias of shape {0} does not fit {1} keys", bias->shape, keys);
    mask = mask ? outputOf(node, "Add", {bias, mask}) : bias;
  }
  AttributeValues attributes = scaleOf(node);
  attributes.emplace_back("is_causal", node.integer("unidirectional", 0));
  SmallVector<Tensor, 3> results = outputsOf(
      node, "Attention", {p.queries, p.keys, p.values, mask, pastKeys, pastValues}, attributes, 3);
  results[0] = fromHeads(node, results[0]);
  return results;
}

/// For Attention and QAttention, whose past stacks the keys on the values.
Tensor attendToSelf(Node &node, function_ref<Tensor(int64_t)> project, int64_t maskInput,
                    int64_t pastInput, const std::optional<Tensor> &bias) {
  refuseIfSet(node, {"do_rotary", "past_present_share_buffer"});
  node.ignore({"rotary_embedding_dim"});
  auto part = [&](int64_t i) { return toHeads(node, project(i), node.integer("num_heads")); };
  Projections p{part(0), part(1), part(2)};
  std::array<std::optional<Tensor>, 2> past;
  for (int64_t i = 0; i < 2 && node.hasInput(pastInput); ++i) {
    const Tensor &both = node.inputOfRank(pastInput, 5, 5);
    require(mustEqual(both.shape[0], 2), "a past of shape {0} is not keys and values", both.shape);
    past[i] = node.reshape(node.sliceAxis(both, 0, i, 1), Shape(ArrayRef(both.shape).drop_front()));
  }
  SmallVector<Tensor, 3> results = attendWithPadding(node, p, maskInput, bias, past[0], past[1]);
  if (node.needsOutput(1)) {
    Shape shape = results[1].shape;
    shape.insert(shape.begin(), 1);
    node.setOutput(
        1, node.concat({node.reshape(results[1], shape), node.reshape(results[2], shape)}, 0));
  }
  return results[0];
}

Shape projectionWidths(Node &node) {
  if (node.has("qkv_hidden_sizes"))
    return llvm::to_vector_of<Dim, 4>(node.integers("qkv_hidden_sizes"));
  return Shape(3, node.inputOfRank(1, 2, 2).shape[1].floorDiv(3));
}

Tensor importPackedAttention(Node &node) {
  Shape widths = projectionWidths(node);
  auto project = [&](int64_t i) {
    std::optional<Tensor> bias;
    if (node.hasInput(2))
      bias = packedPart(node, node.inputOfRank(2, 1, 1), widths, i);
    require(!bias || bias->type == node.input(0).type, "the bias must be {0}", node.input(0).type);
    return matmul(node, node.floatInput(0), packedPart(node, node.inputOfRank(1, 2, 2), widths, i),
                  bias);
  };
  return attendToSelf(node, project, 3, 4, node.optionalInput(5));
}

Tensor importQAttention(Node &node) {
  Tensor scale = outputOf(node, "Mul", {node.scalarInput(3), node.floatInput(4)});
  Tensor all = withBias(node,
                        scaledProduct(node, node.input(0), node.optionalInput(6), node.input(1),
                                      node.optionalInput(7), scale),
                        node.input(2));
  Shape widths = projectionWidths(node);
  return attendToSelf(
      node, [&](int64_t i) { return packedPart(node, all, widths, i); }, 5, 8, std::nullopt);
}

Tensor importMultiHeadAttention(Node &node) {
  if (node.floatInput(0).rank() == 5 || node.input(1).rank() == 5)
    refuseOutright("packed queries, keys and values are not supported");
  int64_t heads = node.integer("num_heads");
  const Dim &width = node.inputOfRank(0, 3, 3).shape[2];
  auto part = [&](int64_t i) {
    Tensor x = node.inputOfRank(i, 3, 4);
    // Keys and values that come in heads were kept from an earlier run, with their bias.
    if (x.rank() == 4)
      return x;
    if (node.hasInput(3))
      x = withBias(
          node, x,
          packedPart(node, node.input(3), {width, width, node.input(3).size() - width * 2}, i));
    return toHeads(node, x, heads);
  };
  Projections p{part(0), part(1), part(2)};
  std::optional<Tensor> pastKeys;
  if (node.hasInput(6))
    pastKeys = node.inputOfRank(6, 4, 4);
  SmallVector<Tensor, 3> results =
      attendWithPadding(node, p, 4, node.optionalInput(5), pastKeys, node.optionalInput(7));
  node.setOutput(1, results[1]);
  node.setOutput(2, results[2]);
  return results[0];
}

/// Each sequence of the batch has its own number of rows in the cache, and the new ones follow
/// them.
class GroupQueryAttention {
public:
  explicit GroupQueryAttention(Node &node) : node(node), p(readProjections()) {
    require(mustHaveValue(node.input(5).size(), p.batch()),
            "seqlens_k has shape {0}, but the batch is {1}", node.input(5).shape, p.batch());
    // A first prompt may be shorter than its padded length.
    cached = node.map(node.reshape(node.input(5), {p.batch()}), [&](const Scalar &last) {
      return maximum(last.to(DType::I64) + 1 - p.length(), 0);
    });
  }

  Tensor run() {
    refuseIfSet(node,
                {"smooth_softmax", "qk_output", "kv_cache_bit_width", "sliding_window_cache"});
    node.ignore({"rotary_interleaved"});
    if (node.flag("do_rotary")) {
      Tensor positions = readPositions();
      for (Tensor *x : {&p.queries, &p.keys})
        *x = outputOf(node, "RotaryEmbedding", {*x, node.input(7), node.input(8), positions},
                      {{"interleaved", node.integer("rotary_interleaved", 0)},
                       {"rotary_embedding_dim",
                        2 * fixedSize(node.inputOfRank(7, 2, 2).shape[1], "the rotated size")}});
    } else {
      for (int64_t unused : {7, 8, 9})
        node.optionalInput(unused);
    }
    auto isState = [&](int64_t i) {
      return node.hasInput(i) && node.owner().states.contains(node.input(i).value);
    };
    auto [keys, values] = isState(3) && isState(4) ? updateStates() : copyCaches();
    AttributeValues attributes = scaleOf(node);
    attributes.emplace_back("softcap", node.real("softcap", 0));
    return fromHeads(node, outputOf(node, "Attention",
                                    {p.queries, keys, values, mask(keys.shape[2])}, attributes));
  }

private:
  Projections readProjections() {
    int64_t heads = node.integer("num_heads");
    int64_t groups = node.integer("kv_num_heads");
    node.floatInput(0);
    const Tensor &x = node.inputOfRank(0, 3, 3);
    require(groups > 0 && heads >= groups && heads <= INT32_MAX,
            "{0} heads do not divide into {1} groups", heads, groups);
    Dim size = x.shape[2].floorDiv(heads + 2 * groups);
    auto part = [&](int64_t i) {
      return toHeads(node,
                     node.hasInput(1)
                         ? node.input(i)
                         : packedPart(node, x, {size * heads, size * groups, size * groups}, i),
                     i == 0 ? heads : groups);
    };
    return {part(0), part(1), part(2)};
  }

  Tensor readPositions() {
    Shape shape{p.batch(), p.length()};
    if (!node.hasInput(9))
      return node.compute(shape, {{cached, {0}}},
                          [&](Scalars e) { return e[0] + node.index(1).to(DType::I64); });
    // A first prompt counts on from its first position.
    const Tensor &given = node.inputOfRank(9, 2, 2);
    return node.compute(shape, {given, node.scalarInput(6)}, [&](Scalars e) {
      return select(equal(e[1], p.length()),
                    node.load(given, {0, 0}) + node.index(1).to(given.type), e[0]);
    });
  }

  // These two set the new caches, and give the keys and the values to attend to.

  std::array<Tensor, 2> copyCaches() {
    Dim past = node.hasInput(3) ? node.inputOfRank(3, 4, 4).shape[2] : 0;
    Tensor wanted = node.map(node.scalarInput(6), [&](const Scalar &total) {
      return maximum(total.to(DType::I64), past);
    });
    Dim rows = sizeOf(node, wanted, past + p.length());
    std::array<Tensor, 2> caches{extend(3, p.keys, rows), extend(4, p.values, rows)};
    node.setOutput(1, caches[0]);
    node.setOutput(2, caches[1]);
    return caches;
  }

  /// Only the new rows are written. A state of a fixed size is ONNX Runtime's shared buffer; any
  /// other grows, and so has no gaps.
  std::array<Tensor, 2> updateStates() {
    Dim past = node.inputOfRank(3, 4, 4).shape[2];
    bool isShared = past.constant().has_value();
    Tensor total = node.cast(node.scalarInput(6), DType::I64);
    Tensor fits = node.accumulate({p.batch()}, 0, {cached, total}, node.scalar(DType::Bool, true),
                                  [&](const Scalar &all, Scalars e) {
                                    Scalar end = e[0] + p.length();
                                    if (isShared)
                                      return all & (end <= e[1]) & (e[1] <= past);
                                    return all & equal(e[0], past) & equal(end, e[1]);
                                  });
    checkOnData(node, node.load(fits, {}),
                isShared ? llvm::formatv("the total length must be at most {0}", past).str()
                         : "each sequence must have the length of the state and the new rows");
    std::array<Tensor, 2> caches{p.keys, p.values};
    for (int64_t i = 0; i < 2; ++i) {
      const Tensor &old = node.inputOfRank(3 + i, 4, 4);
      Tensor &cache = caches[i];
      cache = isShared ? outputOf(node, "TensorScatter", {old, cache, cached})
                       : node.concat({old, cache}, 2);
      node.setOutput(1 + i, cache);
      if (isShared)
        cache = node.sliceAxis(cache, 2, 0, sizeOf(node, total, past));
    }
    return caches;
  }

  /// The cached rows of input `i`, then `fresh`, then zeros.
  Tensor extend(int64_t i, const Tensor &fresh, const Dim &rows) {
    Tensor all = node.hasInput(i) ? node.concat({node.input(i), fresh}, 2) : fresh;
    Shape shape = all.shape;
    shape[2] = rows;
    return node.compute(shape, {{cached, {0}}}, [&](Scalars e) {
      SmallVector<Scalar> at = node.indices(0, 4);
      Scalar row = at[2].to(DType::I64);
      Scalar source = select(row < e[0], row, row - e[0] + (all.shape[2] - fresh.shape[2]));
      at[2] = clamp(source, 0, all.shape[2] - 1).to(DType::Index);
      return select(row < e[0] + fresh.shape[2], node.load(all, at), 0);
    });
  }

  Tensor mask(const Dim &rows) {
    int64_t window = node.integer("local_window_size", -1);
    bool isCausal = node.flag("causal", true);
    Tensor hidden = node.compute({p.batch(), 1, p.length(), rows}, {{cached, {0}}}, [&](Scalars e) {
      Scalar key = node.index(3).to(DType::I64);
      Scalar last = isCausal ? e[0] + node.index(2).to(DType::I64) : e[0] + (p.length() - 1);
      Scalar isSeen = window > 0 ? (key <= last) & (last - key < window) : key <= last;
      return select(isSeen, 0, node.scalar(p.queries.type, -INFINITY));
    });
    if (!node.hasInput(10))
      return hidden;
    // The bias stops at the last key, and the cache may have room for more.
    const Tensor &bias = node.inputOfRank(10, 4, 4);
    return outputOf(node, "Add",
                    {hidden, node.pad(bias, Shape(4), {0, 0, 0, rows - bias.shape[3]}, 0)});
  }

  Node &node;
  Projections p;
  /// For each sequence, the rows that earlier runs gave it.
  Tensor cached;
};

Tensor importRuntimeRotaryEmbedding(Node &node) {
  refuseIfSet(node, {"is_packed_batching"});
  if (node.real("scale", 1) != 1)
    refuseOutright("attribute 'scale' is not supported");
  const Tensor &x = node.inputOfRank(0, 3, 4);
  int64_t rotated = node.integer("rotary_embedding_dim", 0);
  int64_t heads = node.integer("num_heads", 0);
  int64_t half = fixedSize(node.inputOfRank(2, 2, 2).shape[1], "the rotated size");
  if (rotated == 0 && x.rank() == 3 && half > 0)
    heads = fixedSize(x.shape[2], "the number of features") / (2 * half);
  Tensor positions = node.input(1);
  // One number is the position of the first token.
  if (positions.rank() < 2)
    positions = node.compute({x.shape[0], x.shape.end()[-2]}, {node.scalarInput(1)},
                             [&](Scalars e) { return e[0] + node.index(1).to(e[0].type()); });
  return outputOf(node, "RotaryEmbedding", {x, node.input(2), node.input(3), positions},
                  {{"interleaved", node.integer("interleaved", 0)},
                   {"rotary_embedding_dim", rotated},
                   {"num_heads", heads}});
}

} // namespace

void addRuntimeAttention(OperatorTable &table) {
  table["com.microsoft.Attention"] = importPackedAttention;
  table["com.microsoft.QAttention"] = importQAttention;
  table["com.microsoft.MultiHeadAttention"] = importMultiHeadAttention;
  table["com.microsoft.GroupQueryAttention"] = [](Node &node) {
    return GroupQueryAttention(node).run();
  };
  table["com.microsoft.RotaryEmbedding"] = importRuntimeRotaryEmbedding;
}

} // namespace ferrule::importer
