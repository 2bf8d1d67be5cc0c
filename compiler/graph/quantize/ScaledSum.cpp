#include "graph/quantize/ScaledSum.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr size_t kMostFactors = 2;
/// Bounds the work on a body whose values are each used twice.
constexpr int kMostVisits = 512;

/// Multiplies out. Factors are integers, so a term whose scale is zero is left out.
std::optional<ScaledSum> expandProduct(const ScaledSum &a, const ScaledSum &b) {
  ScaledSum product{{}, a.offset * b.offset};
  auto add = [&](const ScaledSum::Term &term) {
    if (!term.scale.is(0))
      product.add(term);
  };
  for (const ScaledSum::Term &y : b.terms)
    add({y.factors, y.scale * a.offset});
  for (const ScaledSum::Term &x : a.terms) {
    add({x.factors, x.scale * b.offset});
    for (const ScaledSum::Term &y : b.terms) {
      ScaledSum::Term both{x.factors, x.scale * y.scale};
      both.factors.append(y.factors);
      if (both.factors.size() > kMostFactors)
        return std::nullopt;
      add(both);
    }
  }
  return product;
}

std::optional<ScaledSum> readConstantInput(BlockArgument argument) {
  for (const BodyInput &input : bodyInputs(argument.getOwner()->getParentOp()))
    if (input.argument == argument && isa<TensorType>(input.tensor.getType()))
      if (std::optional<Coefficient> constant = Coefficient::ofTensor(input.tensor, input.map))
        return ScaledSum{{}, *constant};
  return std::nullopt;
}

std::optional<ScaledSum> readSum(Value real, int &budget) {
  if (std::optional<double> constant = floatConstant(real))
    return ScaledSum{{}, *constant};
  Operation *op = real.getDefiningOp();
  if (!op)
    return readConstantInput(cast<BlockArgument>(real));
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return ScaledSum::of(real);
  if (--budget < 0 ||
      !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::NegFOp>(op))
    return std::nullopt;

  std::optional<ScaledSum> a = readSum(op->getOperand(0), budget);
  std::optional<ScaledSum> b =
      isa<arith::NegFOp>(op) ? ScaledSum{{}, -1} : readSum(op->getOperand(1), budget);
  if (!a || !b || (a->axis() && b->axis() && a->axis() != b->axis()))
    return std::nullopt;
  if (isa<arith::AddFOp>(op))
    return *a + *b;
  if (isa<arith::SubFOp>(op))
    return *a + *b * -1;
  if (isa<arith::DivFOp>(op))
    return b->isConstant() ? expandProduct(*a, {{}, b->offset.inverse()}) : std::nullopt;
  return expandProduct(*a, *b);
}

} // namespace

std::optional<ScaledSum> ScaledSum::ofIntegers(Value real) {
  int budget = kMostVisits;
  std::optional<ScaledSum> sum = readSum(real, budget);
  if (!sum || !sum->offset.isFinite() ||
      !llvm::all_of(sum->terms, [](const Term &term) { return term.scale.isFinite(); }))
    return std::nullopt;
  return sum;
}

std::optional<int64_t> ScaledSum::axis() const {
  for (const Term &term : terms)
    if (term.scale.axis())
      return term.scale.axis();
  return offset.axis();
}

bool ScaledSum::alignsWith(const Coefficient &factor) const {
  return offset.alignsWith(factor) &&
         llvm::all_of(terms, [&](const Term &term) { return term.scale.alignsWith(factor); });
}

void ScaledSum::add(const Term &term) {
  auto *same = llvm::find_if(terms, [&](const Term &other) {
    return other.factors == term.factors && other.scale.alignsWith(term.scale);
  });
  if (same == terms.end())
    terms.push_back(term);
  else
    same->scale = same->scale + term.scale;
}

ScaledSum ScaledSum::operator+(const ScaledSum &other) const {
  ScaledSum sum{terms, offset + other.offset};
  for (const Term &term : other.terms)
    sum.add(term);
  return sum;
}

ScaledSum ScaledSum::operator*(const Coefficient &factor) const {
  ScaledSum product{terms, offset * factor};
  for (Term &term : product.terms)
    term.scale = term.scale * factor;
  if (isClamped()) {
    product.low = low * factor[0];
    product.high = high * factor[0];
  }
  return product;
}

} // namespace ferrule
