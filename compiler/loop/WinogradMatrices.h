// The matrices of Winograd's minimal filtering F(m, 3), with m + 2 interpolation points: 0, 1, -1
// and infinity for m = 2, and 2 and -2 as well for m = 4. A tile is A' ((G w G') * (B' x B)) A.
#pragma once

#include "llvm/ADT/ArrayRef.h"

namespace ferrule::winograd {

/// B', `points` by `points`, row-major.
inline llvm::ArrayRef<float> inputMatrix(int64_t points) {
  static constexpr float kFour[4 * 4] = {1, 0,  -1, 0, //
                                         0, 1,  1,  0, //
                                         0, -1, 1,  0, //
                                         0, 1,  0,  -1};
  static constexpr float kSix[6 * 6] = {4, 0,  -5, 0,  1, 0, //
                                        0, -4, -4, 1,  1, 0, //
                                        0, 4,  -4, -1, 1, 0, //
                                        0, -2, -1, 2,  1, 0, //
                                        0, 2,  -1, -2, 1, 0, //
                                        0, 4,  0,  -5, 0, 1};
  return points == 4 ? llvm::ArrayRef(kFour) : llvm::ArrayRef(kSix);
}

/// G, `points` by 3.
inline llvm::ArrayRef<double> weightMatrix(int64_t points) {
  static constexpr double kFour[4 * 3] = {1,   0,    0,   //
                                          0.5, 0.5,  0.5, //
                                          0.5, -0.5, 0.5, //
                                          0,   0,    1};
  static constexpr double kSix[6 * 3] = {1. / 4,  0,        0,       //
                                         -1. / 6, -1. / 6,  -1. / 6, //
                                         -1. / 6, 1. / 6,   -1. / 6, //
                                         1. / 24, 1. / 12,  1. / 6,  //
                                         1. / 24, -1. / 12, 1. / 6,  //
                                         0,       0,        1};
  return points == 4 ? llvm::ArrayRef(kFour) : llvm::ArrayRef(kSix);
}

/// A', `points - 2` by `points`.
inline llvm::ArrayRef<float> outputMatrix(int64_t points) {
  static constexpr float kFour[2 * 4] = {1, 1, 1,  0, //
                                         0, 1, -1, -1};
  static constexpr float kSix[4 * 6] = {1, 1, 1,  1, 1,  0, //
                                        0, 1, -1, 2, -2, 0, //
                                        0, 1, 1,  4, 4,  0, //
                                        0, 1, -1, 8, -8, 1};
  return points == 4 ? llvm::ArrayRef(kFour) : llvm::ArrayRef(kSix);
}

} // namespace ferrule::winograd
