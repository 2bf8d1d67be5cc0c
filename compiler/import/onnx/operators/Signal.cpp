// DFT, STFT and MelWeightMatrix. A complex tensor has a last axis of two parts.
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/FourierProducts.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

/// The sum of a stage is written out for a radix up to this, and is a loop above it.
constexpr int64_t kLargestUnrolledRadix = 5;

/// The radix of each stage. A symbolic length is one stage.
Shape radicesOf(const Dim &length) {
  if (!length.constant())
    return {length};
  Shape radices;
  int64_t rest = *length.constant();
  for (; rest % 4 == 0; rest /= 4)
    radices.push_back(4);
  for (int64_t factor = 2; factor * factor <= rest; ++factor)
    for (; rest % factor == 0; rest /= factor)
      radices.push_back(factor);
  if (rest > 1)
    radices.push_back(rest);
  return radices;
}

/// The powers of the root of unity, as `[length, 2]`. Those on an axis are exact.
Tensor rootsOfUnity(Builder &b, DType type, const Dim &length, bool isInverse) {
  return b.generate({length, 2}, [&](Scalars i) {
    // A sine is the cosine a quarter turn earlier.
    Scalar turns = i[0].to(DType::F64) / length + i[1].to(DType::F64) * (isInverse ? -0.25 : 0.25);
    Scalar value = apply<math::CosOp>(turns * (2 * std::numbers::pi));
    return select(abs(value) < 1e-15, 0, value).to(type);
  });
}

/// Stockham's transform of each row of `x`, which is `[rows, length, 2]`. It takes `length` times
/// the sum of its prime factors, so a prime length is quadratic.
///
/// After the stages whose radices multiply to `done`, place `k * stride + j` holds frequency `k` of
/// the `done` samples that start at `j` and lie `stride = length / done` apart.
Tensor transformRows(Builder &b, Tensor x, bool isInverse) {
  Dim length = x.shape[1];
  if (x.isEmpty())
    return x;
  Tensor roots = rootsOfUnity(b, x.type, length, isInverse);
  Dim done = 1;
  for (const Dim &radix : radicesOf(length)) {
    Dim stride = *length.divideExactly(done * radix);
    auto term = [&](X q) {
      SmallVector<Scalar> i = b.indices(0, 3);
      Scalar k = i[1] / stride;
      Scalar source = (k % done * radix + q) * stride + i[1] % stride;
      Scalar power = (k.to(DType::I64) * b.scalar(DType::Index, q).to(DType::I64) * stride % length)
                         .to(DType::Index);
      Scalar same = b.load(x, {i[0], source, i[2]}) * b.load(roots, {power, 0});
      Scalar crossed = b.load(x, {i[0], source, 1 - i[2]}) * b.load(roots, {power, 1});
      return same + select(equal(i[2], 0), -crossed, crossed);
    };
    if (int64_t count = radix.constant().value_or(INT64_MAX); count <= kLargestUnrolledRadix)
      x = b.generate(x.shape, [&](Scalars) {
        Scalar sum = term(0);
        for (int64_t q = 1; q < count; ++q)
          sum = sum + term(q);
        return sum;
      });
    else
      x = b.accumulate({x.shape[0], length, 2, radix}, 3, {}, b.scalar(x.type, 0),
                       [&](X sum, Scalars) { return sum + term(b.index(3)); });
    done = done * radix;
  }
  return x;
}

/// The transform along the last axis before the parts, which is first cut or padded to `length`.
/// The first half of a spectrum is all that a real signal needs.
Tensor transform(Builder &b, const Tensor &x, const Dim &length, bool isInverse, bool isHalf) {
  require(mustBeAtMost(1, length), "the length of the transform is {0}, but must be positive",
          length);
  // Only floats have kernels.
  bool byProducts = x.type == DType::F32 && suitsProducts(length) && !x.isEmpty();
  Shape after(x.rank());
  after.end()[-2] = length - x.shape.end()[-2];
  after.back() = byProducts ? 0 : 2 - x.shape.back();
  Tensor samples = b.pad(x, Shape(x.rank()), after, 0);
  Shape shape(ArrayRef(x.shape).drop_back(2));
  samples = b.reshape(samples, {product(shape), length, samples.shape.back()});
  Dim wanted = isHalf ? length.floorDiv(2) + 1 : length;
  Tensor result = byProducts ? transformByProducts(b, b.transpose(samples, {0, 2, 1}),
                                                   *wanted.constant(), isInverse)
                             : b.sliceAxis(transformRows(b, samples, isInverse), 1, 0, wanted);
  if (isInverse)
    result = b.map(result, [&](X e) { return e / length; });
  shape.append({wanted, 2});
  return b.reshape(result, shape);
}

/// The spectrum of a real signal, from its first half.
Tensor wholeSpectrum(Builder &b, const Tensor &given, const Dim &length) {
  int64_t axis = given.rank() - 2;
  Shape after(given.rank());
  after[axis] = length.floorDiv(2) + 1 - given.shape[axis];
  after.back() = 2 - given.shape.back();
  Tensor half = b.pad(given, Shape(given.rank()), after, 0);
  Shape shape = half.shape;
  shape[axis] = length;
  return b.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source(i);
    source[axis] = minimum(i[axis], length - i[axis]);
    Scalar part = b.load(half, source);
    return select(differ(source[axis], i[axis]) & equal(i.back(), 1), -part, part);
  });
}

const Tensor &signalInput(Node &node, int64_t leastRank, int64_t mostRank) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, leastRank, mostRank);
  require(x.shape.back() == 1 || x.shape.back() == 2,
          "the last axis of shape {0} must hold one part or two", x.shape);
  return x;
}

Dim sizeInput(Node &node, int64_t i) {
  node.scalarInput(i);
  return node.sizesInput(i).front();
}

/// A phase is exported as `Atan(imaginary / real)`. On a flat signal both parts are far below the
/// rounding of an f32 sum, which can cancel to 0 / 0 where the exact spectrum does not.
DType spectrumType(const Node &node, const Tensor &x) {
  return node.isDivisor() ? DType::F64 : x.type;
}

Tensor importDft(Node &node) {
  const Tensor &x = signalInput(node, 2, INT64_MAX);
  int64_t last = x.rank() - 2;
  int64_t axis = node.opset() < 20 ? node.integer("axis", 1) : -2;
  if (node.opset() >= 20 && node.hasInput(2))
    axis = node.integerInput(2);
  axis = normalizeAxis(axis, x.rank());
  require(axis <= last, "the last axis holds the parts, and cannot be transformed");
  bool isInverse = node.flag("inverse");
  bool isOneSided = node.flag("onesided");
  Dim length = isInverse && isOneSided ? 2 * (x.shape[axis] - 1) : x.shape[axis];
  if (node.hasInput(1))
    length = sizeInput(node, 1);

  Integers order = axisRange(0, x.rank());
  std::swap(order[axis], order[last]);
  Tensor result = node.cast(node.transpose(x, order), spectrumType(node, x));
  if (isInverse && isOneSided)
    result = wholeSpectrum(node, result, length);
  result = transform(node, result, length, isInverse, isOneSided && !isInverse);
  if (isOneSided && isInverse)
    result = node.sliceAxis(result, last + 1, 0, 1);
  return node.cast(node.transpose(result, order), x.type);
}

Tensor importStft(Node &node) {
  // PyTorch's exporter leaves out the axis of parts, and ONNX Runtime takes that as a real signal.
  const Shape &given = node.floatInput(0).shape;
  Tensor x = given.size() == 2 ? node.reshape(node.input(0), {given[0], given[1], 1})
                               : signalInput(node, 3, 3);
  int64_t step = node.integerInput(1);
  Dim length = node.hasInput(2) ? node.inputOfRank(2, 1, 1).shape[0] : x.shape[1];
  if (node.hasInput(3))
    length = sizeInput(node, 3);
  require(step > 0 && mustBeAtMost(1, length) && mustBeAtMost(length, x.shape[1]),
          "{0} samples do not hold frames of {1} in steps of {2}", x.shape[1], length, step);
  SmallVector<Operand, 1> window;
  if (node.hasInput(2))
    window.push_back({node.input(2), {2}});
  Dim count = (x.shape[1] - length).floorDiv(step) + 1;
  Tensor frames = node.compute({x.shape[0], count, length, x.shape[2]}, window, [&](Scalars w) {
    SmallVector<Scalar> i = node.indices(0, 4);
    Scalar sample = node.load(x, {i[0], i[1] * step + i[2], i[3]}).to(spectrumType(node, x));
    return w.empty() ? sample : sample * w[0].to(sample.type());
  });
  return node.cast(
      transform(node, frames, length, /*isInverse=*/false, node.flag("onesided", true)), x.type);
}

Tensor importMelWeightMatrix(Node &node) {
  Dim bands = sizeInput(node, 0);
  Dim length = sizeInput(node, 1);
  DType type = dtypeFromOnnx(node.integer("output_datatype", 1));
  // The bins at which the triangles start, peak and end. The mel scale's constant factor cancels.
  Tensor corners = node.compute(
      {bands + 2}, {node.scalarInput(2), node.scalarInput(3), node.scalarInput(4)}, [&](Scalars e) {
        auto mel = [](X hertz) { return apply<math::Log1pOp>(hertz.to(DType::F64) / 700); };
        Scalar low = mel(e[1]);
        Scalar step = (mel(e[2]) - low) / (bands + 2);
        Scalar hertz = apply<math::ExpM1Op>(node.index(0).to(DType::F64) * step + low) * 700;
        return floor(hertz * (length + 1) / e[0].to(DType::F64));
      });
  return node.generate({length.floorDiv(2) + 1, bands}, [&](Scalars i) {
    Scalar bin = i[0].to(DType::F64);
    Scalar start = node.load(corners, i[1]);
    Scalar peak = node.load(corners, i[1] + 1);
    Scalar end = node.load(corners, i[1] + 2);
    Scalar slope = select(bin < peak, (bin - start) / (peak - start), (end - bin) / (end - peak));
    return select(equal(bin, peak), 1, select((bin > start) & (bin < end), slope, 0)).to(type);
  });
}

} // namespace

void addSignalOperators(OperatorTable &table) {
  table["DFT"] = importDft;
  table["MelWeightMatrix"] = importMelWeightMatrix;
  table["STFT"] = importStft;
}

} // namespace ferrule::importer
