#include "import/build/Scalar.h"

#include "import/build/Builder.h"
#include "import/build/Encoding.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;
using namespace mlir::arith;

namespace ferrule::importer {
namespace {

template <typename Op, typename... Args> Scalar make(Builder &b, DType type, Args... args) {
  return {b, b.ir().createOrFold<Op>(b.loc(), args...), type};
}

Scalar integerConstant(Builder &b, DType type, const APInt &bits) {
  Type stored = storageType(type, b.context());
  return {b, ConstantOp::create(b.ir(), b.loc(), IntegerAttr::get(stored, bits)), type};
}

/// Gives both the same type. At least one is not a literal.
std::pair<Scalar, Scalar> unify(const Scalar &a, const Scalar &b) {
  const Scalar &typed = a.isLiteral() ? b : a;
  return {a.as(typed.builder(), typed.type()), b.as(typed.builder(), typed.type())};
}

std::pair<Scalar, Scalar> unifyNumbers(const Scalar &a, const Scalar &b) {
  std::pair<Scalar, Scalar> both = unify(a, b);
  require(!isEncoded(both.first.type()), "cannot compute with {0}", both.first.type());
  return both;
}

template <typename Float, typename Signed, typename Unsigned = Signed>
Scalar binary(const Scalar &left, const Scalar &right) {
  auto [a, b] = unifyNumbers(left, right);
  Value x = a.stored();
  Value y = b.stored();
  if (isFloat(a.type()))
    return make<Float>(a.builder(), a.type(), x, y);
  return isUnsigned(a.type()) ? make<Unsigned>(a.builder(), a.type(), x, y)
                              : make<Signed>(a.builder(), a.type(), x, y);
}

template <typename Float, typename Signed, typename Unsigned = Signed>
Scalar arithmetic(const Scalar &a, const Scalar &b) {
  require(a.type() != DType::Bool && b.type() != DType::Bool, "needs numbers, not bool");
  return binary<Float, Signed, Unsigned>(a, b);
}

template <typename Op> Scalar bitwise(const Scalar &left, const Scalar &right) {
  auto [a, b] = unifyNumbers(left, right);
  require(!isFloat(a.type()), "needs integers or bool, not {0}", a.type());
  if (a.type() != DType::Bool)
    return make<Op>(a.builder(), a.type(), a.stored(), b.stored());
  Value x = a.condition();
  return make<Op>(a.builder(), a.type(), x, b.condition());
}

Scalar compare(const Scalar &left, const Scalar &right, CmpFPredicate onFloats,
               CmpIPredicate onSigned, CmpIPredicate onUnsigned) {
  auto [a, b] = unifyNumbers(left, right);
  Value x = a.stored();
  Value y = b.stored();
  if (isFloat(a.type()))
    return make<CmpFOp>(a.builder(), DType::Bool, onFloats, x, y);
  return make<CmpIOp>(a.builder(), DType::Bool, isUnsigned(a.type()) ? onUnsigned : onSigned, x, y);
}

Scalar safeDivisor(const Scalar &dividend, const Scalar &divisor) {
  auto [a, b] = unify(dividend, divisor);
  // Subscripts are divided only by sizes of tensors that are not empty.
  if (!isInteger(a.type()) || a.type() == DType::Index)
    return b;
  Scalar traps = equal(b, 0);
  if (!isUnsigned(a.type()))
    traps = traps | (equal(a, lowest(a.builder(), a.type())) & equal(b, -1));
  return select(traps, 1, b);
}

} // namespace

Value Scalar::stored() const {
  if (!ir.getType().isInteger(1))
    return ir;
  return owner->ir().createOrFold<ExtUIOp>(owner->loc(), owner->ir().getI8Type(), ir);
}

Value Scalar::condition() const {
  require(dtype == DType::Bool, "needs a bool, not {0}", dtype);
  return ir.getType().isInteger(1) ? ir : differ(*this, 0).ir;
}

Scalar Scalar::as(Builder &b, DType type) const {
  if (!isLiteral()) {
    require(dtype == type, "operands have different types, {0} and {1}", type, dtype);
    return *this;
  }
  if (isEncoded(type))
    return as(b, arithmeticType(type)).to(type);
  const Dim *size = std::get_if<Dim>(&literal);
  if (size && !size->constant())
    return Scalar(b, b.sizeValue(*size), DType::Index).to(type);
  double real = size ? static_cast<double>(*size->constant()) : std::get<double>(literal);
  if (isFloat(type)) {
    auto number = FloatAttr::get(storageType(type, b.context()), real);
    return {b, ConstantOp::create(b.ir(), b.loc(), number), type};
  }
  require(size || (real == std::trunc(real) && std::abs(real) < 0x1p63),
          "{0} is not a value of type {1}", real, type);
  int64_t whole = size ? *size->constant() : static_cast<int64_t>(real);
  if (type == DType::Bool)
    whole = whole != 0;
  return integerConstant(b, type, APInt(64, whole).trunc(bitsOf(type)));
}

Scalar Scalar::to(DType type) const {
  if (type == dtype)
    return *this;
  if (isEncoded(type))
    return encode(*this, type);
  if (isEncoded(dtype))
    return decode(*this).to(type);
  if (type == DType::Bool)
    return differ(*this, 0);
  Builder &b = *owner;
  Type target = storageType(type, b.context());
  if (dtype == DType::Index || type == DType::Index) {
    if (dtype != DType::I64 && type != DType::I64)
      return to(DType::I64).to(type);
    return make<IndexCastOp>(b, type, target, ir);
  }
  Value x = stored();
  bool widens = bitsOf(type) > bitsOf(dtype);
  if (isFloat(dtype) && isFloat(type))
    return widens ? make<ExtFOp>(b, type, target, x) : make<TruncFOp>(b, type, target, x);
  if (isFloat(dtype)) {
    // Going through a wider integer wraps what a narrow one cannot hold, as other runtimes do.
    if (bitsOf(type) < 32 || type == DType::U32)
      return to(type == DType::U32 ? DType::I64 : DType::I32).to(type);
    return isUnsigned(type) ? make<FPToUIOp>(b, type, target, x)
                            : make<FPToSIOp>(b, type, target, x);
  }
  if (isFloat(type))
    return isUnsigned(dtype) ? make<UIToFPOp>(b, type, target, x)
                             : make<SIToFPOp>(b, type, target, x);
  if (widens)
    return isUnsigned(dtype) ? make<ExtUIOp>(b, type, target, x)
                             : make<ExtSIOp>(b, type, target, x);
  return x.getType() == target ? Scalar(b, x, type) : make<TruncIOp>(b, type, target, x);
}

Scalar operator-(const Scalar &x) {
  return isFloat(x.type()) ? make<NegFOp>(x.builder(), x.type(), x.stored()) : 0 - x;
}
Scalar operator+(const Scalar &a, const Scalar &b) { return arithmetic<AddFOp, AddIOp>(a, b); }
Scalar operator-(const Scalar &a, const Scalar &b) { return arithmetic<SubFOp, SubIOp>(a, b); }
Scalar operator*(const Scalar &a, const Scalar &b) { return arithmetic<MulFOp, MulIOp>(a, b); }
Scalar operator/(const Scalar &a, const Scalar &b) {
  return arithmetic<DivFOp, DivSIOp, DivUIOp>(a, safeDivisor(a, b));
}
Scalar operator%(const Scalar &a, const Scalar &b) {
  return arithmetic<RemFOp, RemSIOp, RemUIOp>(a, safeDivisor(a, b));
}

Scalar operator<(const Scalar &a, const Scalar &b) {
  return compare(a, b, CmpFPredicate::OLT, CmpIPredicate::slt, CmpIPredicate::ult);
}
Scalar operator<=(const Scalar &a, const Scalar &b) {
  return compare(a, b, CmpFPredicate::OLE, CmpIPredicate::sle, CmpIPredicate::ule);
}
Scalar equal(const Scalar &a, const Scalar &b) {
  return compare(a, b, CmpFPredicate::OEQ, CmpIPredicate::eq, CmpIPredicate::eq);
}
Scalar differ(const Scalar &a, const Scalar &b) {
  return compare(a, b, CmpFPredicate::UNE, CmpIPredicate::ne, CmpIPredicate::ne);
}

Scalar operator&(const Scalar &a, const Scalar &b) { return bitwise<AndIOp>(a, b); }
Scalar operator|(const Scalar &a, const Scalar &b) { return bitwise<OrIOp>(a, b); }
Scalar operator^(const Scalar &a, const Scalar &b) { return bitwise<XOrIOp>(a, b); }
Scalar operator~(const Scalar &x) { return x ^ -1; }
Scalar operator<<(const Scalar &a, const Scalar &b) { return bitwise<ShLIOp>(a, b); }
Scalar operator>>(const Scalar &a, const Scalar &b) {
  return isUnsigned(a.type()) ? bitwise<ShRUIOp>(a, b) : bitwise<ShRSIOp>(a, b);
}

Scalar select(const Scalar &condition, const Scalar &ifTrue, const Scalar &ifFalse) {
  auto [a, b] = unify(ifTrue, ifFalse);
  Value test = condition.condition();
  Value x = a.stored();
  return make<SelectOp>(a.builder(), a.type(), test, x, b.stored());
}

Scalar minimum(const Scalar &a, const Scalar &b) {
  return binary<MinimumFOp, MinSIOp, MinUIOp>(a, b);
}
Scalar maximum(const Scalar &a, const Scalar &b) {
  return binary<MaximumFOp, MaxSIOp, MaxUIOp>(a, b);
}
Scalar clamp(const Scalar &x, const Scalar &low, const Scalar &high) {
  return minimum(maximum(x, low), high);
}

Scalar abs(const Scalar &x) {
  if (isFloat(x.type()))
    return apply<math::AbsFOp>(x);
  return isUnsigned(x.type()) ? x : maximum(x, -x);
}

Scalar pow(const Scalar &base, const Scalar &exponent) {
  auto [a, b] = unify(base, exponent);
  require(isFloat(a.type()), "needs floats, not {0}", a.type());
  return make<math::PowFOp>(a.builder(), a.type(), a.stored(), b.stored());
}

Scalar bitcast(const Scalar &x, DType type) {
  require(codeBits(type) == codeBits(x.type()), "{0} and {1} differ in width", x.type(), type);
  Builder &b = x.builder();
  if (isFloat(type) == isFloat(x.type()))
    return type == DType::Bool ? Scalar(b, x.stored(), DType::U8).to(type)
                               : Scalar(b, x.stored(), type);
  return make<BitcastOp>(b, type, storageType(type, b.context()), x.stored());
}

Scalar lowest(Builder &b, DType type) {
  if (isFloat(type) || isUnsigned(type))
    return b.scalar(type, isFloat(type) ? -INFINITY : 0);
  return integerConstant(b, type, APInt::getSignedMinValue(bitsOf(type)));
}

Scalar highest(Builder &b, DType type) {
  if (isFloat(type))
    return b.scalar(type, INFINITY);
  return isUnsigned(type) ? b.scalar(type, -1)
                          : integerConstant(b, type, APInt::getSignedMaxValue(bitsOf(type)));
}

Scalar applyMath(StringRef name, const Scalar &x) {
  require(isFloat(x.type()), "needs floats, not {0}", x.type());
  Builder &b = x.builder();
  Value operand = x.stored();
  Operation *op = b.ir().create(b.loc(), b.ir().getStringAttr(name), operand, operand.getType());
  return {b, op->getResult(0), x.type()};
}

} // namespace ferrule::importer
