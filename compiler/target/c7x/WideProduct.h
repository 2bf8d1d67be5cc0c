// A matmul or a pointwise convolution that the MMA's quantised wrappers cannot take, as a product
// of 16-bit operands.
//
// Each row of the input and each column of the weights is scaled to a length of just under 2^15. No
// sum can then pass 2^30, so a shift of 15 fits it in the 16 bits that the MMA gives. The result is
// within about 2^-15 of the length of its row times that of its column.
#pragma once

#include "ir/NN.h"

#include "llvm/Support/Error.h"

namespace ferrule {

/// Whether `op` is a product of two matrices at all.
bool isMatrixProduct(nn::AccumulatingOpInterface op);

/// Replaces such an `op`, or says why not and changes nothing. A product of two floats is taken
/// only `inQuantisedModel`, since nothing else asks for their rounding.
llvm::Error offloadWideProduct(nn::AccumulatingOpInterface op, bool inQuantisedModel);

} // namespace ferrule
