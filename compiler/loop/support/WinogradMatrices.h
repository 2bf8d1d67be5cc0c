// The matrices of Winograd's minimal filtering F(m, 3). A tile is A' ((G w G') * (B' x B)) A.
//
// The m + 2 interpolation points are 0, 1, -1 and infinity for m = 2. For m = 4 they are 0,
// +-sqrt(1/2), +-sqrt(2) and infinity, which round a quarter as badly as the usual +-1 and +-2. The
// rows of G are scaled so that the transforms take no more instructions than for those.
//
// Integers take the usual points, with G scaled until it is whole. A tile is then `integerScale`
// times the convolution, exactly. Bytes and their weights both stay within 16 bits.
#pragma once

#include "llvm/ADT/ArrayRef.h"

#include <numbers>

namespace ferrule::winograd {

constexpr double kRootTwo = std::numbers::sqrt2, kRootHalf = kRootTwo / 2;

/// B', `points` by `points`, row-major.
inline llvm::ArrayRef<float> inputMatrix(int64_t points, bool isInteger) {
  static constexpr float kFour[4 * 4] = {1, 0,  -1, 0, //
                                         0, 1,  1,  0, //
                                         0, -1, 1,  0, //
                                         0, 1,  0,  -1};
  constexpr auto a = static_cast<float>(kRootHalf), b = static_cast<float>(kRootTwo);
  static constexpr float kSix[6 * 6] = {1, 0,  -2.5, 0,    1, 0, //
                                        0, -b, -2,   a,    1, 0, //
                                        0, b,  -2,   -a,   1, 0, //
                                        0, -a, -0.5, b,    1, 0, //
                                        0, a,  -0.5, -b,   1, 0, //
                                        0, 1,  0,    -2.5, 0, 1};
  static constexpr float kWholeSix[6 * 6] = {4, 0,  -5, 0,  1, 0, //
                                             0, -4, -4, 1,  1, 0, //
                                             0, 4,  -4, -1, 1, 0, //
                                             0, -2, -1, 2,  1, 0, //
                                             0, 2,  -1, -2, 1, 0, //
                                             0, 4,  0,  -5, 0, 1};
  if (points == 4)
    return kFour;
  return isInteger ? llvm::ArrayRef(kWholeSix) : llvm::ArrayRef(kSix);
}

/// G, `points` by 3.
inline llvm::ArrayRef<double> weightMatrix(int64_t points, bool isInteger) {
  static constexpr double kFour[4 * 3] = {1,   0,    0,   //
                                          0.5, 0.5,  0.5, //
                                          0.5, -0.5, 0.5, //
                                          0,   0,    1};
  constexpr double a = kRootHalf, b = kRootTwo;
  static constexpr double kSix[6 * 3] = {1,      0,       0,      //
                                         -b / 3, -1. / 3, -a / 3, //
                                         -b / 3, 1. / 3,  -a / 3, //
                                         1. / 3, b / 3,   2. / 3, //
                                         1. / 3, -b / 3,  2. / 3, //
                                         0,      0,       1};
  static constexpr double kWholeFour[4 * 3] = {2, 0,  0, //
                                               1, 1,  1, //
                                               1, -1, 1, //
                                               0, 0,  2};
  static constexpr double kWholeSix[6 * 3] = {6,  0,  0,  //
                                              -4, -4, -4, //
                                              -4, 4,  -4, //
                                              1,  2,  4,  //
                                              1,  -2, 4,  //
                                              0,  0,  6};
  if (points == 4)
    return isInteger ? llvm::ArrayRef(kWholeFour) : llvm::ArrayRef(kFour);
  return isInteger ? llvm::ArrayRef(kWholeSix) : llvm::ArrayRef(kSix);
}

/// A', `points - 2` by `points`.
inline llvm::ArrayRef<float> outputMatrix(int64_t points, bool isInteger) {
  static constexpr float kFour[2 * 4] = {1, 1, 1,  0, //
                                         0, 1, -1, -1};
  constexpr auto a = static_cast<float>(kRootHalf), b = static_cast<float>(kRootTwo);
  static constexpr float kSix[4 * 6] = {1, b,   b,    0.5, 0.5, 0, //
                                        0, 1,   -1,   a,   -a,  0, //
                                        0, a,   a,    1,   1,   0, //
                                        0, 0.5, -0.5, b,   -b,  1};
  static constexpr float kWholeSix[4 * 6] = {1, 1, 1,  1, 1,  0, //
                                             0, 1, -1, 2, -2, 0, //
                                             0, 1, 1,  4, 4,  0, //
                                             0, 1, -1, 8, -8, 4};
  if (points == 4)
    return kFour;
  return isInteger ? llvm::ArrayRef(kWholeSix) : llvm::ArrayRef(kSix);
}

/// The factor `odd << shift`. An odd number has an inverse modulo 2^32, so sums may wrap, and only
/// `shift` bits of their range are lost.
struct IntegerScale {
  uint32_t odd;
  unsigned shift;
};

inline IntegerScale integerScale(int64_t points) {
  return points == 4 ? IntegerScale{1, 2} : IntegerScale{9, 6};
}

} // namespace ferrule::winograd
