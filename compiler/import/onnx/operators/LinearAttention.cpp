// LinearAttention. Each head keeps a matrix S, which a token with key k, value v and query q
// updates:
//
//   S = decay * S                     if the rule is gated
//   S = S + k (beta * (v - S' k))'    if it is a delta rule, and otherwise S = S + k v'
//   output = scale * S' q
#include "import/build/Sequential.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

/// The checked operands. All but the state have the shape `[batch, length, heads, width]`.
struct LinearAttention {
  enum Input { Query, Key, Value, PastState, Decay, Beta };
  enum Output { PresentState = 1, EveryState };

  explicit LinearAttention(Node &node) {
    StringRef rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
    isGated = rule.starts_with("gated");
    isDelta = rule.ends_with("delta");
    readHeads(node);
    query = splitHeads(node, Query, keyHeads * queriesPerKey);
    key = splitHeads(node, Key, keyHeads);
    value = splitHeads(node, Value, heads);
    // A rule without a decay or a beta never reads the key that stands in for it.
    decay = isGated ? node.map(splitHeads(node, Decay, heads), exp) : key;
    sharesBeta = isDelta && node.inputOfRank(Beta, 3, 3).shape[2] == 1;
    beta = isDelta ? splitHeads(node, Beta, sharesBeta ? 1 : heads) : key;
    require(query.shape[3] == keyWidth() && (decay.shape[3] == keyWidth() || decay.shape[3] == 1) &&
                (!isDelta || beta.shape[3] == 1),
            "the query, the decay or beta does not fit keys of width {0}", keyWidth());
    Shape shape{batch(), heads, keyWidth(), valueWidth()};
    state =
        node.hasInput(PastState) ? node.input(PastState) : node.fill(shape, node.scalar(type(), 0));
    require(mustEqual(state.shape, shape) && state.type == type(),
            "the state must be {0} of shape {1}", type(), shape);
  }

  [[nodiscard]] DType type() const { return query.type; }
  [[nodiscard]] const Dim &batch() const { return query.shape[0]; }
  [[nodiscard]] const Dim &length() const { return query.shape[1]; }
  [[nodiscard]] const Dim &keyWidth() const { return key.shape[3]; }
  [[nodiscard]] const Dim &valueWidth() const { return value.shape[3]; }
  /// With neither a decay nor a correction, the state is a sum over all the tokens.
  [[nodiscard]] DType stateType() const {
    return isGated || isDelta ? type() : accumulatorFor(type(), length());
  }

  bool isGated, isDelta, sharesBeta;
  /// Each of `heads` has a value and a state. Several may share a key.
  int64_t heads, keyHeads, queriesPerKey;
  Tensor query, key, value, decay, beta, state;

private:
  void readHeads(Node &node) {
    int64_t queryHeads = node.integer("q_num_heads");
    keyHeads = node.integer("kv_num_heads");
    int64_t valueHeads = node.integer("v_num_heads", 0);
    require(keyHeads > 0 && queryHeads > 0 && queryHeads % keyHeads == 0 && valueHeads >= 0 &&
                valueHeads % keyHeads == 0 && (valueHeads == 0 || queryHeads == keyHeads),
            "{0} query, {1} key and {2} value heads do not fit together", queryHeads, keyHeads,
            valueHeads);
    heads = valueHeads > 0 ? valueHeads : keyHeads;
    queriesPerKey = queryHeads / keyHeads;
  }

  /// An input of shape `[batch, length, count * width]`, as `[batch, length, count, width]`.
  static Tensor splitHeads(Node &node, int64_t input, int64_t count) {
    const Tensor &x = node.inputOfRank(input, 3, 3);
    const Tensor &like = node.floatInput(Query);
    std::optional<Dim> width = x.shape[2].divideExactly(count);
    require(x.type == like.type && mustEqual(x.shape[0], like.shape[0]) &&
                mustEqual(x.shape[1], like.shape[1]) && width && width->bounds().min > 0,
            "input {0} of shape {1} does not hold {2} heads for each token of the query", input,
            x.shape, count);
    return node.reshape(x, {x.shape[0], x.shape[1], count, *width});
  }
};

/// The loop over the tokens, which goes through each state a row at a time.
class TokenLoop {
public:
  TokenLoop(Node &node, Steps &steps, const LinearAttention &op)
      : steps(steps), op(op), queries(steps.input(op.query)), keys(steps.input(op.key)),
        values(steps.input(op.value)), decays(steps.input(op.decay)), betas(steps.input(op.beta)),
        sums(steps.output(
            node.fill({op.batch(), op.length(), op.heads * op.queriesPerKey, op.valueWidth()},
                      node.scalar(op.type(), 0)))),
        states(steps.output(node.cast(op.state, op.stateType()))),
        update(steps.output(op.type(), {op.valueWidth()})) {
    if (node.needsOutput(LinearAttention::EveryState))
      history = steps.output(op.type(),
                             {op.batch(), op.length(), op.heads, op.keyWidth(), op.valueWidth()});
  }

  void run() const {
    steps.forEach({op.batch(), op.heads, op.length()}, [&](Scalars at) {
      takeToken({at[0], at[1], at[2], at[1] / (op.heads / op.keyHeads)});
    });
  }

  [[nodiscard]] const Tensor &unscaledOutput() const { return steps.result(sums); }
  [[nodiscard]] const Tensor &lastState() const { return steps.result(states); }
  [[nodiscard]] const Tensor &everyState() const { return steps.result(*history); }

private:
  struct Token {
    Scalar batch, head, time, keyHead;
  };

  void takeToken(const Token &at) const {
    steps.forRange(0, op.valueWidth(),
                   [&](X j) { update.store(j, values.load({at.batch, at.time, at.head, j})); });
    steps.forRange(0, op.isGated || op.isDelta ? op.keyWidth() : 0, [&](X i) { decayRow(at, i); });
    Scalar beta = op.isDelta ? betas.load({at.batch, at.time, op.sharesBeta ? 0 : at.head, 0}) : 1;
    steps.forRange(0, op.keyWidth(), [&](X i) {
      updateRow(at, i, beta);
      steps.forEach({op.queriesPerKey}, [&](Scalars query) { readRow(at, i, query[0]); });
    });
  }

  [[nodiscard]] Array stateRow(const Token &at, X i) const {
    return states.line({at.batch, at.head, i, 0}, 3);
  }

  /// For a delta rule, also takes from `update` what the decayed row predicts for the key.
  void decayRow(const Token &at, X i) const {
    Array row = stateRow(at, i);
    Scalar k = keys.load({at.batch, at.time, at.keyHead, i});
    Scalar kept =
        op.isGated ? decays.load({at.batch, at.time, at.head, op.decay.shape[3] == 1 ? 0 : i}) : 1;
    steps.forRange(0, op.valueWidth(), [&](X j) {
      Scalar decayed = row.load(j) * kept;
      row.store(j, decayed);
      if (op.isDelta)
        update.store(j, update.load(j) - decayed * k);
    });
  }

  void updateRow(const Token &at, X i, X beta) const {
    Array row = stateRow(at, i);
    Scalar k = keys.load({at.batch, at.time, at.keyHead, i});
    steps.forRange(0, op.valueWidth(), [&](X j) {
      Scalar change = k * (update.load(j) * beta);
      Scalar next = row.load(j) + change.to(states.type());
      row.store(j, next);
      if (history)
        history->store({at.batch, at.time, at.head, i, j}, next.to(op.type()));
    });
  }

  /// Adds the row's share to the output of one of the key's queries.
  void readRow(const Token &at, X i, X query) const {
    Array row = stateRow(at, i);
    Scalar q = queries.load({at.batch, at.time, at.keyHead * op.queriesPerKey + query, i});
    Array output = sums.line({at.batch, at.time, at.head * op.queriesPerKey + query, 0}, 3);
    steps.forRange(0, op.valueWidth(), [&](X j) {
      Scalar term = q * row.load(j).to(op.type());
      output.store(j, output.load(j) + term);
    });
  }

  Steps &steps;
  const LinearAttention &op;
  Array queries, keys, values, decays, betas, sums, states;
  /// The current token's value, less the state's prediction under a delta rule.
  Array update;
  std::optional<Array> history;
};

Tensor importLinearAttention(Node &node) {
  node.ignore({"chunk_size"});
  LinearAttention op(node);
  double scale = node.real("scale", 0);
  if (scale == 0)
    scale = 1 / std::sqrt(fixedSize(op.keyWidth(), "a head's size"));

  Steps steps(node);
  TokenLoop tokens(node, steps, op);
  steps.run("linear_attention", [&] { tokens.run(); });
  node.setOutput(LinearAttention::PresentState, node.cast(tokens.lastState(), op.type()));
  if (node.needsOutput(LinearAttention::EveryState))
    node.setOutput(LinearAttention::EveryState, tokens.everyState());
  return node.reshape(node.map(tokens.unscaledOutput(), [&](X sum) { return sum * scale; }),
                      {op.batch(), op.length(), op.valueWidth() * op.heads * op.queriesPerKey});
}

} // namespace

void addLinearAttentionOperator(OperatorTable &table) {
  table["LinearAttention"] = importLinearAttention;
}

} // namespace ferrule::importer
