/* The part of TI's <c7x.h> that generated code uses, in terms of Clang's vectors. */
#ifndef C7X_H
#define C7X_H

#include <time.h>

typedef signed char __char8 __attribute__((ext_vector_type(8)));
typedef unsigned char __uchar8 __attribute__((ext_vector_type(8)));
typedef short __short8 __attribute__((ext_vector_type(8)));
typedef unsigned short __ushort8 __attribute__((ext_vector_type(8)));
typedef int __int8 __attribute__((ext_vector_type(8)));
typedef unsigned __uint8 __attribute__((ext_vector_type(8)));
typedef float __float8 __attribute__((ext_vector_type(8)));

#define __convert_char8(x) __builtin_convertvector(x, __char8)
#define __convert_short8(x) __builtin_convertvector(x, __short8)
#define __convert_int8(x) __builtin_convertvector(x, __int8)
#define __convert_float8(x) __builtin_convertvector(x, __float8)
#define __as_int8(x) __builtin_bit_cast(__int8, x)
#define __as_float8(x) __builtin_bit_cast(__float8, x)
#define __TSC clock()

#endif
