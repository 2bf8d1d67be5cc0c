// What Python shares with ferrule-compile: options, budgets, staging and the summary.
#pragma once

#include <nanobind/nanobind.h>

namespace ferrule {

void bindDriver(nanobind::module_ &module);

} // namespace ferrule
