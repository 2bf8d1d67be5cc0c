// Operators that combine the elements along some axes: sums, extremes, softmax and the L2 norm.
#include "import/build/Sequential.h"
#include "import/integer/Softmax.h"
#include "import/tflite/operators/Layers.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

using Combine = Scalar (*)(X, X);

Tensor fold(Builder &b, const Tensor &x, ArrayRef<int64_t> axes, X initial, Combine combine) {
  return b.accumulate(x.shape, axes, {x}, initial,
                      [&](X sofar, Scalars e) { return combine(sofar, e[0]); });
}

Tensor sumAlong(Builder &b, const Tensor &x, ArrayRef<int64_t> axes) {
  return fold(b, x, axes, b.scalar(x.type, 0), [](X sum, X e) { return sum + e; });
}

/// The first input, and the axes that the second names, each once.
struct Reduced {
  explicit Reduced(Node &node) : node(node), x(node.input(0)) {
    for (int64_t axis : node.integers(1))
      axes.push_back(normalizeAxis(axis, x.rank()));
    llvm::sort(axes);
    axes.erase(llvm::unique(axes), axes.end());
    for (int64_t axis : axes)
      count *= fixedSize(x.shape[axis], "a reduced size");
  }

  Tensor shaped(const Tensor &result) {
    bool keepsRank = node.options(&file::Operator::options_as_Reduce).keeps_rank();
    Shape shape;
    for (auto [axis, size] : llvm::enumerate(x.shape))
      if (bool isReduced = llvm::is_contained(axes, axis); keepsRank || !isReduced)
        shape.push_back(isReduced ? 1 : size);
    return node.reshape(result, shape);
  }

  Node &node;
  ModelTensor x;
  Integers axes;
  int64_t count = 1;
};

std::function<Tensor(Node &)> reduction(Scalar (*initial)(Builder &, DType), Combine combine) {
  return [=](Node &node) {
    Reduced r(node);
    return r.shaped(fold(node, r.x, r.axes, initial(node, r.x.type), combine));
  };
}

Tensor importSum(Node &node, bool isMean) {
  Reduced r(node);
  Tensor sums = sumAlong(node, r.x, r.axes);
  return r.shaped(isMean ? node.map(sums, [&](X sum) { return sum / r.count; }) : sums);
}

Exact exactReducedSum(Node &node, bool isMean) {
  Reduced r(node);
  ModelTensor y = node.output();
  if (r.x.isEmpty())
    return std::nullopt;
  Multiplier by = Multiplier::of(double{r.x.scale()} / y.scale());
  if (isMean) {
    int shift = std::min({static_cast<int>(llvm::Log2_64(r.count)), 32, 31 + by.exponent});
    by = {static_cast<int32_t>((int64_t{by.fraction} << shift) / r.count), by.exponent - shift};
  }
  Tensor sums = r.x.rank() == 4 && r.axes == Integers{1, 2}
                    ? sumImage(node, r.x)
                    : node.accumulate(r.x.shape, r.axes, {r.x}, node.scalar(DType::I32, 0),
                                      [&](X sum, Scalars e) { return sum + centred(e[0], r.x); });
  return r.shaped(node.map(sums, [&](X sum) { return rescale(sum, by, rangeOf(y)).to(y.type); }));
}

/// The first of the extreme elements.
Tensor importArgExtreme(Node &node, bool isMax) {
  Tensor x = node.input(0);
  int64_t axis = normalizeAxis(node.integer(1), x.rank());
  Tensor best = isMax ? fold(node, x, axis, lowest(node, x.type), maximum)
                      : fold(node, x, axis, highest(node, x.type), minimum);
  Integers others = axisRange(0, x.rank());
  others.erase(others.begin() + axis);
  DType type = node.output().type;
  require(isInteger(type), "an index cannot be {0}", type);
  return node.accumulate(x.shape, axis, {x, {best, others}}, node.scalar(type, x.shape[axis] - 1),
                         [&](X first, Scalars e) {
                           Scalar here = node.index(axis).to(type);
                           return select(equal(e[0], e[1]), minimum(first, here), first);
                         });
}

Tensor runningSums(Node &node, const Tensor &x) {
  const file::Cumsum &options = node.options(&file::Operator::options_as_Cumsum);
  int64_t axis = normalizeAxis(node.integer(1), x.rank());
  if (x.isEmpty())
    return x;
  Shape lines = x.shape;
  lines[axis] = 1;
  Steps steps(node);
  Array from = steps.input(x);
  Array to = steps.output(x.type, x.shape);
  steps.run("scan", [&] {
    steps.forEach(lines, [&](Scalars point) {
      Array sum = steps.variable(node.scalar(x.type, 0));
      steps.forRange(node.scalar(DType::Index, 0), x.shape[axis], [&](X step) {
        Scalar i = options.reverse() ? x.shape[axis] - 1 - step : step;
        Scalar before = sum.load();
        Scalar after = before + from.line(point, axis).load(i);
        to.line(point, axis).store(i, options.exclusive() ? before : after);
        sum.store(after);
      });
    });
  });
  return steps.result(to);
}

/// Micro subtracts the zero point once more than there are terms.
Exact exactCumsum(Node &node) {
  constexpr int kSpareBits = 19;
  ModelTensor x = node.input(0);
  ModelTensor y = node.output();
  if (x.type != DType::I8)
    return std::nullopt;
  double by = x.scale() / std::ldexp(double{y.scale()}, kSpareBits);
  return node.map(runningSums(node, node.map(x, [&](X e) { return centred(e, x); })), [&](X sum) {
    return rescale((sum - x.zeroPoint()) << kSpareBits, by, rangeOf(y)).to(y.type);
  });
}

/// The last axis of a tensor, which a softmax or a norm works along.
struct Rows {
  explicit Rows(Node &node) : node(node), x(node.input(0)), last(x.rank() - 1) {
    require(last >= 0, "the input needs an axis");
  }

  /// Lines a value for each row up with the elements.
  [[nodiscard]] Operand each(const Tensor &value) const { return {value, axisRange(0, last)}; }
  Operand maxima() { return each(fold(node, x, last, lowest(node, x.type), maximum)); }
  [[nodiscard]] int64_t length() const { return fixedSize(x.shape[last], "a row's length"); }

  Node &node;
  ModelTensor x;
  int64_t last;
};

float betaOf(Node &node) {
  float beta = node.options(&file::Operator::options_as_Softmax).beta();
  require(beta > 0 && std::isfinite(beta), "beta is {0}, but must be above 0", beta);
  return beta;
}

Tensor importSoftmax(Node &node) {
  Rows rows(node);
  float beta = betaOf(node);
  Tensor powers = node.compute(rows.x.shape, {rows.x, rows.maxima()},
                               [&](Scalars e) { return exp((e[0] - e[1]) * beta); });
  return node.compute(powers.shape, {powers, rows.each(sumAlong(node, powers, rows.last))},
                      [](Scalars e) { return e[0] / e[1]; });
}

Tensor importLogSoftmax(Node &node) {
  Rows rows(node);
  Tensor lowered =
      node.compute(rows.x.shape, {rows.x, rows.maxima()}, [](Scalars e) { return e[0] - e[1]; });
  Tensor sums = sumAlong(node, node.map(lowered, [](X e) { return exp(e); }), rows.last);
  return node.compute(lowered.shape, {lowered, rows.each(sums)},
                      [](Scalars e) { return e[0] - log(e[1]); });
}

Exact exactLogSoftmax(Node &node) {
  Rows rows(node);
  ModelTensor y = node.output();
  if (rows.x.type != DType::I8 || rows.length() > ByteSoftmax::kMostClasses ||
      y.scale() != 1.0F / 16 || y.zeroPoint() != INT8_MAX)
    return std::nullopt;
  return ByteSoftmax(node, rows.x, rows.last, rows.x.scale()).logarithms();
}

Exact softmaxOfBytes(Node &node, Rows &rows) {
  if (rows.length() > ByteSoftmax::kMostClasses)
    return std::nullopt;
  DType type = node.output().type;
  require(type == DType::I8 || type == DType::I16, "the output cannot be {0}", type);
  int bits = static_cast<int>(bitsOf(type));
  return ByteSoftmax(node, rows.x, rows.last, double{betaOf(node)} * rows.x.scale())
      .shares(type, std::ldexp(1, -bits), nn::Saturation::toType(bits, false, llvm::minIntN(bits)));
}

/// A function of an int16, as 513 samples in steps of 2^-15 to interpolate between. Each is moved
/// by half of what the chord to the next one misses at its middle.
class SampledFunction {
public:
  SampledFunction(Builder &b, float span, int32_t zeroPoint, float (*function)(float)) {
    constexpr int kPieces = 512;
    constexpr float kOutputStep = 2.0F / UINT16_MAX;
    float first = span / UINT16_MAX * static_cast<float>(INT16_MIN - zeroPoint);
    float last = span / UINT16_MAX * static_cast<float>(INT16_MAX - zeroPoint);
    float piece = (last - first) / kPieces;
    float gain = 65536.0F / (kOutputStep * INT16_MAX - kOutputStep * INT16_MIN);
    auto at = [&](float x) { return function(x) * gain; };
    SmallVector<int64_t> samples;
    for (int i = 0; i < kPieces; ++i) {
      float x = first + static_cast<float>(i) * piece;
      float here = std::round(at(x));
      float chord = std::round((at(first + static_cast<float>(i + 1) * piece) + here) / 2);
      samples.push_back(
          std::llround(here - std::round((chord - std::round(at(x + piece / 2))) / 2)));
    }
    samples.push_back(std::llround(at(last)));
    for (int64_t &sample : samples)
      sample = std::clamp(sample, kAnyInt16.min, kAnyInt16.max);
    table = integerConstant(b, DType::I16, samples);
  }

  Scalar operator()(X x) const {
    Scalar bounded = saturate(x, kAnyInt16);
    Scalar piece = ((bounded >> 7) + 256).to(DType::Index);
    Scalar low = x.builder().load(table, piece).to(DType::I32);
    Scalar high = x.builder().load(table, piece + 1).to(DType::I32);
    return low + (((high - low) * (bounded & 127) + 64) >> 7);
  }

private:
  Tensor table;
};

Exact softmaxOfShorts(Node &node, Rows &rows) {
  constexpr float kReach = 10;
  if (rows.length() > UINT16_MAX)
    return std::nullopt;
  SampledFunction power(node, kReach, INT16_MAX, [](float x) { return std::exp(x); });
  SampledFunction inverse(node, 1, INT16_MIN, [](float x) { return 1 / (1 + x); });
  double by = double{rows.x.scale()} * betaOf(node) / (double{kReach} / UINT16_MAX);
  Tensor powers = node.compute(rows.x.shape, {rows.x, rows.maxima()}, [&](Scalars e) {
    Scalar element = e[0].to(DType::I32);
    return power(rescale(element - e[1].to(DType::I32), by) + INT16_MAX).to(DType::I16);
  });
  Tensor sums = fold(node, powers, rows.last, node.scalar(DType::I32, 0),
                     [](X sum, X e) { return sum + e.to(DType::I32); });
  Tensor zeros = node.map(sums, leadingZeros);
  Tensor inverses = node.map({sums, zeros}, [&](Scalars e) {
    Scalar mantissa = (((e[0] << (e[1] - 1)) >> 13) + 1) >> 1;
    return inverse(mantissa - (65536 + 32768));
  });
  return node.compute(powers.shape, {powers, rows.each(inverses), rows.each(zeros)}, [](Scalars e) {
    Scalar halves = (e[0].to(DType::I32) * e[1]) >> (30 - e[2]);
    return clamp((halves + 1) >> 1, 0, INT16_MAX).to(DType::I16);
  });
}

Exact exactSoftmax(Node &node) {
  Rows rows(node);
  return rows.x.type == DType::I8 ? softmaxOfBytes(node, rows) : softmaxOfShorts(node, rows);
}

Tensor importL2Norm(Node &node) {
  constexpr double kLeastNorm = 1e-6;
  Rows rows(node);
  Tensor sums = sumAlong(node, node.map(rows.x, [](X e) { return e * e; }), rows.last);
  Tensor y = node.compute(rows.x.shape, {rows.x, rows.each(sums)},
                          [](Scalars e) { return e[0] / maximum(sqrt(e[1]), kLeastNorm); });
  return activate(node, y, node.options(&file::Operator::options_as_L2Norm).activation());
}

/// The result is in steps of 2^-7.
Exact exactL2Norm(Node &node) {
  Rows rows(node);
  const ModelTensor &x = rows.x;
  if (x.type != DType::I8)
    return std::nullopt;
  Tensor sums =
      node.accumulate(x.shape, rows.last, {x}, node.scalar(DType::I32, 0), [&](X sum, Scalars e) {
        Scalar element = centred(e[0], x);
        return sum + element * element;
      });
  Tensor fractions = node.map(sums, [](X sum) { return inverseSquareRoot(sum).first; });
  Tensor exponents = node.map(sums, [](X sum) { return inverseSquareRoot(sum).second + 7; });
  return node.compute(x.shape, {x, rows.each(fractions), rows.each(exponents)}, [&](Scalars e) {
    return rescale(centred(e[0], x), e[1], e[2], {0, INT8_MIN, INT8_MAX}).to(DType::I8);
  });
}

} // namespace

void addReductions(OperatorTable &table) {
  using enum file::Code;
  auto zero = [](Builder &b, DType type) { return b.scalar(type, 0); };
  auto one = [](Builder &b, DType type) { return b.scalar(type, 1); };
  auto sum = [](bool isMean) -> Importer {
    return {[=](Node &node) { return importSum(node, isMean); },
            [=](Node &node) { return exactReducedSum(node, isMean); }};
  };
  table.insert({
      {ARG_MAX, onStored([](Node &node) { return importArgExtreme(node, true); })},
      {ARG_MIN, onStored([](Node &node) { return importArgExtreme(node, false); })},
      {CUMSUM, {[](Node &node) { return runningSums(node, node.input(0)); }, exactCumsum}},
      {L2_NORMALIZATION, {importL2Norm, exactL2Norm}},
      {LOG_SOFTMAX, {importLogSoftmax, exactLogSoftmax}},
      {MEAN, sum(true)},
      {REDUCE_ALL, {reduction(one, [](X a, X b) { return a & b; })}},
      {REDUCE_ANY, {reduction(zero, [](X a, X b) { return a | b; })}},
      {REDUCE_MAX, onStored(reduction(lowest, maximum))},
      {REDUCE_MIN, onStored(reduction(highest, minimum))},
      {REDUCE_PROD, {reduction(one, [](X a, X b) { return a * b; })}},
      {SOFTMAX, {importSoftmax, exactSoftmax}},
      {SUM, sum(false)},
  });
}

} // namespace ferrule::importer::tflite
