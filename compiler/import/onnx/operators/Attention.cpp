// Attention and RotaryEmbedding, as matrix products and loops.
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

/// From `[batch, length, heads * size]` to `[batch, length, heads, size]`.
Tensor splitHeads(Builder &b, const Tensor &x, int64_t heads) {
  std::optional<Dim> size = heads > 0 ? mustDivide(x.shape[2], heads) : std::nullopt;
  require(size.has_value(), "{0} features do not divide into {1} heads", x.shape[2], heads);
  return b.reshape(x, {x.shape[0], x.shape[1], heads, *size});
}

/// Input `i` as `[batch, heads, length, size]`.
Tensor headsInput(Node &node, int64_t i, StringRef headsAttribute) {
  node.floatInput(i);
  const Tensor &x = node.inputOfRank(i, 3, 4);
  if (x.rank() == 3)
    return node.transpose(splitHeads(node, x, node.integer(headsAttribute)), {0, 2, 1, 3});
  node.ignore({headsAttribute});
  return x;
}

/// Scores are `[batch, group, head, query, key]`, where the heads of a group share their keys.
constexpr int64_t kQueryAxis = 3, kKeyAxis = 4;

/// From `[batch, heads, rows, columns]` to `[batch, groups, heads / groups, rows, columns]`. One
/// head is left to be broadcast.
Tensor groupHeads(Builder &b, const Tensor &x, const Dim &groups) {
  Shape shape(4 - x.rank(), 1);
  shape.append(x.shape);
  Dim used = shape[1] == Dim(1) ? Dim(1) : groups;
  std::optional<Dim> sharing = shape[1].divideExactly(used);
  require(sharing.has_value(), "{0} heads do not divide into {1} groups", shape[1], groups);
  return b.reshape(x, {shape[0], used, *sharing, shape[2], shape[3]});
}

Tensor ungroupHeads(Builder &b, const Tensor &x) {
  return b.reshape(x, {x.shape[0], x.shape[1] * x.shape[2], x.shape[3], x.shape[4]});
}

/// For each batch and query, the key at `offset` from the query's own, within 32 bits.
Tensor keyAtOffset(Node &node, const Shape &scores, const Dim &pastLength, int64_t offset,
                   bool stopsAtPadding) {
  SmallVector<Operand, 1> lengths;
  if (node.hasInput(6))
    lengths.push_back({node.input(6), {0}});
  offset = std::clamp<int64_t>(offset, INT32_MIN, INT32_MAX);
  return node.compute({scores[0], scores[kQueryAxis]}, lengths, [&](Scalars e) {
    Scalar key = node.index(1).to(DType::I64) + pastLength + offset;
    if (!e.empty())
      key = key + e[0] - scores[kQueryAxis];
    if (!e.empty() && stopsAtPadding)
      key = minimum(key, e[0] - 1);
    return clamp(key, INT32_MIN, INT32_MAX).to(DType::I32);
  });
}

/// The scores with the mask added, and with minus infinity wherever a query may not see a key.
/// Positions are tensors, not indices, so that this can be the vectorised epilogue of the product.
Tensor applyMasks(Node &node, Tensor scores, const Dim &pastLength) {
  const Shape shape = scores.shape;
  if (node.hasInput(3)) {
    const Tensor &mask = node.inputOfRank(3, 1, 4);
    Shape missing(mask.rank());
    missing.back() = shape[kKeyAxis] - mask.shape.back();
    Tensor padded = node.pad(mask, Shape(mask.rank()), missing,
                             isFloat(mask.type) ? Scalar(-INFINITY) : Scalar(0));
    scores = node.compute(shape, {scores, groupHeads(node, padded, shape[1])}, [&](Scalars e) {
      return mask.type == DType::Bool ? select(e[1], e[0], -INFINITY) : e[0] + e[1].to(e[0].type());
    });
  }
  auto hideKeys = [&](int64_t offset, bool hidesLater) {
    Tensor limits = keyAtOffset(node, shape, pastLength, offset, hidesLater);
    Tensor keys = node.generate({shape[kKeyAxis]}, [](Scalars i) { return i[0].to(DType::I32); });
    scores = node.compute(shape, {scores, keys, {limits, {0, kQueryAxis}}}, [&](Scalars e) {
      return select(hidesLater ? e[1] <= e[2] : e[2] <= e[1], e[0], -INFINITY);
    });
  };
  int64_t left = node.integer("left_window_size", -1);
  int64_t right = node.integer("right_window_size", -1);
  if (node.flag("is_causal"))
    right = 0;
  if (right >= 0 || node.hasInput(6))
    hideKeys(right >= 0 ? right : INT32_MAX, /*hidesLater=*/true);
  if (left >= 0)
    hideKeys(-left, /*hidesLater=*/false);
  return scores;
}

/// A softmax in which a row that is all masked gives zeros, not NaN.
Tensor maskedSoftmax(Builder &b, const Tensor &scores) {
  Tensor shift = b.map(reduceMax(b, scores, kKeyAxis),
                       [](X most) { return select(equal(most, -INFINITY), 0, most); });
  Tensor exps = b.compute(scores.shape, {scores, alongKeptAxes(shift, kKeyAxis)},
                          [](Scalars e) { return exp(e[0] - e[1]); });
  Tensor shares =
      b.map(reduceSum(b, exps, kKeyAxis), [](X sum) { return select(equal(sum, 0), 1, 1 / sum); });
  return b.compute(scores.shape, {exps, alongKeptAxes(shares, kKeyAxis)},
                   [](Scalars e) { return e[0] * e[1]; });
}

Tensor importAttention(Node &node) {
  Tensor queries = headsInput(node, 0, "q_num_heads");
  Tensor keys = headsInput(node, 1, "kv_num_heads");
  Tensor values = headsInput(node, 2, "kv_num_heads");
  Dim pastLength;
  if (node.hasInput(4)) {
    require(!node.hasInput(6), "nonpad_kv_seqlen cannot be combined with a past");
    pastLength = node.inputOfRank(4, 4, 4).shape[2];
    keys = node.concat({node.input(4), keys}, 2);
    values = node.concat({node.inputOfRank(5, 4, 4), values}, 2);
  }
  node.setOutput(1, keys);
  node.setOutput(2, values);

  // The steps that output 3 can show.
  SmallVector<Tensor, 4> steps;
  Dim groups = keys.shape[1];
  require(mustEqual(keys.shape[0], queries.shape[0]) &&
              mustEqual(values.shape[0], queries.shape[0]) && mustEqual(values.shape[1], groups) &&
              queries.shape[1].divideExactly(groups),
          "shapes {0}, {1} and {2} do not agree in batch and heads", queries.shape, keys.shape,
          values.shape);
  Tensor products = matmul(node, groupHeads(node, queries, groups),
                           groupHeads(node, node.transpose(keys, {0, 1, 3, 2}), groups));
  double scale = node.has("scale") ? node.real("scale")
                                   : 1 / std::sqrt(fixedSize(queries.shape[3], "a head's size"));
  steps.push_back(node.map(products, [&](X e) { return e * scale; }));
  float cap = node.real("softcap", 0);
  steps.push_back(cap > 0 ? node.map(steps[0], [&](X e) { return tanh(e / cap) * cap; })
                          : steps[0]);
  steps.push_back(applyMasks(node, steps[1], pastLength));
  DType precision = queries.type;
  if (node.has("softmax_precision"))
    precision = dtypeFromOnnx(node.integer("softmax_precision"));
  steps.push_back(node.cast(maskedSoftmax(node, node.cast(steps[2], precision)), queries.type));
  int64_t shown = node.integer("qk_matmul_output_mode", 0);
  require(shown >= 0 && shown < std::ssize(steps), "qk_matmul_output_mode {0} is unknown", shown);
  node.setOutput(3, ungroupHeads(node, steps[shown]));

  Tensor result = ungroupHeads(node, matmul(node, steps[3], groupHeads(node, values, groups)));
  if (node.input(0).rank() == 4)
    return result;
  const Shape &s = result.shape;
  return node.reshape(node.transpose(result, {0, 2, 1, 3}), {s[0], s[2], s[1] * s[3]});
}

Tensor importRotaryEmbedding(Node &node) {
  node.floatInput(0);
  const Tensor &input = node.inputOfRank(0, 3, 4);
  node.ignore({"num_heads"});
  Tensor x = input.rank() == 3 ? splitHeads(node, input, node.integer("num_heads")) : input;
  int64_t time = input.rank() == 3 ? 1 : 2;
  int64_t size = fixedSize(x.shape[3], "a head's size");
  int64_t rotated = node.integer("rotary_embedding_dim", 0);
  rotated = rotated == 0 ? size : rotated;
  require(rotated > 0 && rotated <= size && rotated % 2 == 0,
          "cannot rotate {0} of a head's {1} features in pairs", rotated, size);
  int64_t half = rotated / 2;
  bool isInterleaved = node.flag("interleaved");

  bool hasPositions = node.hasInput(3);
  const Tensor &cosines = node.inputOfRank(1, hasPositions ? 2 : 3, hasPositions ? 2 : 3);
  const Tensor &sines = node.input(2);
  Shape expected =
      hasPositions ? Shape{cosines.shape[0], half} : Shape{x.shape[0], x.shape[time], half};
  require(mustEqual(cosines.shape, expected) && mustEqual(sines.shape, expected),
          "the caches have shapes {0} and {1}, but need {2}", cosines.shape, sines.shape, expected);
  SmallVector<Operand, 2> operands{x};
  if (hasPositions)
    operands.push_back({node.input(3), {0, time}});

  Tensor result = node.compute(x.shape, operands, [&](Scalars e) {
    SmallVector<Scalar> i = node.indices(0, 4);
    Scalar feature = minimum(i[3], rotated - 1);
    Scalar pair = isInterleaved ? feature / 2 : feature % half;
    Scalar isFirst = isInterleaved ? equal(feature % 2, 0) : feature < half;
    SmallVector<Scalar> entry{i[0], i[time], pair};
    if (hasPositions)
      entry = {clamp(e[1].to(DType::I64), 0, cosines.shape[0] - 1).to(DType::Index), pair};
    int64_t distance = isInterleaved ? 1 : half;
    Scalar partner =
        node.load(x, {i[0], i[1], i[2], select(isFirst, feature + distance, feature - distance)});
    Scalar turned = e[0] * node.load(cosines, entry) +
                    select(isFirst, -partner, partner) * node.load(sines, entry);
    return select(i[3] < rotated, turned, e[0]);
  });
  return node.reshape(result, input.shape);
}

} // namespace

void addAttentionOperators(OperatorTable &table) {
  table["Attention"] = importAttention;
  table["RotaryEmbedding"] = importRotaryEmbedding;
}

} // namespace ferrule::importer
