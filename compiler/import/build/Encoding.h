// Conversions to and from the encoded types. Floats of 8 and 16 bits use `arith.extf` and
// `arith.truncf`, which compiler/loop/legalize lowers; the rest are written out in integer
// arithmetic.
#pragma once

#include "import/build/Scalar.h"

namespace ferrule::importer {

/// How a value is brought into an 8-bit float. Other types have no choice.
struct Rounding {
  enum class Mode { Up, Down, Nearest };

  /// Whether overflow gives the largest value, and not infinity or NaN.
  bool saturates = true;
  /// For `F8E8M0`. All other floats round to the nearest, ties to even.
  Mode mode = Mode::Up;
};

/// The exact value of an encoded element, in its `arithmeticType`.
Scalar decode(const Scalar &code);
/// `x`, of any type, as an element of the encoded `type`. In a narrow integer, an integer wraps,
/// and a float that does not fit gives 0, as in `ml_dtypes`.
Scalar encode(const Scalar &x, DType type, Rounding rounding = {});

/// `decode` for a whole constant of `type`.
void decodeAll(mlir::MLIRContext *context, DType type, llvm::ArrayRef<char> codes,
               llvm::MutableArrayRef<char> values);

} // namespace ferrule::importer
