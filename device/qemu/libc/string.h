/* With stdio.h, all of the C library that the service core uses. */
#ifndef FERRULE_DEVICE_STRING_H
#define FERRULE_DEVICE_STRING_H

#include <stddef.h>

extern "C" {
void *memcpy(void *to, const void *from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
int memcmp(const void *left, const void *right, size_t bytes);
size_t strlen(const char *text);
int strcmp(const char *left, const char *right);
}

#endif
