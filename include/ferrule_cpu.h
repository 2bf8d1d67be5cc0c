/* Asks the processor which instructions it has, using none that it might lack. */
#ifndef FERRULE_CPU_H
#define FERRULE_CPU_H

#include <stdint.h>

enum {
  FR_CPU_AVX2 = 1 << 0,
  FR_CPU_FMA = 1 << 1,
  FR_CPU_F16C = 1 << 2,
  FR_CPU_BMI = 1 << 3,
  FR_CPU_BMI2 = 1 << 4,
  FR_CPU_AVX512F = 1 << 5,
  FR_CPU_AVX512BW = 1 << 6,
  FR_CPU_AVX512DQ = 1 << 7,
  FR_CPU_AVX512VL = 1 << 8,
  FR_CPU_AVX512CD = 1 << 9,
  FR_CPU_AVX512VBMI = 1 << 10,
  FR_CPU_AVX512VNNI = 1 << 11,
  FR_CPU_ASIMD = 1 << 12,
  FR_CPU_ASIMDDP = 1 << 13,
  FR_CPU_AVXVNNI = 1 << 14
};

#define FR_IF_BIT(word, bit, feature) (((word) >> (bit) & 1) ? (uint32_t)(feature) : 0)

#if defined(__x86_64__) && defined(__GNUC__) && !defined(__TINYC__)
#include <cpuid.h>

/* Marks a function that must run before the check, whatever -march says. */
#define FR_BASELINE __attribute__((target("no-sse3,no-popcnt,no-bmi,no-bmi2,no-lzcnt,no-movbe")))

FR_BASELINE static inline uint32_t fr_cpu_features(void) {
  /* The operating system must also save the registers: these are their bits in XCR0. */
  const uint32_t avx_state = 0x06, avx512_state = 0xe6;
  const int osxsave_bit = 27;
  uint32_t a, b, c, d, basic, state, features;
  __cpuid(0, a, b, c, d);
  if (a < 7)
    return 0;
  __cpuid(1, a, b, basic, d);
  if (!(basic >> osxsave_bit & 1))
    return 0;
  __asm__ volatile("xgetbv" : "=a"(state), "=d"(d) : "c"(0));
  __cpuid_count(7, 0, a, b, c, d);

  features = FR_IF_BIT(b, 3, FR_CPU_BMI) | FR_IF_BIT(b, 8, FR_CPU_BMI2);
  if ((state & avx_state) == avx_state)
    features |= FR_IF_BIT(b, 5, FR_CPU_AVX2) | FR_IF_BIT(basic, 12, FR_CPU_FMA) |
                FR_IF_BIT(basic, 29, FR_CPU_F16C);
  if ((state & avx512_state) == avx512_state)
    features |= FR_IF_BIT(b, 16, FR_CPU_AVX512F) | FR_IF_BIT(b, 17, FR_CPU_AVX512DQ) |
                FR_IF_BIT(b, 28, FR_CPU_AVX512CD) | FR_IF_BIT(b, 30, FR_CPU_AVX512BW) |
                FR_IF_BIT(b, 31, FR_CPU_AVX512VL) | FR_IF_BIT(c, 1, FR_CPU_AVX512VBMI) |
                FR_IF_BIT(c, 11, FR_CPU_AVX512VNNI);
  /* `a` is the number of the last subleaf. */
  if ((state & avx_state) == avx_state && a >= 1) {
    __cpuid_count(7, 1, a, b, c, d);
    features |= FR_IF_BIT(a, 4, FR_CPU_AVXVNNI);
  }
  return features;
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

/* A compiler uses the dot product only where a source computes one. */
#define FR_BASELINE

static inline uint32_t fr_cpu_features(void) {
  const unsigned long capabilities = getauxval(AT_HWCAP);
  return FR_IF_BIT(capabilities, 1, FR_CPU_ASIMD) | FR_IF_BIT(capabilities, 20, FR_CPU_ASIMDDP);
}

#else
#define FR_BASELINE

/* There is no way to ask, so whoever chose the compiler's flags is trusted. */
static inline uint32_t fr_cpu_features(void) { return UINT32_MAX; }
#endif

#endif
