// Functions of several tensors, element by element, with broadcasting.
#include "import/tflite/operators/IntegerMath.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

using Binary = Scalar (*)(X, X);
using FusedOptions = const file::Fused *(file::Operator::*)() const;

std::function<Tensor(Node &)> eachPair(Binary formula, FusedOptions options = nullptr) {
  return [=](Node &node) {
    Tensor first = node.input(0);
    Tensor y = node.map({first, node.input(1)}, [&](Scalars e) { return formula(e[0], e[1]); });
    return options ? activate(node, y, node.options(options).activation()) : y;
  };
}

/// The quantised operands of a function of two tensors.
struct Pair {
  explicit Pair(Node &node) : node(node), a(node.input(0)), b(node.input(1)), y(node.output()) {}

  /// `formula` takes elements without their zero points.
  Tensor map(function_ref<Scalar(X, X)> formula) {
    require(bitsOf(b.type) <= 16, "input 1 must have 8 or 16 bits, not be {0}", b.type);
    return node.map({a, b}, [&](Scalars e) {
      Scalar first = centred(e[0], a);
      return formula(first, centred(e[1], b)).to(y.type);
    });
  }

  [[nodiscard]] double commonScale() const { return 2.0 * std::max(a.scale(), b.scale()); }

  Node &node;
  ModelTensor a, b, y;
};

/// The bits that a sum gives its terms below their own steps.
int spareBits(DType type) { return type == DType::I8 ? 20 : 15; }

/// `x * 2^bits * by`.
Scalar onCommonScale(X x, int bits, double by) {
  if (by == 0.5 && bits > 0)
    return x * (1 << (bits - 1));
  return rescale(x * (1 << bits), by);
}

Exact exactSum(Node &node, bool subtracts) {
  Pair p(node);
  int bits = spareBits(p.a.type);
  nn::Saturation range = rangeOf(p.y, node.options(subtracts ? &file::Operator::options_as_Sub
                                                             : &file::Operator::options_as_Add)
                                          .activation());
  return p.map([&](X a, X b) {
    Scalar left = onCommonScale(a, bits, p.a.scale() / p.commonScale());
    Scalar right = onCommonScale(b, bits, p.b.scale() / p.commonScale());
    return rescale(subtracts ? left - right : left + right,
                   p.commonScale() / std::ldexp(double{p.y.scale()}, bits), range);
  });
}

Exact exactMul(Node &node) {
  Pair p(node);
  nn::Saturation range = rangeOf(p.y, node.options(&file::Operator::options_as_Mul).activation());
  return p.map([&](X a, X b) {
    return rescale(a * b, double{p.a.scale()} * p.b.scale() / p.y.scale(), range);
  });
}

/// The dividend, with all its sign bits but one shifted out, times the divisor's reciprocal. Where
/// the divisor is zero, which stops Micro, the result saturates.
Exact exactDiv(Node &node) {
  Pair p(node);
  if (p.a.type != DType::I8)
    return std::nullopt;
  nn::Saturation range = rangeOf(p.y, node.options(&file::Operator::options_as_Div).activation());
  Multiplier by = Multiplier::of(p.a.scale() / (double{p.b.scale()} * p.y.scale()));
  return p.map([&](X a, X b) {
    Scalar dividend = select(b < 0, -a, a);
    Scalar room = leadingZeros(((dividend ^ (dividend >> 31)) << 1) + 1);
    Scalar divisor = abs(b);
    Scalar zeros = leadingZeros(divisor);
    Scalar quotient = highProduct(dividend << room, reciprocal(divisor << zeros));
    Scalar exponent = zeros - room + (by.exponent - 31);
    Scalar isBeyond = (equal(b, 0) | (exponent > 0)) & differ(a, 0);
    Scalar scaled =
        rescale(select(exponent < -31, 0, quotient), by.fraction, clamp(exponent, -31, 0), range);
    return select(isBeyond, saturate(dividend << 16, range), scaled);
  });
}

Exact exactSquaredDifference(Node &node) {
  Pair p(node);
  int bits = p.a.type == DType::I8 ? 7 : 0;
  double common = p.commonScale();
  return p.map([&](X a, X b) {
    Scalar left = onCommonScale(a, bits, p.a.scale() / common);
    Scalar difference = left - onCommonScale(b, bits, p.b.scale() / common);
    return rescale(difference * difference,
                   common * common / std::ldexp(double{p.y.scale()}, 2 * bits), rangeOf(p.y));
  });
}

Exact exactPrelu(Node &node) {
  Pair p(node);
  return p.map([&](X x, X alpha) {
    Scalar positive = rescale(x, double{p.a.scale()} / p.y.scale(), rangeOf(p.y));
    return select(
        x >= 0, positive,
        rescale(x * alpha, double{p.a.scale()} * p.b.scale() / p.y.scale(), rangeOf(p.y)));
  });
}

Importer comparison(Binary formula) {
  return {eachPair(formula), [=](Node &node) -> Exact {
            constexpr int kBits = 8;
            Pair p(node);
            if (p.a.type != DType::I8 || std::max(p.a.scale(), p.b.scale()) >= 1)
              return std::nullopt;
            return p.map([&](X a, X b) {
              Scalar left = onCommonScale(a, kBits, p.a.scale());
              return formula(left, onCommonScale(b, kBits, p.b.scale()));
            });
          }};
}

Tensor sumInputs(Node &node, function_ref<Scalar(X)> term, function_ref<Scalar(X)> finish) {
  SmallVector<Tensor, 4> terms{node.input(0)};
  for (int64_t i = 1; i < node.inputCount(); ++i)
    terms.push_back(node.input(i));
  return node.map(terms, [&](Scalars e) {
    Scalar sum = term(e.front());
    for (X next : e.drop_front())
      sum = sum + term(next);
    return finish(sum);
  });
}

/// Micro takes every input to have the first one's scale, and subtracts its zero point once more
/// than there are inputs.
Exact exactAddN(Node &node) {
  ModelTensor x = node.input(0);
  ModelTensor y = node.output();
  for (int64_t i = 1; i < node.inputCount(); ++i)
    if (ModelTensor other = node.input(i);
        other.scales != x.scales || other.zeroPoints != x.zeroPoints)
      return std::nullopt;
  int bits = spareBits(x.type);
  double by = 2.0 * x.scale() / std::ldexp(double{y.scale()}, bits);
  return sumInputs(
      node, [&](X e) { return onCommonScale(centred(e, x), bits, 0.5); },
      [&](X sum) {
        return rescale(sum - x.zeroPoint() * (1 << (bits - 1)), by, rangeOf(y)).to(y.type);
      });
}

/// Has the sign of `b`.
Scalar flooredRemainder(X a, X b) {
  Scalar rest = a % b;
  return select(differ(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
}

Scalar flooredQuotient(X a, X b) {
  return isFloat(a.type()) ? floor(a / b) : (a - flooredRemainder(a, b)) / b;
}

Tensor importSelect(Node &node, bool alignsAtFront) {
  SmallVector<Tensor, 4> operands{node.input(0), node.input(1), node.input(2)};
  if (Tensor &mask = operands[0]; alignsAtFront && mask.rank() == 1 && operands[1].rank() > 1) {
    Shape shape(operands[1].rank(), 1);
    shape[0] = mask.shape[0];
    mask = node.reshape(mask, shape);
  }
  return node.map(operands, [](Scalars e) { return select(e[0], e[1], e[2]); });
}

} // namespace

void addArithmetic(OperatorTable &table) {
  using enum file::Code;
  using file::Operator;
  auto same = [](X x) { return x; };
  table.insert({
      {ADD,
       {eachPair([](X a, X b) { return a + b; }, &Operator::options_as_Add),
        [](Node &node) { return exactSum(node, false); }}},
      {ADD_N, {[=](Node &node) { return sumInputs(node, same, same); }, exactAddN}},
      {DIV, {eachPair([](X a, X b) { return a / b; }, &Operator::options_as_Div), exactDiv}},
      {EQUAL, comparison(equal)},
      {FLOOR_DIV, {eachPair(flooredQuotient)}},
      {FLOOR_MOD, {eachPair(flooredRemainder)}},
      {GREATER, comparison([](X a, X b) { return a > b; })},
      {GREATER_EQUAL, comparison([](X a, X b) { return a >= b; })},
      {LESS, comparison([](X a, X b) { return a < b; })},
      {LESS_EQUAL, comparison([](X a, X b) { return a <= b; })},
      {LOGICAL_AND, {eachPair([](X a, X b) { return a & b; })}},
      {LOGICAL_OR, {eachPair([](X a, X b) { return a | b; })}},
      {MAXIMUM, onStored(eachPair(maximum))},
      {MINIMUM, onStored(eachPair(minimum))},
      {MUL, {eachPair([](X a, X b) { return a * b; }, &Operator::options_as_Mul), exactMul}},
      {NOT_EQUAL, comparison(differ)},
      {POW, {eachPair(pow)}},
      {PRELU, {eachPair([](X x, X alpha) { return select(x >= 0, x, x * alpha); }), exactPrelu}},
      {SELECT, onStored([](Node &node) { return importSelect(node, true); })},
      {SELECT_V2, onStored([](Node &node) { return importSelect(node, false); })},
      {SQUARED_DIFFERENCE,
       {eachPair([](X a, X b) { return (a - b) * (a - b); }), exactSquaredDifference}},
      {SUB,
       {eachPair([](X a, X b) { return a - b; }, &Operator::options_as_Sub),
        [](Node &node) { return exactSum(node, true); }}},
  });
}

} // namespace ferrule::importer::tflite
