/* With string.h, all of the C library that the service core uses. */
#ifndef FERRULE_DEVICE_STDIO_H
#define FERRULE_DEVICE_STDIO_H

#include <stdarg.h>
#include <stddef.h>

extern "C" {
int vsnprintf(char *buffer, size_t bytes, const char *format, va_list arguments);
int snprintf(char *buffer, size_t bytes, const char *format, ...);
}

#endif
