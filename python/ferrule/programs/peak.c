/* Measures how many multiply-accumulates one core can do in a second, with operands in registers
 * and the instructions that the compiler's flags allow. Prints the f32 rate, then the int8 rate. */
#define _POSIX_C_SOURCE 199309L
#include <stdint.h>
#include <stdio.h>
#include <time.h>

/* Each step is assembly, so that no optimiser can merge, hoist or widen it. */
#if defined(__x86_64__)
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define STEP(text) __asm__ volatile(text : "+x"(sum), "=&x"(scratch) : "x"(operand))

#if defined(__FMA__)
#define F32_STEP STEP("vfmadd231ps %2, %2, %0")
#else
#define F32_STEP STEP("movaps %2, %1\n\tmulps %2, %1\n\taddps %1, %0")
#endif

/* Without VNNI the exact way is through 16-bit operands: the 8-bit pair sum saturates. */
#if defined(__AVX512VNNI__)
#define I8_STEP STEP("vpdpbusd %2, %2, %0")
#define I8_MACS VECTOR_BYTES
#elif defined(__AVXVNNI__)
#define I8_STEP STEP("%{vex%} vpdpbusd %2, %2, %0")
#define I8_MACS VECTOR_BYTES
#elif defined(__AVX2__)
#define I8_STEP STEP("vpmaddwd %2, %2, %1\n\tvpaddd %1, %0, %0")
#define I8_MACS (VECTOR_BYTES / 2)
#else
#define I8_STEP STEP("movdqa %2, %1\n\tpmaddwd %2, %1\n\tpaddd %1, %0")
#define I8_MACS (VECTOR_BYTES / 2)
#endif

#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#define STEP(text) __asm__ volatile(text : "+w"(sum), "=&w"(scratch) : "w"(operand))
#define F32_STEP STEP("fmla %0.4s, %2.4s, %2.4s")
#if defined(__ARM_FEATURE_DOTPROD)
#define I8_STEP STEP("sdot %0.4s, %2.16b, %2.16b")
#define I8_MACS 16
#else
#define I8_STEP STEP("smlal %0.4s, %2.4h, %2.4h")
#define I8_MACS 4
#endif

#else
#error "there is no peak measurement for this architecture"
#endif

/* Enough independent sums to hide the latency of two units, and few enough for 16 registers. */
#define CHAINS 12
enum { ITERATIONS = 1 << 18, TRIALS = 100 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

#define DEFINE_RATE(name, step, macs_per_step)                                                     \
  static double name(void) {                                                                       \
    vector sums[CHAINS] = {{0}}, operand = {1, 2, 3, 4}, scratch;                                  \
    const double start = now();                                                                    \
    for (int i = 0; i < ITERATIONS; ++i) {                                                         \
      _Pragma("GCC unroll 12") for (int chain = 0; chain < CHAINS; ++chain) {                      \
        vector sum = sums[chain];                                                                  \
        step;                                                                                      \
        sums[chain] = sum;                                                                         \
      }                                                                                            \
    }                                                                                              \
    return (double)ITERATIONS * CHAINS * (macs_per_step) / (now() - start);                        \
  }

DEFINE_RATE(f32_rate, F32_STEP, VECTOR_BYTES / sizeof(float))
DEFINE_RATE(i8_rate, I8_STEP, I8_MACS)

/* A trial can only be slowed by other work, so the best one is the peak. */
static double best(double (*rate)(void)) {
  double peak = 0;
  for (int trial = 0; trial < TRIALS; ++trial) {
    const double measured = rate();
    peak = measured > peak ? measured : peak;
  }
  return peak;
}

int main(void) {
  printf("%.0f\n", best(f32_rate));
  printf("%.0f\n", best(i8_rate));
  return 0;
}
