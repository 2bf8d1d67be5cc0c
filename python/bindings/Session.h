// A compiled model loaded into this process, for VirtualMachine.
#pragma once

#include <nanobind/nanobind.h>

namespace ferrule {

void bindSession(nanobind::module_ &module);

} // namespace ferrule
