// The marks that say what work a layer needs; see `Marks.h`.
#pragma once

#include "ir/Marks.h"

namespace ferrule::mark {

/// On a convolution or a matmul: it only serves to correct another, so the model has no such MACs.
constexpr Flag kAuxiliary{"nn.auxiliary"};
/// On a convolution whose input has a stored border of zeros: the border's top, left, bottom and
/// right widths, and then the input's whole height and width.
constexpr Valued<mlir::DenseI64ArrayAttr> kPadding{"nn.padding"};
/// On a loop of scalars: its iterations are independent, and the C compiler may vectorise it.
constexpr Flag kIndependent{"loop.independent"};

} // namespace ferrule::mark
