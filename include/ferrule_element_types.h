/* Every element type that a model's input or output can have, for the compiler and the tools.
 * C++14. python/ferrule/tensors/type_table.py has the same rows, and a test compares the two. */
#ifndef FERRULE_ELEMENT_TYPES_H
#define FERRULE_ELEMENT_TYPES_H

#include "ferrule_abi.h"

namespace ferrule {

struct ElementType {
  ferrule_dtype dtype;
  /* As a signature and the compiler's messages spell it. */
  const char *name;
  /* As NumPy and the manifest do. Its upper case follows `FERRULE_` in the C constant. */
  const char *longName;
  /* C99 has no type for a narrow float or for fewer than eight bits, so those cross as their bits.
   */
  const char *cType;

  constexpr int32_t code() const { return FERRULE_DTYPE_CODE(dtype); }
  constexpr int32_t bits() const { return FERRULE_DTYPE_BITS(dtype); }
  constexpr int32_t bytes() const { return FERRULE_DTYPE_BYTES(dtype); }
  constexpr bool isSignedInteger() const { return code() == FERRULE_DTYPE_CODE(FERRULE_INT8); }
  constexpr bool isUnsignedInteger() const { return code() == FERRULE_DTYPE_CODE(FERRULE_UINT8); }
};

constexpr ElementType kElementTypes[] = {
    {FERRULE_FLOAT32, "f32", "float32", "float"},
    {FERRULE_FLOAT64, "f64", "float64", "double"},
    {FERRULE_INT8, "i8", "int8", "int8_t"},
    {FERRULE_UINT8, "u8", "uint8", "uint8_t"},
    {FERRULE_INT16, "i16", "int16", "int16_t"},
    {FERRULE_UINT16, "u16", "uint16", "uint16_t"},
    {FERRULE_INT32, "i32", "int32", "int32_t"},
    {FERRULE_UINT32, "u32", "uint32", "uint32_t"},
    {FERRULE_INT64, "i64", "int64", "int64_t"},
    {FERRULE_UINT64, "u64", "uint64", "uint64_t"},
    {FERRULE_BOOL, "bool", "bool", "uint8_t"},
    {FERRULE_FLOAT16, "f16", "float16", "uint16_t"},
    {FERRULE_BFLOAT16, "bf16", "bfloat16", "uint16_t"},
    {FERRULE_FLOAT8_E4M3FN, "f8E4M3FN", "float8_e4m3fn", "uint8_t"},
    {FERRULE_FLOAT8_E4M3FNUZ, "f8E4M3FNUZ", "float8_e4m3fnuz", "uint8_t"},
    {FERRULE_FLOAT8_E5M2, "f8E5M2", "float8_e5m2", "uint8_t"},
    {FERRULE_FLOAT8_E5M2FNUZ, "f8E5M2FNUZ", "float8_e5m2fnuz", "uint8_t"},
    {FERRULE_FLOAT8_E8M0FNU, "f8E8M0FNU", "float8_e8m0fnu", "uint8_t"},
    {FERRULE_FLOAT6_E2M3FN, "f6E2M3FN", "float6_e2m3fn", "uint8_t"},
    {FERRULE_FLOAT6_E3M2FN, "f6E3M2FN", "float6_e3m2fn", "uint8_t"},
    {FERRULE_FLOAT4_E2M1FN, "f4E2M1FN", "float4_e2m1fn", "uint8_t"},
    {FERRULE_INT4, "i4", "int4", "uint8_t"},
    {FERRULE_UINT4, "u4", "uint4", "uint8_t"},
    {FERRULE_INT2, "i2", "int2", "uint8_t"},
    {FERRULE_UINT2, "u2", "uint2", "uint8_t"},
};

/* The row with this `ferrule_dtype`, or null. */
static constexpr const ElementType *elementTypeOf(int32_t dtype) {
  for (const ElementType &type : kElementTypes)
    if (type.dtype == dtype)
      return &type;
  return nullptr;
}

/* The row whose `name` equals a string object, or null. */
template <typename String> static const ElementType *elementTypeNamed(const String &name) {
  for (const ElementType &type : kElementTypes)
    if (name == type.name)
      return &type;
  return nullptr;
}

} // namespace ferrule

#endif
