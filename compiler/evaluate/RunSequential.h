#pragma once

#include "evaluate/Environment.h"
#include "ir/Sequential.h"

namespace ferrule {

/// `evaluate` for result `number` of an algorithm.
std::optional<KnownTensor> runSequential(nn::SequentialOp op, unsigned number,
                                         Environment &environment);

} // namespace ferrule
