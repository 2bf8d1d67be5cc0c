// Finds the f32 numbers that f16 or bf16 holds exactly.
#pragma once

#include "ir/Constants.h"
#include "ir/Marks.h"

#include <bit>
#include <cmath>

namespace ferrule {

/// The bits of `value` as a bf16 or an f16, or null if it is no such number.
inline std::optional<uint16_t> halfFloatBits(float value, bool isBfloat) {
  constexpr int kDroppedBits = 13;
  constexpr uint32_t kExponentGap = (127 - 15) << 23, kInfinity = 0x7c00, kQuiet = 0x200;
  constexpr float kLeastNormal = 0x1p-14F, kLargest = 65504, kStepsInOne = 0x1p24F;
  auto bits = std::bit_cast<uint32_t>(value);
  if (isBfloat)
    return (bits & 0xffff) == 0 ? std::optional<uint16_t>(bits >> 16) : std::nullopt;
  uint32_t sign = (bits >> 16) & 0x8000;
  float size = std::abs(value);
  if (!std::isfinite(value))
    return sign | kInfinity | (std::isnan(value) ? kQuiet : 0);
  if (size > kLargest || bits % (1 << kDroppedBits) != 0)
    return std::nullopt;
  if (size >= kLeastNormal)
    return sign | ((std::bit_cast<uint32_t>(size) - kExponentGap) >> kDroppedBits);
  auto steps = static_cast<uint32_t>(size * kStepsInOne);
  return static_cast<float>(steps) == size * kStepsInOne ? std::optional<uint16_t>(sign | steps)
                                                         : std::nullopt;
}

/// The 16-bit type that holds all of `values`, or null.
inline mlir::Type halfFloatOf(mlir::MLIRContext *context, llvm::ArrayRef<float> values) {
  auto holdsAll = [&](bool isBfloat) {
    return llvm::all_of(values, [&](float x) { return halfFloatBits(x, isBfloat).has_value(); });
  };
  if (holdsAll(/*isBfloat=*/true))
    return mlir::BFloat16Type::get(context);
  return holdsAll(/*isBfloat=*/false) ? mlir::Float16Type::get(context) : mlir::Type();
}

/// The same for an f32 constant of a model that has 16-bit floats; null for any other value.
inline mlir::Type halfFloatOf(mlir::Value weights) {
  std::optional<ConstantData> data = ConstantData::of(weights);
  if (!data || !llvm::cast<mlir::ShapedType>(weights.getType()).getElementType().isF32() ||
      !mark::kHalfFloats.isOn(weights.getDefiningOp()->getParentOfType<mlir::ModuleOp>()))
    return {};
  return halfFloatOf(weights.getContext(), data->as<float>());
}

} // namespace ferrule
