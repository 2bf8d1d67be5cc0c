#include "evaluate/Element.h"

#include "ir/Constants.h"

#include <bit>
#include <cstring>

using namespace mlir;

namespace ferrule {
namespace {

template <typename T> T loadAs(const char *elements, int64_t index) {
  T value;
  std::memcpy(&value, elements + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T> void storeAs(char *elements, int64_t index, T value) {
  std::memcpy(elements + index * sizeof(T), &value, sizeof(T));
}

APFloat convert(APFloat value, const llvm::fltSemantics &to) {
  bool inexact = false;
  value.convert(to, APFloat::rmNearestTiesToEven, &inexact);
  return value;
}

} // namespace

TypedAttr attributeOf(Element element, Type type) {
  if (isa<FloatType>(type))
    return FloatAttr::get(type, element.real);
  return IntegerAttr::get(type, element.integer);
}

ElementCodec::ElementCodec(Type type)
    : bits(type.isIndex() ? 64 : type.getIntOrFloatBitWidth()), bytes(elementBytes(type)) {
  if (auto real = dyn_cast<FloatType>(type))
    semantics = &real.getFloatSemantics();
}

Element ElementCodec::load(const char *elements, int64_t index) const {
  uint64_t raw = bytes == 1   ? loadAs<uint8_t>(elements, index)
                 : bytes == 2 ? loadAs<uint16_t>(elements, index)
                 : bytes == 4 ? loadAs<uint32_t>(elements, index)
                              : loadAs<uint64_t>(elements, index);
  if (!semantics)
    return {.integer = llvm::SignExtend64(raw, bits)};
  if (bits == 32)
    return {.real = std::bit_cast<float>(static_cast<uint32_t>(raw))};
  if (bits == 64)
    return {.real = std::bit_cast<double>(raw)};
  return {.real = convert({*semantics, APInt(bits, raw)}, APFloat::IEEEdouble()).convertToDouble()};
}

void ElementCodec::store(char *elements, int64_t index, Element value) const {
  uint64_t raw = !semantics   ? value.integer & llvm::maxUIntN(bits)
                 : bits == 64 ? std::bit_cast<uint64_t>(value.real)
                 : bits == 32
                     ? std::bit_cast<uint32_t>(static_cast<float>(value.real))
                     : convert(APFloat(value.real), *semantics).bitcastToAPInt().getZExtValue();
  if (bytes == 1)
    storeAs<uint8_t>(elements, index, raw);
  else if (bytes == 2)
    storeAs<uint16_t>(elements, index, raw);
  else if (bytes == 4)
    storeAs<uint32_t>(elements, index, raw);
  else
    storeAs<uint64_t>(elements, index, raw);
}

Element ElementCodec::narrow(Element value) const {
  if (value.symbol)
    return value;
  if (!semantics)
    return {.integer = llvm::SignExtend64(value.integer, bits)};
  if (bits == 32)
    return {.real = static_cast<float>(value.real)};
  if (bits == 64)
    return value;
  std::array<char, sizeof(double)> stored{};
  store(stored.data(), 0, value);
  return load(stored.data(), 0);
}

double ElementCodec::loadNumber(const char *elements, int64_t index, bool isUnsigned) const {
  Element value = load(elements, index);
  if (semantics)
    return value.real;
  return isUnsigned ? static_cast<double>(value.integer & llvm::maxUIntN(bits))
                    : static_cast<double>(value.integer);
}

void ElementCodec::storeNumber(char *elements, int64_t index, double value) const {
  store(elements, index,
        semantics ? Element{.real = value} : Element{.integer = static_cast<int64_t>(value)});
}

} // namespace ferrule
