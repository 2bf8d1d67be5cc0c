#include "analysis/Bounds.h"
#include "loop/simplify/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_RENORMALIZESPLITPATTERNPASS
#include "loop/simplify/Passes.h.inc"

namespace {

AffineExpr renormalize(AffineExpr expr) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr;
  AffineExpr left = renormalize(binary.getLHS());
  AffineExpr right = renormalize(binary.getRHS());
  if (expr.getKind() == AffineExprKind::FloorDiv && left.getKind() == AffineExprKind::Mod) {
    auto remainder = cast<AffineBinaryOpExpr>(left);
    auto modulus = dyn_cast<AffineConstantExpr>(remainder.getRHS());
    auto divisor = dyn_cast<AffineConstantExpr>(right);
    if (modulus && divisor && divisor.getValue() > 0 && modulus.getValue() > 0 &&
        modulus.getValue() % divisor.getValue() == 0)
      return renormalize(remainder.getLHS().floorDiv(divisor)) %
             (modulus.getValue() / divisor.getValue());
  }
  return left == binary.getLHS() && right == binary.getRHS()
             ? expr
             : getAffineBinaryOpExpr(expr.getKind(), left, right);
}

template <typename Remainder, typename Division> void renormalize(Division division) {
  auto remainder = division.getLhs().template getDefiningOp<Remainder>();
  if (!remainder || !division.getType().isIntOrIndex())
    return;
  std::optional<int64_t> modulus = positiveConstant(remainder.getRhs());
  std::optional<int64_t> divisor = positiveConstant(division.getRhs());
  if (!modulus || !divisor || *modulus % *divisor != 0)
    return;
  // `remsi` rounds towards zero, which is down only for what is not negative.
  if (std::is_same_v<Division, arith::FloorDivSIOp> && rangeOf(remainder.getLhs()).min < 0)
    return;
  ImplicitLocOpBuilder b(division.getLoc(), division);
  Value quotient = Division::create(b, remainder.getLhs(), division.getRhs());
  Value parts =
      arith::ConstantOp::create(b, b.getIntegerAttr(division.getType(), *modulus / *divisor));
  division.replaceAllUsesWith(Remainder::create(b, quotient, parts).getResult());
  division.erase();
  if (remainder.use_empty())
    remainder.erase();
}

struct RenormalizeSplitPattern : impl::RenormalizeSplitPatternPassBase<RenormalizeSplitPattern> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>([](auto indexing) {
            AffineMap map = indexing.getMap();
            auto results = llvm::map_to_vector(map.getResults(),
                                               [](AffineExpr expr) { return renormalize(expr); });
            indexing.setMap(
                AffineMap::get(map.getNumDims(), map.getNumSymbols(), results, map.getContext()));
          })
          .Case([](arith::DivUIOp division) { renormalize<arith::RemUIOp>(division); })
          .Case<arith::DivSIOp, arith::FloorDivSIOp>(
              [](auto division) { renormalize<arith::RemSIOp>(division); });
    });
  }
};

} // namespace
} // namespace ferrule
