// Raises the Python package's own exceptions from C++.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace ferrule {

/// A message may quote bytes of a damaged file, so it need not be valid UTF-8.
inline nanobind::object toText(const std::string &message) {
  return nanobind::bytes(message.data(), message.size())
      .attr("decode")("utf-8", "backslashreplace");
}

inline void setError(const char *type, const std::string &message) {
  PyErr_SetObject(nanobind::module_::import_("ferrule.errors").attr(type).ptr(),
                  toText(message).ptr());
}

/// Raises `ferrule.errors.<type>`. The caller need not hold the GIL.
[[noreturn]] inline void raiseError(const char *type, const std::string &message) {
  const nanobind::gil_scoped_acquire gil;
  setError(type, message);
  throw nanobind::python_error();
}

} // namespace ferrule
