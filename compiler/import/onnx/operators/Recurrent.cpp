// RNN, GRU and LSTM: one matmul for the inputs of all steps, then a loop over time with a matmul
// of the hidden state and the gates' arithmetic.
#include "import/build/Regions.h"
#include "import/onnx/operators/Composition.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

struct ActivationKind {
  StringLiteral name;
  /// The defaults of the parameters that it takes.
  std::optional<double> alpha, beta;
  Scalar (*apply)(X x, double alpha, double beta);
};

const ActivationKind kActivations[] = {
    {"Relu", {}, {}, [](X x, double, double) { return maximum(x, 0); }},
    {"Tanh", {}, {}, [](X x, double, double) { return tanh(x); }},
    {"Sigmoid", {}, {}, [](X x, double, double) { return sigmoid(x); }},
    {"Affine", 1, 0, [](X x, double a, double b) { return x * a + b; }},
    {"LeakyRelu", 0.01, {}, [](X x, double a, double) { return select(x < 0, x * a, x); }},
    {"ThresholdedRelu", 1, {}, [](X x, double a, double) { return select(x > a, x, 0); }},
    {"ScaledTanh", 1, 1, [](X x, double a, double b) { return tanh(x * b) * a; }},
    {"HardSigmoid", 0.2, 0.5, [](X x, double a, double b) { return clamp(x * a + b, 0, 1); }},
    {"Elu", 1, {}, [](X x, double a, double) { return select(x < 0, (exp(x) - 1) * a, x); }},
    {"Softsign", {}, {}, [](X x, double, double) { return x / (abs(x) + 1); }},
    {"Softplus", {}, {}, [](X x, double, double) {
       return maximum(x, 0) + apply<math::Log1pOp>(exp(-abs(x)));
     }}};

struct Activation {
  const ActivationKind *kind;
  double alpha, beta;
  std::optional<double> clip;

  [[nodiscard]] Scalar unclipped(X x) const { return kind->apply(x, alpha, beta); }
  Scalar operator()(X x) const { return unclipped(clip ? clamp(x, -*clip, *clip) : x); }
};

/// The activations of the first direction, then those of the second.
SmallVector<Activation> readActivations(Node &node, ArrayRef<StringRef> defaults,
                                        int64_t directions) {
  SmallVector<StringRef> names;
  if (node.has("activations"))
    names = node.texts("activations");
  else
    for (int64_t i = 0; i < directions; ++i)
      llvm::append_range(names, defaults);
  require(names.size() >= defaults.size() * directions, "it needs {0} activations, not {1}",
          defaults.size() * directions, names.size());
  auto parameters = [&](StringRef name) {
    return node.has(name) ? llvm::to_vector(llvm::reverse(node.reals(name)))
                          : SmallVector<double>();
  };
  SmallVector<double> alphas = parameters("activation_alpha");
  SmallVector<double> betas = parameters("activation_beta");
  auto next = [](SmallVector<double> &given, std::optional<double> fallback) {
    return fallback && !given.empty() ? given.pop_back_val() : fallback.value_or(0);
  };
  std::optional<double> clip;
  if (node.has("clip"))
    clip = node.real("clip");
  return llvm::map_to_vector(names, [&](StringRef name) {
    const auto *kind = llvm::find_if(kActivations, [&](const ActivationKind &known) {
      return name.equals_insensitive(known.name);
    });
    require(kind != std::end(kActivations), "the activation '{0}' is not known", name);
    return Activation{kind, next(alphas, kind->alpha), next(betas, kind->beta), clip};
  });
}

/// `x` as it is after quantising to the bytes that span its range.
Tensor roundedToBytes(Builder &b, const Tensor &x) {
  SmallVector<Tensor, 3> parts = outputsOf(b, "DynamicQuantizeLinear", {x}, {}, 3);
  return outputOf(b, "DequantizeLinear", {parts[0], parts[1], parts[2]});
}

/// What the steps of one direction share.
struct Cell {
  Dim hidden;
  /// `[hidden, gates * hidden]`, and the bias that goes with it.
  Tensor weights;
  std::optional<Tensor> bias;
  ArrayRef<Activation> activations;
  std::optional<Tensor> peepholes;
  bool isQuantized = false;

  /// The columns of `count` gates from `first` on.
  Tensor gate(Builder &b, const Tensor &x, int64_t first, int64_t count = 1) const {
    return b.sliceAxis(x, x.rank() - 1, hidden * first, hidden * count);
  }

  /// The share of those gates that comes from the state `h`.
  Tensor project(Builder &b, const Tensor &h, int64_t first, int64_t count) const {
    return matmul(b, isQuantized ? roundedToBytes(b, h) : h, gate(b, weights, first, count),
                  bias ? std::optional(gate(b, *bias, first, count)) : std::nullopt);
  }

  Tensor addProjection(Builder &b, const Tensor &x, const Tensor &h, int64_t first,
                       int64_t count) const {
    Tensor recurrent = project(b, h, first, count);
    return b.map({recurrent, gate(b, x, first, count)}, [](Scalars e) { return e[0] + e[1]; });
  }
};

/// Is given the input's share of the gates and the states, and gives the next states.
using StepFunction =
    function_ref<Tensors(Builder &, const Cell &, const Tensor &, ArrayRef<Tensor>)>;

class RecurrentLayer {
public:
  /// A quantised layer has its weights transposed, and rounds what it multiplies them by.
  RecurrentLayer(Node &node, int64_t gates, int64_t numStates, ArrayRef<StringRef> defaults,
                 bool isQuantized = false)
      : node(node), isQuantized(isQuantized), gates(gates), numStates(numStates),
        perDirection(defaults.size()),
        direction(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions(direction == "bidirectional" ? 2 : 1), isBatchFirst(node.flag("layout")),
        activations(readActivations(node, defaults, directions)) {
    node.floatInput(0);
    x = swapIfBatchFirst(node.inputOfRank(0, 3, 3));
    hidden = node.inputOfRank(2, 3, 3).shape[isQuantized ? 1 : 2];
    if (isQuantized)
      x = roundedToBytes(node, x);
    require(!node.has("hidden_size") || hidden == node.integer("hidden_size"),
            "hidden_size does not match the {0} of its weights", hidden);
    if (node.hasInput(4)) {
      lengths = node.cast(node.input(4), DType::I64);
      require(mustEqual(lengths->shape, Shape{x.shape[1]}),
              "sequence_lens has shape {0}, but the batch is {1}", lengths->shape, x.shape[1]);
    }
  }

  Tensor run(StepFunction step) {
    // The states and then, if it is needed, the output of every step.
    std::vector<Tensors> parts(numStates + 1);
    for (int64_t side = 0; side < directions; ++side) {
      for (auto [i, result] : llvm::enumerate(runDirection(side, step))) {
        Shape shape = result.shape;
        shape.insert(shape.end() - 2, 1);
        parts[i].push_back(node.reshape(result, shape));
      }
    }
    for (int64_t i = 0; i < numStates; ++i)
      node.setOutput(i + 1, swapIfBatchFirst(node.concat(parts[i], 0)));
    if (!node.needsOutput(0))
      return node.nothing(x.type, {0});
    Tensor y = node.concat(parts.back(), 1);
    return isBatchFirst ? node.transpose(y, {2, 0, 1, 3}) : y;
  }

private:
  Tensor swapIfBatchFirst(const Tensor &tensor) {
    return isBatchFirst ? node.transpose(tensor, {1, 0, 2}) : tensor;
  }

  /// One direction's part of input `i`, which must have `shape`.
  Tensor ofDirection(int64_t i, const Tensor &both, int64_t side, const Shape &shape) {
    Shape expected{directions};
    expected.append(shape);
    require(mustEqual(both.shape, expected) && both.type == x.type,
            "input {0} is {1} {2}, but must be {3} {4}", i, both.type, both.shape, x.type,
            expected);
    return node.reshape(node.sliceAxis(both, 0, side, 1), shape);
  }

  Tensor weightsOf(int64_t i, int64_t side, const Dim &depth) {
    if (!isQuantized)
      return node.transpose(ofDirection(i, node.input(i), side, {hidden * gates, depth}), {1, 0});
    auto ownPart = [&](int64_t at, Shape shape) {
      const Tensor &both = node.input(at);
      shape.insert(shape.begin(), directions);
      require(mustEqual(both.shape, shape), "input {0} has shape {1}, but needs {2}", at,
              both.shape, shape);
      return node.reshape(node.sliceAxis(both, 0, side, 1), Shape(ArrayRef(shape).drop_front()));
    };
    // The scale and the zero point of W are inputs 8 and 9, and those of R follow.
    auto parameter = [&](int64_t at) {
      return ownPart(at, node.inputOfRank(at, 1, 2).rank() == 1 ? Shape() : Shape{hidden * gates});
    };
    return outputOf(
        node, "DequantizeLinear",
        {ownPart(i, {depth, hidden * gates}), parameter(6 + 2 * i), parameter(7 + 2 * i)});
  }

  /// `active` for the sequences that last until `time`, and `ended` for the others.
  Tensor byLength(Builder &b, const Dim &time, const Tensor &active, const Tensor &ended) {
    if (!lengths)
      return active;
    return b.compute(active.shape, {active, ended, {*lengths, {0}}},
                     [&](Scalars e) { return select(e[2] > time, e[0], e[1]); });
  }

  Tensors runDirection(int64_t side, StepFunction step) {
    Cell cell{hidden, weightsOf(2, side, hidden), std::nullopt,
              ArrayRef(activations).slice(side * perDirection, perDirection)};
    cell.isQuantized = isQuantized;
    std::optional<Tensor> inputBias;
    if (node.hasInput(3)) {
      Tensor biases = ofDirection(3, node.input(3), side, {hidden * gates * 2});
      inputBias = cell.gate(node, biases, 0, gates);
      cell.bias = cell.gate(node, biases, gates, gates);
    }
    if (numStates == 2 && node.hasInput(7))
      cell.peepholes = ofDirection(7, node.input(7), side, {hidden * 3});
    Shape stateShape{x.shape[1], hidden};
    Tensors initial;
    for (int64_t i = 5; i < 5 + numStates; ++i)
      initial.push_back(
          node.hasInput(i)
              ? ofDirection(i, swapIfBatchFirst(node.inputOfRank(i, 3, 3)), side, stateShape)
              : node.fill(stateShape, node.scalar(x.type, 0)));

    Tensor projected = matmul(node, x, weightsOf(1, side, x.shape[2]), inputBias);
    bool isReversed = side == 1 || direction == "reverse";
    const Dim &steps = x.shape[0];
    return repeat(node, steps, initial, [&](Builder &b, const Dim &i, ArrayRef<Tensor> states) {
      Dim time = isReversed ? steps - 1 - i : i;
      Tensor now = b.reshape(b.sliceAxis(projected, 0, time, 1), {x.shape[1], hidden * gates});
      Iteration next{step(b, cell, now, states)};
      if (node.needsOutput(0))
        next.rows.emplace_back(byLength(b, time, next.carried[0], b.realConstant(x.type, {}, 0.0)),
                               time);
      for (auto [state, old] : llvm::zip(next.carried, states))
        state = byLength(b, time, state, old);
      return next;
    });
  }

  Node &node;
  bool isQuantized;
  int64_t gates, numStates;
  size_t perDirection;
  StringRef direction;
  int64_t directions;
  bool isBatchFirst;
  SmallVector<Activation> activations;
  /// `[time, batch, features]`.
  Tensor x;
  Dim hidden;
  std::optional<Tensor> lengths;
};

Tensor importRnn(Node &node) {
  return RecurrentLayer(node, 1, 1, {"Tanh"})
      .run([](Builder &b, const Cell &cell, const Tensor &x, ArrayRef<Tensor> states) {
        return Tensors{b.map(cell.addProjection(b, x, states[0], 0, 1),
                             [&](X sum) { return cell.activations[0](sum); })};
      });
}

/// The gates are update, reset and hidden.
Tensor importGru(Node &node) {
  bool resetsAfter = node.flag("linear_before_reset");
  return RecurrentLayer(node, 3, 1, {"Sigmoid", "Tanh"})
      .run([&](Builder &b, const Cell &cell, const Tensor &x, ArrayRef<Tensor> states) {
        const Tensor &h = states[0];
        Tensor opened = b.map(cell.addProjection(b, x, h, 0, 2),
                              [&](X sum) { return cell.activations[0](sum); });
        auto reset = [&](const Tensor &value) {
          return b.map({value, cell.gate(b, opened, 1)}, [](Scalars e) { return e[0] * e[1]; });
        };
        Tensor recurrent =
            resetsAfter ? reset(cell.project(b, h, 2, 1)) : cell.project(b, reset(h), 2, 1);
        return Tensors{
            b.map({recurrent, cell.gate(b, x, 2), cell.gate(b, opened, 0), h}, [&](Scalars e) {
              Scalar fresh = (1 - e[2]) * cell.activations[1](e[0] + e[1]);
              return fresh + e[2] * e[3];
            })};
      });
}

/// The gates are input, output, forget and cell, and the first three may have peepholes.
Tensor importLstm(Node &node, bool isQuantized) {
  bool couplesGates = node.flag("input_forget");
  return RecurrentLayer(node, 4, 2, {"Sigmoid", "Tanh", "Tanh"}, isQuantized)
      .run([&](Builder &b, const Cell &cell, const Tensor &x, ArrayRef<Tensor> states) {
        Tensor sums = cell.addProjection(b, x, states[0], 0, 4);
        auto gate = [&](int64_t number, const Tensor &c) {
          Tensors operands{cell.gate(b, sums, number)};
          if (cell.peepholes)
            operands.append({cell.gate(b, *cell.peepholes, number), c});
          return b.map(operands, [&](Scalars e) {
            return cell.activations[0](cell.peepholes ? e[0] + e[1] * e[2] : e[0]);
          });
        };
        Tensor input = gate(0, states[1]);
        Tensor forget = couplesGates ? b.map(input, [](X i) { return 1 - i; }) : gate(2, states[1]);
        Tensor c = b.map({forget, states[1], input, cell.gate(b, sums, 3)}, [&](Scalars e) {
          Scalar kept = e[0] * e[1];
          return kept + e[2] * cell.activations[1](e[3]);
        });
        Tensor h = b.map({gate(1, c), c},
                         [&](Scalars e) { return e[0] * cell.activations[2].unclipped(e[1]); });
        return Tensors{h, c};
      });
}

} // namespace

void addRecurrentOperators(OperatorTable &table) {
  table["GRU"] = importGru;
  table["LSTM"] = [](Node &node) { return importLstm(node, /*isQuantized=*/false); };
  table["com.microsoft.DynamicQuantizeLSTM"] = [](Node &node) {
    return importLstm(node, /*isQuantized=*/true);
  };
  table["RNN"] = importRnn;
}

} // namespace ferrule::importer
