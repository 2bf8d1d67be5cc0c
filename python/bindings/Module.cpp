#include "Compiler.h"
#include "Driver.h"
#include "Ir.h"
#include "Session.h"

NB_MODULE(_native, module) {
  // A machine that is still open when the interpreter exits is no leak worth a warning.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = FERRULE_VERSION;
  ferrule::bindCompiler(module);
  ferrule::bindDriver(module);
  ferrule::bindIr(module);
  ferrule::bindSession(module);
}
