#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define STB_SPRINTF_IMPLEMENTATION
#include "stb_sprintf.h"

namespace {

/// Sixteen bytes at any address.
typedef uint8_t Chunk __attribute__((vector_size(16), aligned(1), may_alias));

} // namespace

extern "C" {

void *memmove(void *to, const void *from, size_t bytes) {
  auto *target = static_cast<uint8_t *>(to);
  const auto *source = static_cast<const uint8_t *>(from);
  if (uintptr_t(target) - uintptr_t(source) < bytes) {
    while (bytes-- > 0)
      target[bytes] = source[bytes];
    return to;
  }
  size_t i = 0;
  for (; i + sizeof(Chunk) <= bytes; i += sizeof(Chunk))
    *reinterpret_cast<Chunk *>(target + i) = *reinterpret_cast<const Chunk *>(source + i);
  for (; i < bytes; ++i)
    target[i] = source[i];
  return to;
}

void *memcpy(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes); }

void *memset(void *to, int value, size_t bytes) {
  auto *target = static_cast<uint8_t *>(to);
  size_t i = 0;
  for (; i + sizeof(Chunk) <= bytes; i += sizeof(Chunk))
    *reinterpret_cast<Chunk *>(target + i) = Chunk{} + uint8_t(value);
  for (; i < bytes; ++i)
    target[i] = uint8_t(value);
  return to;
}

int memcmp(const void *left, const void *right, size_t bytes) {
  const auto *a = static_cast<const uint8_t *>(left), *b = static_cast<const uint8_t *>(right);
  for (size_t i = 0; i < bytes; ++i)
    if (a[i] != b[i])
      return a[i] - b[i];
  return 0;
}

size_t strlen(const char *text) {
  size_t length = 0;
  while (text[length] != 0)
    ++length;
  return length;
}

int strcmp(const char *left, const char *right) { return memcmp(left, right, strlen(left) + 1); }

int vsnprintf(char *buffer, size_t bytes, const char *format, va_list arguments) {
  const int count = bytes < INT32_MAX ? int(bytes) : INT32_MAX;
  return stbsp_vsnprintf(count != 0 ? buffer : nullptr, count, format, arguments);
}

int snprintf(char *buffer, size_t bytes, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(buffer, bytes, format, arguments);
  va_end(arguments);
  return length;
}

void __cxa_pure_virtual() { __builtin_trap(); }
}
