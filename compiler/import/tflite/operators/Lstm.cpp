// An LSTM over a sequence, whose state is kept from one run to the next.
#include "import/tflite/operators/Layers.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

enum Gate : uint8_t { kInputGate, kForgetGate, kCellGate, kOutputGate, kGates };

/// The operator's inputs. Weights, biases and norms come in fours, one for each gate.
constexpr int64_t kInputWeights = 1, kHiddenWeights = 5, kGateBiases = 12, kProjection = 16,
                  kProjectionBias = 17, kHidden = 18, kCell = 19, kGateNorms = 20;
constexpr int64_t kPeepholes[] = {9, 10, -1, 11};
/// The steps of a quantised gate, before its activation and after it.
constexpr double kGateInputStep = 0x1p-12, kGateStep = 0x1p-15;

/// What the float and the integer form share.
struct Lstm {
  explicit Lstm(Node &node)
      : node(node), options(node.options(&file::Operator::options_as_Lstm)), x(node.input(0, 3)),
        hidden(node.input(kHidden, 2)), cell(node.input(kCell, 2)), units(cell.shape[1]),
        time(options.time_major() ? 0 : 1),
        firstGate(node.hasInput(kInputWeights) ? kInputGate : kForgetGate) {
    require(options.activation() == file::Activation::TANH,
            "an LSTM with another activation than tanh is not supported");
    require(hidden.shape[0] == x.shape[1 - time] && cell.shape[0] == hidden.shape[0] &&
                hidden.type == x.type && hidden.isQuantized() == x.isQuantized(),
            "its states of {0} {1} and {2} do not suit an input of {3} {4}", hidden.type,
            hidden.shape, cell.shape, x.type, x.shape);
  }

  /// The gates' inputs from `first` on, one after another.
  Tensor joined(int64_t first, int64_t rank) {
    SmallVector<Tensor, 4> parts;
    for (int64_t i = first + firstGate; i < first + kGates; ++i) {
      parts.push_back(node.input(i, rank));
      require(parts.back().shape[0] == units,
              "input {0} has shape {1}, but the state has {2} units", i, parts.back().shape, units);
    }
    return node.concat(parts, 0);
  }

  /// As a matrix with a column for each unit of each gate.
  ModelTensor weights(int64_t first) {
    return permuted(node, node.input(first + kForgetGate).holding(joined(first, 2)), {1, 0});
  }

  Tensor part(Builder &b, const Tensor &gates, Gate gate) const {
    return b.sliceAxis(gates, 1, units * (gate - firstGate), units);
  }

  /// `feed` gives the input's share of the gates, for any number of frames. `step` takes that share
  /// of one frame, the hidden state and the cell, and gives the next of those two.
  Tensor
  scan(function_ref<Tensor(Builder &, const Tensor &)> feed,
       function_ref<Tensors(Builder &, const Tensor &, const Tensor &, const Tensor &)> step) {
    bool feedsAll = node.graph.model.spendsMemory;
    Tensor frames = feedsAll ? feed(node, x) : Tensor(x);
    Tensors results =
        repeat(node, x.shape[time], {hidden, cell}, [&](Builder &b, const Dim &t, auto states) {
          Tensor frame =
              b.reshape(b.sliceAxis(frames, time, t, 1), {cell.shape[0], frames.shape[2]});
          Tensors next = step(b, feedsAll ? frame : feed(b, frame), states[0], states[1]);
          require(next[0].shape == hidden.shape, "a step gives {0}, but the state is {1}",
                  next[0].shape, hidden.shape);
          return Iteration{next, {{next[0], t}}};
        });
    node.update(kHidden, results[0]);
    node.update(kCell, results[1]);
    return time == 0 ? results[2] : node.transpose(results[2], {1, 0, 2});
  }

  Node &node;
  const file::Lstm &options;
  ModelTensor x, hidden, cell;
  Dim units;
  int64_t time;
  /// With no input gate, what the cell forgets is what it takes in.
  Gate firstGate;
};

Scalar clipped(X x, float limit) { return limit > 0 ? clamp(x, -limit, limit) : x; }

/// Gives each row a mean of 0 and a variance of 1.
Tensor normalizeRows(Builder &b, const Tensor &x) {
  constexpr double kLeastVariance = 1e-8;
  auto meanOf = [&](const Tensor &terms) -> Operand {
    return {b.accumulate(x.shape, 1, {terms}, b.scalar(DType::F32, 0),
                         [&](X sum, Scalars e) { return sum + e[0] / x.shape[1]; }),
            {0}};
  };
  Tensor centred = b.compute(x.shape, {x, meanOf(x)}, [](Scalars e) { return e[0] - e[1]; });
  return b.compute(x.shape, {centred, meanOf(b.map(centred, [](X e) { return e * e; }))},
                   [](Scalars e) { return e[0] / sqrt(e[1] + kLeastVariance); });
}

Tensor importLstm(Node &node) {
  Lstm lstm(node);
  ModelTensor fromInput = lstm.weights(kInputWeights);
  ModelTensor fromHidden = lstm.weights(kHiddenWeights);
  bool hasNorms = node.hasInput(kGateNorms + kForgetGate);
  std::optional<Tensor> bias;
  if (!hasNorms)
    bias = lstm.joined(kGateBiases, 1);
  // The body of the loop can build nothing through `node`.
  std::map<int64_t, Tensor> optional;
  for (int64_t i = kPeepholes[0]; i < kGateNorms + kGates; ++i)
    if (node.hasInput(i) && i != kHidden && i != kCell)
      optional[i] = i == kProjection ? permuted(node, node.input(i, 2), {1, 0}) : node.input(i, 1);
  auto find = [&](int64_t i) {
    return optional.contains(i) ? std::optional(optional[i]) : std::nullopt;
  };

  auto feed = [&](Builder &b, const Tensor &x) {
    return multiplyMatrices(b, {x}, fromInput, bias);
  };
  return lstm.scan(
      feed, [&](Builder &b, const Tensor &fed, const Tensor &hidden, const Tensor &old) {
        Tensor gates = b.map({fed, multiplyMatrices(b, {hidden}, fromHidden, std::nullopt)},
                             [](Scalars e) { return e[0] + e[1]; });
        auto gate = [&](Gate which, const Tensor &cell) {
          auto multiplyAdd = [](Scalars e) { return e[0] * e[1] + e[2]; };
          Tensor sums = lstm.part(b, gates, which);
          if (std::optional<Tensor> peephole = find(kPeepholes[which]))
            sums = b.map({cell, *peephole, sums}, multiplyAdd);
          if (!hasNorms)
            return sums;
          std::optional<Tensor> gain = find(kGateNorms + which);
          std::optional<Tensor> offset = find(kGateBiases + which);
          require(gain && offset, "a gate lacks its norm or its bias");
          return b.map({normalizeRows(b, sums), *gain, *offset}, multiplyAdd);
        };
        SmallVector<Tensor, 4> operands{old, gate(kForgetGate, old), gate(kCellGate, old)};
        if (lstm.firstGate == kInputGate)
          operands.push_back(gate(kInputGate, old));
        Tensor cell = b.map(operands, [&](Scalars e) {
          Scalar keeps = sigmoid(e[1]);
          Scalar takes = e.size() > 3 ? sigmoid(e[3]) : 1 - keeps;
          Scalar kept = keeps * e[0];
          return clipped(kept + takes * tanh(e[2]), lstm.options.cell_clip());
        });
        Tensor next = b.map({cell, gate(kOutputGate, cell)}, [](Scalars e) {
          Scalar open = sigmoid(e[1]);
          return open * tanh(e[0]);
        });
        if (std::optional<Tensor> projection = find(kProjection))
          next = b.map(multiplyMatrices(b, {next}, {*projection}, find(kProjectionBias)),
                       [&](X e) { return clipped(e, lstm.options.projection_clip()); });
        return Tensors{next, cell};
      });
}

/// What takes each column of the sums of `x` and the weights from `first` on to a gate's input.
SmallVector<double> gateMultipliers(Lstm &lstm, int64_t first, const ModelTensor &x) {
  SmallVector<double> multipliers;
  for (int64_t i = first; i < first + kGates; ++i) {
    ModelTensor weights = lstm.node.input(i);
    require(weights.zeroPoint() == 0, "input {0} has a zero point", i);
    multipliers.append(fixedSize(lstm.units, "a size"),
                       double{x.scale()} * weights.scale() / kGateInputStep);
  }
  return multipliers;
}

class IntegerCell {
public:
  explicit IntegerCell(Lstm &lstm) : lstm(lstm), sigmoids(lstm.node) {}

  [[nodiscard]] Scalar nextCell(X old, X input, X forget, X candidate) const {
    float scale = lstm.cell.scale();
    Scalar kept = rescale(gate(forget) * old.to(DType::I32), kGateStep, kAnyInt16);
    Scalar open = gate(input);
    Scalar added = rescale(open * sigmoids.tanh(candidate.to(DType::I32) * 3),
                           kGateStep * kGateStep / scale, kAnyInt16);
    double clip = lstm.options.cell_clip();
    double most = std::trunc(std::min<double>(clip / scale, INT16_MAX));
    return (clip > 0 ? clamp(kept + added, -most, most) : saturate(kept + added, kAnyInt16))
        .to(DType::I16);
  }

  [[nodiscard]] Scalar nextHidden(X cell, X output) const {
    int64_t power = std::llround(std::log2(lstm.cell.scale() / kGateInputStep));
    require(std::abs(power) <= 14, "the cell's scale {0} is out of range", lstm.cell.scale());
    Scalar steps = cell.to(DType::I32) * 3;
    steps = power >= 0 ? steps << power : (steps + (1 << (-power - 1))) >> -power;
    Scalar open = gate(output);
    return rescale(open * sigmoids.tanh(steps), kGateStep * kGateStep / lstm.hidden.scale(),
                   rangeOf(lstm.hidden))
        .to(lstm.hidden.type);
  }

private:
  [[nodiscard]] Scalar gate(X x) const { return sigmoids.logistic(x.to(DType::I32) * 3); }

  const Lstm &lstm;
  Sigmoids sigmoids;
};

/// Micro's has an input gate, and no peepholes, projection or norms.
Exact exactLstm(Node &node) {
  if (!node.hasInput(kInputWeights) || node.hasInput(kPeepholes[kForgetGate]) ||
      node.hasInput(kProjection) || node.hasInput(kGateNorms + kForgetGate))
    return std::nullopt;
  Lstm lstm(node);
  ModelTensor fromInput = lstm.weights(kInputWeights);
  ModelTensor fromHidden = lstm.weights(kHiddenWeights);
  SmallVector<double> inputScales = gateMultipliers(lstm, kInputWeights, lstm.x);
  SmallVector<double> hiddenScales = gateMultipliers(lstm, kHiddenWeights, lstm.hidden);
  Tensor bias = lstm.joined(kGateBiases, 1);
  IntegerCell cell(lstm);
  auto feed = [&](Builder &b, const Tensor &x) {
    return requantize(b, multiplyMatrices(b, lstm.x.holding(x), fromInput, bias), inputScales,
                      kAnyInt16, DType::I16);
  };
  return lstm.scan(feed, [&](Builder &b, const Tensor &fed, const Tensor &hidden,
                             const Tensor &old) {
    Tensor recalled =
        requantize(b, multiplyMatrices(b, lstm.hidden.holding(hidden), fromHidden, std::nullopt),
                   hiddenScales, kAnyInt16, DType::I16);
    Tensor gates = b.map({fed, recalled}, [](Scalars e) {
      Scalar first = e[0].to(DType::I32);
      return saturate(first + e[1].to(DType::I32), kAnyInt16).to(DType::I16);
    });
    auto gate = [&](Gate which) { return lstm.part(b, gates, which); };
    Tensor c = b.map({old, gate(kInputGate), gate(kForgetGate), gate(kCellGate)},
                     [&](Scalars e) { return cell.nextCell(e[0], e[1], e[2], e[3]); });
    return Tensors{
        b.map({c, gate(kOutputGate)}, [&](Scalars e) { return cell.nextHidden(e[0], e[1]); }), c};
  });
}

} // namespace

void addLstm(OperatorTable &table) {
  table[file::Code::UNIDIRECTIONAL_SEQUENCE_LSTM] = {importLstm, exactLstm};
}

} // namespace ferrule::importer::tflite
