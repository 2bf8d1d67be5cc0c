// Layers that keep a state from one run to the next: LSTM and SVDF.
#include "import/tflite/operators/Layers.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

/// An LSTM's inputs. Each group of four is for the input, forget, cell and output gates.
constexpr int64_t kInputWeights = 1, kHiddenWeights = 5, kGateBiases = 12, kHidden = 18, kCell = 19;
constexpr int64_t kGates = 4;
/// The steps of a quantised gate, before its activation and after it.
constexpr double kGateInputStep = 0x1p-12, kGateStep = 0x1p-15;

/// The four gates' weights side by side, and what takes each column's sums to a gate's input.
struct GateWeights {
  GateWeights(Node &node, int64_t first, const ModelTensor &x, const Dim &units) {
    SmallVector<Tensor, 4> parts;
    for (int64_t i = first; i < first + kGates; ++i) {
      weights = node.input(i, 2);
      require(weights.shape[0] == units, "input {0} has shape {1}, but the state has {2} units", i,
              weights.shape, units);
      parts.push_back(weights);
      if (!x.isQuantized())
        continue;
      require(weights.zeroPoint() == 0, "input {0} has a zero point", i);
      multipliers.append(fixedSize(units, "a size"),
                         (x.scale() * weights.scale()) / kGateInputStep);
    }
    weights = permuted(node, weights.holding(node.concat(parts, 0)), {1, 0});
  }

  Tensor applyTo(Builder &b, const ModelTensor &x, const std::optional<Tensor> &bias) const {
    Tensor sums = multiplyMatrices(b, x, weights, bias);
    return x.isQuantized() ? requantize(b, sums, multipliers, kAnyInt16, DType::I16) : sums;
  }

  ModelTensor weights;
  SmallVector<double> multipliers;
};

class LstmCell {
public:
  LstmCell(Node &node, const ModelTensor &hidden, const ModelTensor &cell, float clip)
      : hidden(hidden), cell(cell), clip(clip) {
    if (hidden.isQuantized())
      sigmoids.emplace(node);
  }

  [[nodiscard]] Scalar add(X a, X b) const {
    if (!sigmoids)
      return a + b;
    Scalar first = a.to(DType::I32);
    return saturate(first + b.to(DType::I32), kAnyInt16).to(DType::I16);
  }

  [[nodiscard]] Scalar nextCell(X old, X input, X forget, X candidate) const {
    if (!sigmoids) {
      Scalar kept = sigmoid(forget) * old;
      Scalar sum = kept + sigmoid(input) * tanh(candidate);
      return clip > 0 ? clamp(sum, -clip, clip) : sum;
    }
    Scalar kept = rescale(gate(forget) * old.to(DType::I32), kGateStep, kAnyInt16);
    Scalar open = gate(input);
    Scalar added = rescale(open * sigmoids->tanh(candidate.to(DType::I32) * 3),
                           kGateStep * kGateStep / cell.scale(), kAnyInt16);
    double most = std::trunc(std::min<double>(double{clip} / cell.scale(), INT16_MAX));
    return (clip > 0 ? clamp(kept + added, -most, most) : saturate(kept + added, kAnyInt16))
        .to(DType::I16);
  }

  [[nodiscard]] Scalar nextHidden(X state, X output) const {
    if (!sigmoids) {
      Scalar open = sigmoid(output);
      return open * tanh(state);
    }
    int64_t power = std::llround(std::log2(cell.scale() / kGateInputStep));
    require(std::abs(power) <= 14, "the cell's scale {0} is out of range", cell.scale());
    Scalar steps = state.to(DType::I32) * 3;
    steps = power >= 0 ? steps << power : (steps + (1 << (-power - 1))) >> -power;
    Scalar open = gate(output);
    return rescale(open * sigmoids->tanh(steps), kGateStep * kGateStep / hidden.scale(),
                   rangeOf(hidden))
        .to(hidden.type);
  }

private:
  [[nodiscard]] Scalar gate(X x) const { return sigmoids->logistic(x.to(DType::I32) * 3); }

  const ModelTensor &hidden, &cell;
  float clip;
  std::optional<Sigmoids> sigmoids;
};

void requirePlainLstm(Node &node, const file::Lstm &options) {
  require(node.hasInput(kInputWeights), "an LSTM with no input gate is not supported");
  for (auto [input, what] : {std::pair(10, "peepholes"), std::pair(16, "a projection"),
                             std::pair(21, "layer normalisation")})
    require(!node.hasInput(input), "an LSTM with {0} is not supported", what);
  require(options.activation() == file::Activation::TANH,
          "an LSTM with another activation than tanh is not supported");
}

Tensor importLstm(Node &node) {
  const file::Lstm &options = node.options(&file::Operator::options_as_Lstm);
  requirePlainLstm(node, options);
  ModelTensor x = node.input(0, 3);
  ModelTensor hidden = node.input(kHidden, 2);
  ModelTensor cell = node.input(kCell, 2);
  int64_t time = options.time_major() ? 0 : 1;
  Dim batch = x.shape[1 - time];
  Dim units = hidden.shape[1];
  require(hidden.shape[0] == batch && cell.shape == hidden.shape && hidden.type == x.type &&
              hidden.isQuantized() == x.isQuantized(),
          "its states of {0} {1} and {2} do not suit an input of {3} {4}", hidden.type,
          hidden.shape, cell.shape, x.type, x.shape);
  GateWeights fromInput(node, kInputWeights, x, units);
  GateWeights fromHidden(node, kHiddenWeights, hidden, units);
  SmallVector<Tensor, 4> biases;
  for (int64_t gate = 0; gate < kGates; ++gate)
    biases.push_back(node.input(kGateBiases + gate, 1));
  Tensor bias = node.concat(biases, 0);
  LstmCell lstm(node, hidden, cell, options.cell_clip());

  auto step = [&](Builder &b, const Dim &t, ArrayRef<Tensor> states) {
    Tensor frame = b.reshape(b.sliceAxis(x, time, t, 1), {batch, x.shape[2]});
    Tensor fed = fromInput.applyTo(b, x.holding(frame), bias);
    Tensor gates = b.map({fed, fromHidden.applyTo(b, hidden.holding(states[0]), std::nullopt)},
                         [&](Scalars e) { return lstm.add(e[0], e[1]); });
    auto gate = [&](int64_t number) { return b.sliceAxis(gates, 1, units * number, units); };
    Tensor c = b.map({states[1], gate(0), gate(1), gate(2)},
                     [&](Scalars e) { return lstm.nextCell(e[0], e[1], e[2], e[3]); });
    Tensor h = b.map({c, gate(3)}, [&](Scalars e) { return lstm.nextHidden(e[0], e[1]); });
    return Iteration{{h, c}, {{h, t}}};
  };
  Tensors results = repeat(node, x.shape[time], {hidden, cell}, step);
  node.update(kHidden, results[0]);
  node.update(kCell, results[1]);
  return options.time_major() ? results[2] : node.transpose(results[2], {1, 0, 2});
}

/// Each filter remembers its last few responses to the input, and a unit weighs those of `rank`
/// filters over time.
Tensor importSvdf(Node &node) {
  constexpr int64_t kMemory = 4;
  const file::Svdf &options = node.options(&file::Operator::options_as_Svdf);
  ModelTensor x = node.input(0, 2);
  ModelTensor features = permuted(node, node.input(1, 2), {1, 0});
  ModelTensor overTime = node.input(2, 2);
  ModelTensor memory = node.input(kMemory);
  require(options.rank() >= 1, "its rank is {0}", options.rank());
  Dim batch = x.shape[0];
  Dim filters = overTime.shape[0];
  Dim length = overTime.shape[1];
  Dim units = filters.floorDiv(options.rank());
  bool isExact = x.isQuantized();

  Tensor newest = multiplyMatrices(node, x, features, std::nullopt);
  if (isExact)
    newest = node.map(newest, [&](X sum) {
      nn::Saturation range = rangeOf(memory);
      Scalar scaled =
          rescale(sum, x.scale() * features.scale() / memory.scale(), {0, range.min, range.max});
      return (scaled + range.zeroPoint).to(memory.type);
    });
  Tensor older = node.sliceAxis(node.reshape(memory, {batch, filters, length}), 2, 1, length - 1);
  Tensor next = node.concat({older, node.reshape(newest, {batch, filters, 1})}, 2);
  node.update(kMemory, next);

  Dim terms = length * options.rank();
  Tensor history = node.reshape(next, {batch, units, terms});
  Tensor sums =
      node.accumulate(history.shape, 2, {history, node.reshape(overTime, {units, terms})},
                      node.scalar(isExact ? DType::I32 : DType::F32, 0), [&](X sum, Scalars e) {
                        Scalar past = isExact ? centred(e[0], memory) : e[0];
                        return sum + past * e[1].to(sum.type());
                      });
  if (node.hasInput(3))
    sums = node.map({sums, node.input(3, 1)}, [](Scalars e) { return e[0] + e[1]; });
  if (!isExact)
    return activate(node, sums, options.activation());
  // Micro leaves the activation to the output's range.
  ModelTensor y = node.output();
  return requantize(node, sums, double{memory.scale() * overTime.scale() / y.scale()}, rangeOf(y),
                    y.type);
}

} // namespace

void addRecurrent(OperatorTable &table) {
  table.insert({
      {file::Code::SVDF, {importSvdf, importSvdf}},
      {file::Code::UNIDIRECTIONAL_SEQUENCE_LSTM, {importLstm, importLstm}},
  });
}

} // namespace ferrule::importer::tflite
