// IR behind handles, for ferrule.ir.
#pragma once

#include <nanobind/nanobind.h>

namespace ferrule {

void bindIr(nanobind::module_ &module);

} // namespace ferrule
