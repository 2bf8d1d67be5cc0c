// The compiler and its targets, for ferrule.compile.
#pragma once

#include <nanobind/nanobind.h>

namespace ferrule {

void bindCompiler(nanobind::module_ &module);

} // namespace ferrule
