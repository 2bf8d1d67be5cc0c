#include "graph/quantize/LinearForm.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

using namespace mlir;

namespace ferrule {
namespace {

constexpr size_t kMostFactors = 2;
/// Bounds the work on a body whose values are each used twice.
constexpr int kMostVisits = 512;

using Form = std::optional<LinearForm>;

void addTerm(LinearForm &form, const LinearForm::Term &term) {
  auto *same = llvm::find_if(form.terms, [&](const auto &t) { return t.factors == term.factors; });
  if (same != form.terms.end())
    same->scale = same->scale + term.scale;
  else if (!term.scale.is(0))
    form.terms.push_back(term);
}

LinearForm add(LinearForm a, const LinearForm &b) {
  for (const LinearForm::Term &term : b.terms)
    addTerm(a, term);
  a.offset = a.offset + b.offset;
  return a;
}

Form multiply(const LinearForm &a, const LinearForm &b) {
  LinearForm product{{}, a.offset * b.offset};
  for (const LinearForm::Term &y : b.terms)
    addTerm(product, {y.factors, y.scale * a.offset});
  for (const LinearForm::Term &x : a.terms) {
    addTerm(product, {x.factors, x.scale * b.offset});
    for (const LinearForm::Term &y : b.terms) {
      LinearForm::Term both{x.factors, x.scale * y.scale};
      both.factors.append(y.factors);
      if (both.factors.size() > kMostFactors)
        return std::nullopt;
      addTerm(product, both);
    }
  }
  return product;
}

Form ofArgument(BlockArgument argument) {
  for (const BodyInput &input : bodyInputs(argument.getOwner()->getParentOp()))
    if (input.argument == argument && isa<TensorType>(input.tensor.getType()))
      if (std::optional<Coefficient> constant = Coefficient::ofTensor(input.tensor, input.map))
        return LinearForm{{}, *constant};
  return std::nullopt;
}

Form analyze(Value real, int &budget) {
  if (std::optional<double> constant = floatConstant(real))
    return LinearForm{{}, *constant};
  Operation *op = real.getDefiningOp();
  if (!op)
    return ofArgument(cast<BlockArgument>(real));
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return LinearForm{{{{op}, 1}}, 0};
  if (--budget < 0 ||
      !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::NegFOp>(op))
    return std::nullopt;

  const LinearForm minusOne{{}, -1};
  Form a = analyze(op->getOperand(0), budget);
  Form b = isa<arith::NegFOp>(op) ? minusOne : analyze(op->getOperand(1), budget);
  if (!a || !b || (a->axis() && b->axis() && a->axis() != b->axis()))
    return std::nullopt;
  if (isa<arith::AddFOp>(op))
    return add(*a, *b);
  if (isa<arith::SubFOp>(op))
    return add(*a, *multiply(*b, minusOne));
  if (isa<arith::DivFOp>(op))
    return b->terms.empty() ? multiply(*a, {{}, b->offset.inverse()}) : std::nullopt;
  return multiply(*a, *b);
}

} // namespace

std::optional<LinearForm> LinearForm::of(Value real) {
  int budget = kMostVisits;
  Form form = analyze(real, budget);
  auto isFinite = [](const Coefficient &c) { return std::isfinite(c.largestMagnitude()); };
  if (!form || !isFinite(form->offset) ||
      !llvm::all_of(form->terms, [&](const Term &term) { return isFinite(term.scale); }))
    return std::nullopt;
  return form;
}

std::optional<int64_t> LinearForm::axis() const {
  for (const Term &term : terms)
    if (term.scale.axis())
      return term.scale.axis();
  return offset.axis();
}

SmallVector<BodyInput> bodyInputs(Operation *layer) {
  SmallVector<BodyInput> inputs;
  if (auto generic = dyn_cast<linalg::GenericOp>(layer)) {
    for (OpOperand *input : generic.getDpsInputOperands())
      inputs.push_back({generic.getMatchingBlockArgument(input), input->get(),
                        generic.getMatchingIndexingMap(input)});
  } else if (auto op = dyn_cast<nn::AccumulatingOpInterface>(layer)) {
    for (auto [i, extra, map] : llvm::enumerate(op.getExtras(), op.getExtraMapList()))
      inputs.push_back({op.getEpilogue().getArgument(i + 1), extra, map});
  }
  return inputs;
}

} // namespace ferrule
