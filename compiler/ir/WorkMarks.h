// The marks that say how to count a model's work; see `Marks.h`.
#pragma once

#include "ir/Marks.h"

namespace ferrule::mark {

/// On a convolution or a matmul: it only serves to correct another, so the model has no such MACs.
constexpr Flag kAuxiliary{"nn.auxiliary"};

} // namespace ferrule::mark
