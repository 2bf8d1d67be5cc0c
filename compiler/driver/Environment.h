// The environment variables that a compile reads.
#pragma once

#include <string>
#include <vector>

namespace ferrule {

/// FERRULE_KEEP_TEMP: whether temporary folders stay.
bool keepsTemporaries();

/// The categories that FERRULE_LOG lists. `TVM.pass.some_pass` is read as `some-pass`.
std::vector<std::string> logCategories();

/// Whether FERRULE_LOG asks for a line at each step and command.
bool logsDriver();

} // namespace ferrule
