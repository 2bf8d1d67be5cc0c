// Pack and Unpack: small codes as digits of groups, and the groups as a stream of bits.
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Operators.h"

#include <numeric>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

struct Grouping {
  int64_t radix;
  /// The value of each digit's place.
  Shape places;
  /// The bits of a group.
  int64_t width;

  [[nodiscard]] int64_t size() const { return std::ssize(places); }
  [[nodiscard]] Dim wordsFor(const Dim &codes, int64_t wordBits) const {
    return (codes.ceilDiv(size()) * width).ceilDiv(wordBits);
  }
};

Grouping readGrouping(Node &node) {
  if (node.has("bits")) {
    int64_t bits = node.integer("bits");
    require(bits >= 1 && bits <= 8, "bits is {0}, which is outside 1..8", bits);
    return {int64_t{1} << bits, {1}, bits};
  }
  Grouping grouping{node.integer("radix")};
  int64_t size = node.integer("group_size");
  require(grouping.radix >= 2 && grouping.radix <= 256 && size >= 1,
          "radix must be in 2..256, and group_size positive");
  int64_t place = 1;
  for (int64_t digit = 0; digit < size; ++digit) {
    grouping.places.push_back(place);
    require(!llvm::MulOverflow(place, grouping.radix, place), "a group does not fit in 63 bits");
  }
  grouping.width = llvm::Log2_64_Ceil(place);
  return grouping;
}

/// `count` elements along `axis`, each the sum of `terms` terms. `term` is given the element's
/// position, the term's number, and a reader of `x` along the axis that gives 0 past the end.
Tensor combineAlong(Builder &b, const Tensor &x, int64_t axis, const Dim &count, int64_t terms,
                    function_ref<Scalar(X, X, function_ref<Scalar(X)>)> term) {
  Shape loops = x.shape;
  loops[axis] = count;
  loops.push_back(terms);
  return b.accumulate(loops, x.rank(), {}, b.scalar(DType::I64, 0), [&](X sum, Scalars) {
    auto read = [&](X position) {
      SmallVector<Scalar> source = b.indices(0, x.rank());
      source[axis] = minimum(position, x.shape[axis] - 1);
      return select(position < x.shape[axis], b.load(x, source).to(DType::I64), 0);
    };
    return sum + term(b.index(axis), b.index(x.rank()), read);
  });
}

/// Cuts a stream of bits, held `from` to an element, into `count` elements of `to` bits.
Tensor regroupBits(Builder &b, const Tensor &x, int64_t axis, int64_t from, int64_t to,
                   const Dim &count) {
  int64_t run = std::gcd(from, to);
  return combineAlong(b, x, axis, count, to / run, [&](X i, X part, auto read) {
    Scalar position = i * to + part * run;
    Scalar bits = read(position / from) >> (position % from).to(DType::I64);
    return (bits & ((int64_t{1} << run) - 1)) << (part * run).to(DType::I64);
  });
}

void requireWord(DType type) {
  require(type == DType::U8 || type == DType::U32, "words must be u8 or u32, not {0}", type);
}

Tensor importPack(Node &node) {
  const Tensor &x = node.input(0);
  require(x.type == DType::U8, "codes must be u8, not {0}", x.type);
  int64_t axis = normalizeAxis(node.integer("axis", -1), x.rank());
  DType word = dtypeFromOnnx(node.integer("output_type", 2));
  requireWord(word);
  Grouping g = readGrouping(node);
  Tensor groups = x;
  if (g.size() > 1) {
    Tensor places = node.integerTensor({g.size()}, g.places);
    groups = combineAlong(node, x, axis, x.shape[axis].ceilDiv(g.size()), g.size(),
                          [&](X i, X digit, auto read) {
                            return read(i * g.size() + digit) * node.load(places, digit);
                          });
  }
  Dim count = g.wordsFor(x.shape[axis], bitsOf(word));
  return node.cast(regroupBits(node, groups, axis, g.width, bitsOf(word), count), word);
}

Tensor importUnpack(Node &node) {
  const Tensor &x = node.input(0);
  requireWord(x.type);
  int64_t axis = normalizeAxis(node.integer("axis", -1), x.rank());
  Grouping g = readGrouping(node);
  node.scalarInput(1);
  Shape shape = x.shape;
  const Dim &count = shape[axis] = node.sizesInput(1).front();
  require(g.wordsFor(count, bitsOf(x.type)) == x.shape[axis], "{0} words do not hold {1} codes",
          x.shape[axis], count);
  Tensor groups = regroupBits(node, x, axis, bitsOf(x.type), g.width, count.ceilDiv(g.size()));
  Tensor places = node.integerTensor({g.size()}, g.places);
  return node.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source(i);
    source[axis] = i[axis] / g.size();
    Scalar group = node.load(groups, source);
    return (group / node.load(places, i[axis] % g.size()) % g.radix).to(DType::U8);
  });
}

} // namespace

void addPackingOperators(OperatorTable &table) {
  table["Pack"] = importPack;
  table["Unpack"] = importUnpack;
}

} // namespace ferrule::importer
