// Operators that apply a formula to each element of their broadcast inputs.
#include "import/build/Encoding.h"
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>
#include <numbers>
#include <numeric>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

Scalar softplus(X x) { return maximum(x, 0) + apply<math::Log1pOp>(exp(-abs(x))); }

Scalar hardSigmoid(X x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Scalar gelu(Node &node, X x) {
  if (node.choice("approximate", {"none", "tanh"}) == "none")
    return x * 0.5 * (apply<math::ErfOp>(x * (1 / std::numbers::sqrt2)) + 1);
  return x * 0.5 * (tanh((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)) + 1);
}

Scalar swish(Node &node, X x) { return x * sigmoid(x * node.real("alpha", 1)); }

Scalar sign(X x) {
  if (isUnsigned(x.type()))
    return minimum(x, 1);
  return select(x > 0, 1, select(x < 0, -1, x));
}

/// Opsets 9 to 12 allow integers.
Scalar errorFunction(X x) {
  return apply<math::ErfOp>(isInteger(x.type()) ? x.to(DType::F32) : x).to(x.type());
}

Scalar shrink(Node &node, X element) {
  Scalar x = isFloat(element.type()) ? element : element.to(DType::F64);
  float bias = node.real("bias", 0);
  float limit = node.real("lambd", 0.5);
  return select(x < -limit, x + bias, select(x > limit, x - bias, 0)).to(element.type());
}

Scalar isInf(Node &node, X x) {
  require(isFloat(x.type()), "needs floats, not {0}", x.type());
  Scalar positive = equal(x, INFINITY) & node.flag("detect_positive", true);
  return positive | (equal(x, -INFINITY) & node.flag("detect_negative", true));
}

Scalar modulo(Node &node, X a, X b) {
  Scalar rest = a % b;
  if (node.flag("fmod") || isUnsigned(a.type()))
    return rest;
  Scalar floored = select(differ(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
  if (!isFloat(a.type()))
    return floored;
  return select(equal(rest, 0), select(b < 0, -0.0, abs(rest)), floored);
}

Scalar bitShift(Node &node, X x, X amount) {
  require(isInteger(x.type()), "needs integers, not {0}", x.type());
  node.text("direction");
  bool isLeft = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  int64_t last = bitsOf(x.type()) - 1;
  Scalar isInRange = (amount >= 0) & (amount <= last);
  Scalar safe = select(isInRange, amount, last);
  // Shifting everything out leaves zeros, or copies of the sign.
  if (!isLeft && !isUnsigned(x.type()))
    return x >> safe;
  return select(isInRange, isLeft ? x << safe : x >> safe, 0);
}

/// By repeated squaring, which is exact where a detour through f64 is not.
Scalar integerPower(Scalar base, X exponent) {
  Scalar result = base.builder().scalar(base.type(), 1);
  Scalar isUnit = equal(abs(base), 1);
  // A higher power of anything but 0, 1 and -1 overflows.
  constexpr int kExponentBits = 6;
  Scalar isZero = equal(base, 0) & differ(exponent, 0);
  for (int bit = 0; bit < kExponentBits; ++bit) {
    result = select(differ(exponent & (1 << bit), 0), result * base, result);
    base = base * base;
  }
  return select(isZero | ((exponent < 0) & ~isUnit), 0, result);
}

/// Input 1 of a binary operator. Before opset 7, it lines up with input 0 from `axis` on.
Tensor secondOperand(Node &node) {
  const Tensor &b = node.input(1);
  if (node.opset() >= 7 || !node.flag("broadcast") || !node.has("axis"))
    return b;
  int64_t rank = node.input(0).rank();
  int64_t trailing = rank - normalizeAxis(node.integer("axis"), rank) - b.rank();
  require(trailing >= 0, "shape {0} does not fit {1} from that axis", b.shape, node.input(0).shape);
  Shape shape = b.shape;
  shape.append(trailing, 1);
  return node.reshape(b, shape);
}

Tensor importPow(Node &node) {
  Tensor exponent = secondOperand(node);
  auto is = [&](double power) {
    return exponent.hasOneElement() && node.knownReals(exponent) == SmallVector<double>{power};
  };
  bool isSquare = is(2);
  bool isCube = is(3);
  return node.map({node.input(0), exponent}, [&](Scalars e) {
    DType type = e[0].type();
    if (isSquare)
      return e[0] * e[0];
    if (isCube)
      return e[0] * e[0] * e[0];
    if (isFloat(type))
      return pow(e[0], e[1].to(type));
    if (isInteger(e[1].type()))
      return integerPower(e[0], e[1]);
    return pow(e[0].to(DType::F64), e[1].to(DType::F64)).to(type);
  });
}

Tensor importClip(Node &node) {
  if (node.opset() < 11)
    return node.map(node.floatInput(0), [&](X x) {
      constexpr float kLargest = std::numeric_limits<float>::max();
      return clamp(x, node.real("min", -kLargest), node.real("max", kLargest));
    });
  SmallVector<Tensor, 3> operands{node.input(0)};
  for (int64_t i : {1, 2})
    if (node.hasInput(i))
      operands.push_back(node.scalarInput(i));
  return node.map(operands, [&](Scalars e) {
    Scalar raised = node.hasInput(1) ? maximum(e[0], e[1]) : e[0];
    return node.hasInput(2) ? minimum(raised, e.back()) : raised;
  });
}

Tensor importPRelu(Node &node) {
  const Tensor &x = node.input(0);
  Operand slope = node.input(1);
  // Before opset 7, a list of slopes runs along the channels.
  if (node.opset() < 7 && slope.tensor.rank() == 1 && x.rank() > 1)
    slope.loops = {1};
  return node.compute(x.shape, {x, slope},
                      [](Scalars e) { return select(e[0] < 0, e[0] * e[1], e[0]); });
}

Tensor importCast(Node &node, DType type) {
  const Tensor &x = node.input(0);
  StringRef mode = node.choice("round_mode", {"up", "down", "nearest"});
  Rounding rounding{node.flag("saturate", true)};
  if (mode != "up")
    rounding.mode = mode == "down" ? Rounding::Mode::Down : Rounding::Mode::Nearest;
  if (!isEncoded(type) || x.type == type)
    return node.cast(x, type);
  return node.map(x, [&](X e) { return encode(e, type, rounding); });
}

Tensor importDropout(Node &node) {
  node.ignore({"ratio", "seed"});
  const Tensor &x = node.input(0);
  std::optional<Tensor> ratio = node.optionalInput(1);
  auto isZero = [&](const Tensor &t) { return node.knownReals(t) == SmallVector<double>{0}; };
  require(node.opset() >= 7 || node.flag("is_test"), "training mode is not supported");
  require(!node.hasInput(2) || isZero(node.input(2)) || (ratio && isZero(*ratio)),
          "training mode is not supported");
  if (node.needsOutput(1))
    node.setOutput(1, node.fill(x.shape, node.scalar(node.opset() < 10 ? x.type : DType::Bool, 1)));
  return x;
}

constexpr std::pair<StringLiteral, Scalar (*)(X)> kUnary[] = {
    {"Abs", abs},
    {"Acos", apply<math::AcosOp>},
    {"Acosh", apply<math::AcoshOp>},
    {"Asin", apply<math::AsinOp>},
    {"Asinh", apply<math::AsinhOp>},
    {"Atan", apply<math::AtanOp>},
    {"Atanh", apply<math::AtanhOp>},
    {"BitwiseNot", [](X x) { return ~x; }},
    {"Ceil", ceil},
    {"Cos", apply<math::CosOp>},
    {"Cosh", apply<math::CoshOp>},
    {"Erf", errorFunction},
    {"Exp", exp},
    {"Expm1", apply<math::ExpM1Op>},
    {"Floor", floor},
    {"HardSwish", [](X x) { return x * hardSigmoid(x, 1.0 / 6, 0.5); }},
    {"IsNaN", [](X x) { return differ(x, x); }},
    {"Log", log},
    {"Log1p", apply<math::Log1pOp>},
    {"Mish", [](X x) { return x * tanh(softplus(x)); }},
    {"Neg", [](X x) { return -x; }},
    {"Not", [](X x) { return ~x; }},
    {"Reciprocal", [](X x) { return 1 / x; }},
    {"Relu", [](X x) { return maximum(x, 0); }},
    {"Round", roundEven},
    {"Sigmoid", sigmoid},
    {"Sign", sign},
    {"Sin", apply<math::SinOp>},
    {"Sinh", apply<math::SinhOp>},
    {"Softplus", softplus},
    {"Softsign", [](X x) { return x / (abs(x) + 1); }},
    {"Sqrt", sqrt},
    {"Tan", apply<math::TanOp>},
    {"Tanh", tanh},
};

constexpr std::pair<StringLiteral, Scalar (*)(Node &, X)> kUnaryWithAttributes[] = {
    {"BitCast", [](Node &n, X x) { return bitcast(x, dtypeFromOnnx(n.integer("to"))); }},
    {"Celu",
     [](Node &n, X x) {
       float alpha = n.real("alpha", 1);
       return maximum(x, 0) + minimum(apply<math::ExpM1Op>(x / alpha) * alpha, 0);
     }},
    {"Elu",
     [](Node &n, X x) { return select(x < 0, apply<math::ExpM1Op>(x) * n.real("alpha", 1), x); }},
    {"Gelu", gelu},
    {"HardSigmoid",
     [](Node &n, X x) { return hardSigmoid(x, n.real("alpha", 0.2F), n.real("beta", 0.5)); }},
    {"IsInf", isInf},
    {"LeakyRelu", [](Node &n, X x) { return select(x < 0, x * n.real("alpha", 0.01F), x); }},
    {"Selu",
     [](Node &n, X x) {
       Scalar negative = apply<math::ExpM1Op>(x) * n.real("alpha", 1.67326319F);
       return select(x > 0, x, negative) * n.real("gamma", 1.05070102F);
     }},
    {"Shrink", shrink},
    {"Swish", swish},
    {"ThresholdedRelu", [](Node &n, X x) { return select(x > n.real("alpha", 1), x, 0); }},
    {"com.microsoft.Gelu", gelu},
};

constexpr std::pair<StringLiteral, Scalar (*)(Node &, X, X)> kBinary[] = {
    {"Add", [](Node &, X a, X b) { return a + b; }},
    {"And", [](Node &, X a, X b) { return a & b; }},
    {"BitShift", bitShift},
    {"BitwiseAnd", [](Node &, X a, X b) { return a & b; }},
    {"BitwiseOr", [](Node &, X a, X b) { return a | b; }},
    {"BitwiseXor", [](Node &, X a, X b) { return a ^ b; }},
    {"Div", [](Node &, X a, X b) { return a / b; }},
    {"Equal", [](Node &, X a, X b) { return equal(a, b); }},
    {"GeGLU", [](Node &n, X a, X b) { return gelu(n, a) * b; }},
    {"Greater", [](Node &, X a, X b) { return a > b; }},
    {"GreaterOrEqual", [](Node &, X a, X b) { return a >= b; }},
    {"Less", [](Node &, X a, X b) { return a < b; }},
    {"LessOrEqual", [](Node &, X a, X b) { return a <= b; }},
    {"Mod", modulo},
    {"Mul", [](Node &, X a, X b) { return a * b; }},
    {"Or", [](Node &, X a, X b) { return a | b; }},
    {"Sub", [](Node &, X a, X b) { return a - b; }},
    {"SwiGLU", [](Node &n, X a, X b) { return swish(n, a) * b; }},
    {"Xor", [](Node &, X a, X b) { return a ^ b; }},
};

Scalar fold(Scalars elements, Scalar (*combine)(X, X)) {
  return std::accumulate(elements.begin() + 1, elements.end(), elements.front(), combine);
}

Scalar sum(Scalars elements) {
  return fold(elements, [](X a, X b) { return a + b; });
}

constexpr std::pair<StringLiteral, Scalar (*)(Scalars)> kVariadic[] = {
    {"Max", [](Scalars e) { return fold(e, maximum); }},
    {"Mean", [](Scalars e) { return sum(e) / e.size(); }},
    {"Min", [](Scalars e) { return fold(e, minimum); }},
    {"Sum", sum},
};

} // namespace

void addElementwiseOperators(OperatorTable &table) {
  for (auto [name, formula] : kUnary)
    table[name.str()] = [formula](Node &node) { return node.map(node.input(0), formula); };
  for (auto [name, formula] : kUnaryWithAttributes)
    table[name.str()] = [formula](Node &node) {
      return node.map(node.input(0), [&](X x) { return formula(node, x); });
    };
  for (auto [name, formula] : kBinary)
    table[name.str()] = [formula](Node &node) {
      return node.map({node.input(0), secondOperand(node)},
                      [&](Scalars e) { return formula(node, e[0], e[1]); });
    };
  for (auto [name, formula] : kVariadic)
    table[name.str()] = [formula](Node &node) { return node.map(node.allInputs(), formula); };

  table["Cast"] = [](Node &node) { return importCast(node, dtypeFromOnnx(node.integer("to"))); };
  table["CastLike"] = [](Node &node) { return importCast(node, node.input(1).type); };
  table["Clip"] = importClip;
  table["Dropout"] = importDropout;
  table["Identity"] = [](Node &node) { return node.anyInput(0); };
  table["Pow"] = importPow;
  table["PRelu"] = importPRelu;
  table["Where"] = [](Node &node) {
    return node.map({node.input(0), node.input(1), node.input(2)},
                    [](Scalars e) { return select(e[0], e[1], e[2]); });
  };
}

} // namespace ferrule::importer
