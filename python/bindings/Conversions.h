// Carries the compiler's strings and errors across to Python.
#pragma once

#include "Errors.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace ferrule {

inline llvm::StringRef view(const nanobind::bytes &bytes) { return {bytes.c_str(), bytes.size()}; }

inline nanobind::bytes toBytes(llvm::StringRef text) {
  return nanobind::bytes(text.data(), text.size());
}

inline nanobind::list toTexts(llvm::ArrayRef<std::string> messages) {
  nanobind::list texts;
  for (const std::string &message : messages)
    texts.append(toText(message));
  return texts;
}

/// Turns a failure into `ferrule.errors.<type>`.
inline void orRaise(const char *type, llvm::Error error) {
  if (error)
    raiseError(type, llvm::toString(std::move(error)));
}

template <typename T> T orRaise(const char *type, llvm::Expected<T> value) {
  orRaise(type, value.takeError());
  return std::move(*value);
}

} // namespace ferrule
