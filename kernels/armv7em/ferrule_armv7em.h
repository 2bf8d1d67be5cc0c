/* Cortex-M with the DSP extension: four signed products a step, as two dual 16-bit multiplies.
 * Floats are scalar. */
#ifndef FERRULE_ARMV7EM_H
#define FERRULE_ARMV7EM_H

#ifndef __ARM_FEATURE_SIMD32
#error "this model was compiled for a Cortex-M with the DSP extension, which the project lacks"
#endif

#include "ferrule_lanes.h"

#include <arm_acle.h>

typedef int8_t fr_dot_weight;

/* Elements 0 and 2 of a group as halfwords, and elements 1 and 3. */
typedef struct fr_dot_halves {
  int32_t even, odd;
} fr_dot_inputs, fr_dot_weights;

#define FR_BYTES 4
typedef uint32_t fr_bytes;

FR_INLINE fr_bytes fr_load_bytes(const int8_t *from, ptrdiff_t count) {
  fr_bytes x = 0;
  memcpy(&x, from, (size_t)count);
  return x;
}

FR_INLINE void fr_store_bytes(int8_t *to, ptrdiff_t count, fr_bytes x) {
  memcpy(to, &x, (size_t)count);
}
FR_INLINE fr_bytes fr_splat_bytes(int8_t x) { return (uint8_t)x * 0x01010101u; }

/* b plus the saturated a - b. Flipping the top bits makes signed bytes compare as unsigned. */
FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  const fr_bytes flip = is_unsigned ? 0 : fr_splat_bytes(INT8_MIN);
  return (__uqsub8(a ^ flip, b ^ flip) + (b ^ flip)) ^ flip;
}

/* The steps are volatile, so that they stay in the order that needs the fewest registers. */
FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) {
  fr_dot_inputs halves;
  __asm__ volatile("sxtb16 %1, %2, ror #8\n\tsxtb16 %0, %2"
                   : "=r"(halves.even), "=&r"(halves.odd)
                   : "r"(fr_load_bytes(input, 4)));
  return halves;
}

#define fr_dot_load fr_dot_splat

/* Packed weights are aligned, so one load takes two groups. */
#define fr_dot_load_pair fr_dot_load_pair
FR_INLINE void fr_dot_load_pair(const int8_t *weights, fr_dot_weights *pair) {
  __asm__ volatile("ldrd %0, %2, %4\n\t"
                   "sxtb16 %1, %0, ror #8\n\tsxtb16 %0, %0\n\t"
                   "sxtb16 %3, %2, ror #8\n\tsxtb16 %2, %2"
                   : "=r"(pair[0].even), "=r"(pair[0].odd), "=r"(pair[1].even), "=r"(pair[1].odd)
                   : "m"(*(const uint64_t *)(const void *)weights));
}

FR_INLINE fr_i32v fr_dot(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) {
  __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sums) : "r"(x.even), "r"(w.even));
  __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sums) : "r"(x.odd), "r"(w.odd));
  return sums;
}

#define FR_KEEP_DOT(sum) ((void)0)

#include "ferrule_serial_depthwise.h"

/* Two tiles take twelve registers, which no C compiler finds for them, and so are in assembly. Its
 * operands must be constants, which they are only when the compiler optimises. */
#if defined(__OPTIMIZE__)
#define FR_WIDEN(even, odd)                                                                        \
  "sxtb16 %[" #odd "], %[" #even "], ror #8\n\tsxtb16 %[" #even "], %[" #even "]\n\t"
#define FR_NEXT_WEIGHTS "ldrd %[a], %[c], [%[w]], #8\n\t" FR_WIDEN(a, b) FR_WIDEN(c, d)
#define FR_NEXT_INPUTS "ldr %[e], [%[x]], #4\n\t" FR_WIDEN(e, f)
#define FR_ADD_PRODUCTS(first, second)                                                             \
  "smlad %[" #first "], %[e], %[a], %[" #first "]\n\t"                                             \
  "smlad %[" #second "], %[e], %[c], %[" #second "]\n\t"                                           \
  "smlad %[" #first "], %[f], %[b], %[" #first "]\n\t"                                             \
  "smlad %[" #second "], %[f], %[d], %[" #second "]\n\t"

/* A compiler sizes assembly by its lines, to keep constants in reach of their loads. These stand
 * for the longest repetition: 16 steps of 21 instructions. */
#define FR_FOUR_TIMES(text) text text text text
#define FR_REPEATED_LINES FR_FOUR_TIMES(FR_FOUR_TIMES(FR_FOUR_TIMES("\n\n\n\n\n") "\n"))
#define FR_REPEAT(step)                                                                            \
  __asm__ volatile(".rept %c[steps]\n\t" step ".endr" FR_REPEATED_LINES                            \
                   : [s0] "+r"(sums[0]), [s1] "+r"(sums[1]), [s2] "+r"(sums[2]),                   \
                     [s3] "+r"(sums[3]), [x] "+r"(*x), [w] "+r"(*w), [a] "=&r"(a), [b] "=&r"(b),   \
                     [c] "=&r"(c), [d] "=&r"(d), [e] "=&r"(e), [f] "=&r"(f)                        \
                   : [steps] "i"(steps), [apart] "i"(apart)                                        \
                   : "memory")

#define fr_dot_steps fr_dot_steps
FR_INLINE int fr_dot_steps(fr_tile t, const int8_t **x, const int8_t **w, int steps,
                           fr_i32v *sums) {
  const ptrdiff_t apart = t.rows * t.columns == 2 ? fr_input_offset(t, 1) : 0, reach = 4096;
  int32_t a, b, c, d, e, f;
  if (!__builtin_constant_p(steps) || !__builtin_constant_p(apart) || apart < 0 || apart >= reach ||
      t.rows * t.columns * t.vectors != 4 || t.weight_strides[2] != t.vectors * FR_DOT_GROUP)
    return 0;
  if (t.vectors == 2)
    FR_REPEAT(FR_NEXT_WEIGHTS "ldr %[e], [%[x], %[apart]]\n\t" FR_WIDEN(e, f)
                  FR_ADD_PRODUCTS(s2, s3) FR_NEXT_INPUTS FR_ADD_PRODUCTS(s0, s1));
  if (t.vectors == 4)
    FR_REPEAT(FR_NEXT_INPUTS FR_NEXT_WEIGHTS FR_ADD_PRODUCTS(s0, s1)
                  FR_NEXT_WEIGHTS FR_ADD_PRODUCTS(s2, s3));
  return t.vectors != 1;
}
#endif

#include "ferrule_serial_matmul.h"

#endif
