// Cooley and Tukey's split of a length into `outer * inner`. Sample `i * inner + j` is row `i` and
// column `j` of a matrix. The columns are transformed, each element is turned by a *twiddle*
// factor, and the rows are transformed. Row `p` and column `q` then hold frequency `q * outer + p`.
#include "import/onnx/operators/FourierProducts.h"

#include "import/onnx/operators/Layers.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace ferrule::importer {
namespace {

/// A transform up to this length is one product. So is a prime length, up to `kLargestPrime`.
constexpr int64_t kLongestUnsplit = 48, kLargestPrime = 256;
/// The twiddle factors take four floats for each sample.
constexpr int64_t kLongestTransform = int64_t{1} << 20;
/// The columns of a split run along vectors, so there should be enough of them to fill one.
constexpr int64_t kLargestOuter = 32, kLeastInner = 16;

int64_t leastFactorOf(int64_t length) {
  for (int64_t factor = 2; factor * factor <= length; ++factor)
    if (length % factor == 0)
      return factor;
  return length;
}

/// 1 if the length is not split.
int64_t outerOf(int64_t length) {
  if (length <= kLongestUnsplit)
    return 1;
  for (int64_t outer = std::min(kLargestOuter, length / kLeastInner); outer > 1; --outer)
    if (length % outer == 0)
      return outer;
  return leastFactorOf(length) == length ? 1 : leastFactorOf(length);
}

/// Multiplication by the powers of a root of unity, as real 2x2 matrices.
struct Rotations {
  int64_t length;
  bool isInverse;

  /// What part `from` of a number gives to part `to` of the result. Quarter turns are exact.
  [[nodiscard]] double entry(int64_t power, int64_t from, int64_t to) const {
    // A sine is the cosine a quarter turn earlier.
    int64_t quarters = (4 * power * (isInverse ? 1 : -1) + (from - to) * length) % (4 * length);
    if (quarters % length == 0 && quarters / length % 2 != 0)
      return 0;
    return std::cos(static_cast<double>(quarters) / static_cast<double>(2 * length) *
                    std::numbers::pi);
  }
};

Tensor tableOf(Builder &b, DType type, std::array<int64_t, 4> sizes, const Shape &shape,
               function_ref<double(int64_t, int64_t, int64_t, int64_t)> element) {
  std::vector<double> values;
  for (int64_t i : llvm::seq(sizes[0]))
    for (int64_t j : llvm::seq(sizes[1]))
      for (int64_t k : llvm::seq(sizes[2]))
        for (int64_t l : llvm::seq(sizes[3]))
          values.push_back(element(i, j, k, l));
  return b.realConstant(type, shape, values);
}

} // namespace

bool suitsProducts(const Dim &size) {
  int64_t length = size.constant().value_or(INT64_MAX);
  if (length > kLongestTransform)
    return false;
  while (length > kLargestPrime && leastFactorOf(length) <= kLargestPrime)
    length /= leastFactorOf(length);
  return length <= kLargestPrime;
}

Tensor transformByProducts(Builder &b, const Tensor &x, int64_t wanted, bool isInverse) {
  const Dim &rows = x.shape[0];
  int64_t parts = *x.shape[1].constant(), length = *x.shape[2].constant();
  int64_t outer = outerOf(length), inner = length / outer;
  Rotations all{length, isInverse};
  if (outer == 1) {
    Tensor matrix = tableOf(b, x.type, {parts, length, wanted, 2}, {parts * length, wanted * 2},
                            [&](int64_t from, int64_t sample, int64_t frequency, int64_t to) {
                              return all.entry(sample * frequency, from, to);
                            });
    return b.reshape(matmul(b, b.reshape(x, {rows, parts * length}), matrix), {rows, wanted, 2});
  }

  Tensor matrix = tableOf(b, x.type, {outer, 2, parts, outer}, {outer * 2, parts * outer},
                          [&](int64_t p, int64_t to, int64_t from, int64_t i) {
                            return all.entry(p * i * inner, from, to);
                          });
  Tensor columns = b.reshape(matmul(b, matrix, b.reshape(x, {rows, parts * outer, inner})),
                             {rows, outer, 2, inner});
  SmallVector<Operand, 4> operands;
  for (int64_t from : {0, 1}) {
    operands.emplace_back(b.sliceAxis(columns, 2, from, 1));
    operands.emplace_back(tableOf(
        b, x.type, {1, outer, 2, inner}, {outer, 2, inner},
        [&](int64_t, int64_t p, int64_t to, int64_t j) { return all.entry(p * j, from, to); }));
  }
  Tensor turned = b.compute(columns.shape, operands, [](Scalars e) {
    Scalar fromReal = e[0] * e[1];
    return fromReal + e[2] * e[3];
  });
  int64_t each = llvm::divideCeilSigned(wanted, outer);
  Tensor spectra =
      transformByProducts(b, b.reshape(turned, {rows * outer, 2, inner}), each, isInverse);
  spectra = b.transpose(b.reshape(spectra, {rows, outer, each, 2}), {0, 2, 1, 3});
  return b.sliceAxis(b.reshape(spectra, {rows, each * outer, 2}), 1, 0, wanted);
}

} // namespace ferrule::importer
