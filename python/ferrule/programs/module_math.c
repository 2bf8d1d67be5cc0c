/* The functions of the C library that lib0.out carries, because the service exports no mathematics
 * and the C library's own cannot be linked into a shared object. FR_FUNCTIONS lists those to
 * define.
 *
 * All compute in double with plain IEEE operations, so they give the same bits on every processor.
 * A float is within one unit in the last place, and a double within 1e-12 of its value. */
#include <stdint.h>

#define INF __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")
#define PI 0x1.921fb54442d18p+1
#define LN2 0x1.62e42fefa39efp-1
/* The first has so few bits that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define SQRT_PI 1.772453850905516027
#define MANTISSA (((uint64_t)1 << 52) - 1)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef union {
  double value;
  uint64_t bits;
} fr_double;

static inline uint64_t bits_of(double x) { return (fr_double){.value = x}.bits; }
static inline double from_bits(uint64_t bits) { return (fr_double){.bits = bits}.value; }
static inline double fr_fabs(double x) { return __builtin_fabs(x); }
static inline double fr_sqrt(double x) { return __builtin_sqrt(x); }
static inline double fr_copysign(double x, double sign) { return __builtin_copysign(x, sign); }
static inline double fr_fmax(double x, double y) { return x > y || y != y ? x : y; }
static inline double fr_fmin(double x, double y) { return x < y || y != y ? x : y; }

/* The even and the odd terms are summed apart, which halves the chain of dependent operations. */
static inline double polynomial(double x, const double *terms, int count) {
  double sums[2] = {0, 0};
#pragma GCC unroll 16
  for (int i = count - 1; i >= 0; --i)
    sums[i % 2] = i + 2 < count ? sums[i % 2] * (x * x) + terms[i] : terms[i];
  return sums[0] + x * sums[1];
}

static inline double fr_ldexp(double x, int n) {
  for (int i = 0; i < 2 && n > 1023; ++i, n -= 1023)
    x *= 0x1p1023;
  /* These steps stop short of the subnormals, so that only the last one rounds. */
  for (int i = 0; i < 2 && n < -1022; ++i, n += 969)
    x *= 0x1p-969;
  return x * from_bits((uint64_t)(1023 + (n > 1023 ? 1023 : n < -1022 ? -1022 : n)) << 52);
}

/* A positive finite x as an integer of 53 bits, times 2 to the power of *exponent. */
static inline uint64_t split(double x, int *exponent) {
  const int is_subnormal = x < 0x1p-1022;
  const uint64_t bits = bits_of(is_subnormal ? x * 0x1p54 : x);
  *exponent = (int)(bits >> 52) - 1075 - 54 * is_subnormal;
  return (bits & MANTISSA) | (MANTISSA + 1);
}

/* Rounding */

static inline double fr_rint(double x) {
  return fr_fabs(x) < 0x1p52 ? fr_copysign(fr_fabs(x) + 0x1p52 - 0x1p52, x) : x;
}

static inline double fr_floor(double x) { return fr_rint(x) > x ? fr_rint(x) - 1 : fr_rint(x); }
static inline double fr_ceil(double x) { return -fr_floor(-x); }
static inline double fr_trunc(double x) { return fr_copysign(fr_floor(fr_fabs(x)), x); }
static inline double fr_nearbyint(double x) { return fr_rint(x); }
static inline double fr_roundeven(double x) { return fr_rint(x); }

static inline double fr_round(double x) {
  const double whole = fr_trunc(x);
  return fr_fabs(x - whole) >= 0.5 ? whole + fr_copysign(1, x) : whole;
}

/* Exact, by long division. */
static inline double fr_fmod(double x, double y) {
  int x_exponent, y_exponent;
  if (!(fr_fabs(x) < INF && fr_fabs(y) > 0))
    return NOT_A_NUMBER;
  if (fr_fabs(x) < fr_fabs(y))
    return x;
  const uint64_t divisor = split(fr_fabs(y), &y_exponent);
  uint64_t rest = split(fr_fabs(x), &x_exponent) % divisor;
  for (int left = x_exponent - y_exponent; left > 0; left -= 11)
    rest = (rest << (left < 11 ? left : 11)) % divisor;
  return fr_copysign(fr_ldexp((double)rest, y_exponent), x);
}

/* Exponentials and logarithms */

/* For |x| up to ln(2) / 2. */
static inline double small_expm1(double x) {
  static const double terms[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                 1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
  return x + x * x * polynomial(x, terms, COUNT(terms));
}

static inline double fr_exp(double x) {
  if (!(fr_fabs(x) < 800))
    return x < 0 ? 0 : x * INF;
  const double k = fr_rint(x * (1 / LN2));
  return fr_ldexp(1 + small_expm1(x - k * LN2_HIGH - k * LN2_LOW), (int)k);
}

static inline double fr_exp2(double x) {
  if (!(fr_fabs(x) < 1100))
    return x < 0 ? 0 : x * INF;
  return fr_ldexp(1 + small_expm1((x - fr_rint(x)) * LN2), (int)fr_rint(x));
}

static inline double fr_expm1(double x) {
  return x == 0 ? x : fr_fabs(x) < LN2 / 2 ? small_expm1(x) : fr_exp(x) - 1;
}

/* The logarithm of x / 2^*k, which lies between the square roots of 1/2 and 2. */
static inline double reduced_log(double x, int *k) {
  static const double terms[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                 2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
  *k = 0;
  if (!(x > 0 && x < INF))
    return x == 0 ? -INF : x > 0 ? x : NOT_A_NUMBER;
  const uint64_t whole = split(x, k);
  const int is_high = whole > 0x16a09e667f3bcd;
  const double m = from_bits((whole & MANTISSA) | (uint64_t)(1023 - is_high) << 52);
  const double s = (m - 1) / (m + 1);
  *k += 52 + is_high;
  return 2 * s + s * s * s * polynomial(s * s, terms, COUNT(terms));
}

static inline double fr_log(double x) {
  int k;
  const double rest = reduced_log(x, &k);
  return k * LN2_HIGH + (k * LN2_LOW + rest);
}

static inline double fr_log2(double x) {
  int k;
  const double rest = reduced_log(x, &k);
  return k + rest / LN2;
}

static inline double fr_log10(double x) { return fr_log(x) / 2.302585092994045684; }

/* The second factor undoes the rounding of 1 + x. */
static inline double fr_log1p(double x) {
  const double sum = 1 + x;
  return sum == 1 || x == INF ? x : fr_log(sum) * (x / (sum - 1));
}

static inline double positive_pow(double x, double y) {
  if (y == 0.5)
    return fr_sqrt(x);
  /* Multiplying keeps powers of integers exact. */
  if (fr_fabs(y) <= 64 && y == (int)y) {
    double power = 1, square = x;
    for (int n = (int)fr_fabs(y); n > 0; n /= 2, square *= square)
      power *= n % 2 ? square : 1;
    if (power > 0x1p-1022 && power < INF)
      return y < 0 ? 1 / power : power;
  }
  return x == 1 ? 1 : fr_exp2(y * fr_log2(x));
}

static inline double fr_pow(double x, double y) {
  const int is_whole = fr_rint(y) == y, is_odd = is_whole && fr_rint(y / 2) != y / 2;
  if (x < 0 && x > -INF && !is_whole)
    return NOT_A_NUMBER;
  const double power = positive_pow(fr_fabs(x), y);
  return is_odd ? fr_copysign(power, x) : power;
}

static inline double fr_cbrt(double x) {
  if (x == 0 || !(fr_fabs(x) < INF))
    return x;
  const double root = fr_copysign(fr_exp2(fr_log2(fr_fabs(x)) / 3), x);
  return root - (root - x / (root * root)) / 3;
}

/* Hyperbolic functions */

/* Half of e^x, also where all of it would overflow. */
static inline double half_exp(double x) { return fr_exp(x / 2) / 2 * fr_exp(x / 2); }

static inline double fr_sinh(double x) {
  const double a = fr_fabs(x), t = fr_expm1(a);
  return fr_copysign(a > 40 ? half_exp(a) : (t + t / (t + 1)) / 2, x);
}

static inline double fr_cosh(double x) {
  const double a = fr_fabs(x), e = fr_exp(a);
  return a > 40 ? half_exp(a) : (e + 1 / e) / 2;
}

static inline double fr_tanh(double x) {
  const double t = fr_expm1(-2 * fr_fabs(x));
  return fr_copysign(t / (t + 2), x);
}

static inline double fr_asinh(double x) {
  const double a = fr_fabs(x);
  return fr_copysign(a > 0x1p28 ? fr_log(a) + LN2 : fr_log1p(a + a * a / (1 + fr_sqrt(1 + a * a))),
                     x);
}

static inline double fr_acosh(double x) {
  if (x < 1)
    return NOT_A_NUMBER;
  return x > 0x1p28 ? fr_log(x) + LN2 : fr_log1p(x - 1 + fr_sqrt((x - 1) * (x + 1)));
}

static inline double fr_atanh(double x) {
  return fr_copysign(fr_log1p(2 * fr_fabs(x) / (1 - fr_fabs(x))) / 2, x);
}

/* Circular functions */

/* Payne and Hanek's reduction: of the bits of 2 / pi, only 192 matter to any one x. */
static inline double reduce_large_angle(double x, unsigned *quadrant) {
  static const uint64_t bits[] = {0,
                                  0xa2f9836e4e441529,
                                  0xfc2757d1f534ddc0,
                                  0xdb6295993c439041,
                                  0xfe5163abdebbc561,
                                  0xb7246e3a424dd2e0,
                                  0x06492eea09d1921c,
                                  0xfe1deb1cb129a73e,
                                  0xe88235f52ebb4484,
                                  0xe99c7026b45f7e41,
                                  0x3991d639835339f4,
                                  0x9c845f8bbdf9283b,
                                  0x1ff897ffde05980f,
                                  0xef2f118b5a0a6d1f,
                                  0x6d367ecf27cb09b7,
                                  0x4f463f669e5fea2d,
                                  0x7527bac7ebe5f17b,
                                  0x3d0739f78a5292ea,
                                  0x6bfb5fb11f8d5d08,
                                  0x56033046fc7b6bab};
  int exponent;
  const uint64_t whole = split(x, &exponent);
  const int first = (exponent + 62) / 64, shift = (exponent + 62) % 64;
  uint64_t window[3];
  for (int i = 0; i < 3; ++i)
    window[i] = bits[first + i] << shift | bits[first + i + 1] >> 1 >> (63 - shift);
  /* Quarter turns modulo 4, with 126 bits after the point. */
  const __uint128_t turns = ((__uint128_t)(whole * window[0]) << 64) +
                            (__uint128_t)whole * window[1] + ((__uint128_t)whole * window[2] >> 64);
  const __int128_t rest = (__int128_t)(turns << 2);
  const __uint128_t size = rest < 0 ? -(__uint128_t)rest : (__uint128_t)rest;
  const double angle = ((uint64_t)(size >> 64) * 0x1p-64 + (uint64_t)size * 0x1p-128) * (PI / 2);
  *quadrant = (unsigned)(turns >> 126) + (rest < 0);
  return rest < 0 ? -angle : angle;
}

/* The sine of x plus `quarters` quarter turns, for x that is not negative. */
static inline double turned_sin(double x, unsigned quarters) {
  static const double terms[2][8] = {{-1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800,
                                      1. / 6227020800, -1. / 1307674368000, 1. / 355687428096000},
                                     {-1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800,
                                      1. / 479001600, -1. / 87178291200, 1. / 20922789888000}};
  unsigned quadrant;
  double rest;
  if (x < 0x1p20) {
    const double k = fr_rint(x * (2 / PI));
    rest = x - k * 0x1.921fb544p+0 - k * 0x1.0b4611a6p-34 - k * 0x1.3198a2e037073p-69;
    quadrant = (unsigned)k;
  } else if (x < INF) {
    rest = reduce_large_angle(x, &quadrant);
  } else {
    return NOT_A_NUMBER;
  }
  quadrant += quarters;
  const double first = quadrant % 2 ? 1 : rest;
  const double value =
      first + first * rest * rest * polynomial(rest * rest, terms[quadrant % 2], 8);
  return quadrant & 2 ? -value : value;
}

static inline double fr_sin(double x) { return fr_copysign(1, x) * turned_sin(fr_fabs(x), 0); }
static inline double fr_cos(double x) { return turned_sin(fr_fabs(x), 1); }
static inline double fr_tan(double x) { return fr_sin(x) / fr_cos(x); }

static inline double fr_atan(double x) {
  static const double terms[] = {1,        -1. / 3,  1. / 5,   -1. / 7, 1. / 9,
                                 -1. / 11, 1. / 13,  -1. / 15, 1. / 17, -1. / 19,
                                 1. / 21,  -1. / 23, 1. / 25,  -1. / 27};
  const double sqrt3 = 1.732050807568877294;
  const int is_steep = fr_fabs(x) > 1;
  const double slope = is_steep ? 1 / fr_fabs(x) : fr_fabs(x);
  /* Turning by a twelfth of a circle leaves a slope below tan(pi / 12). */
  const int is_turned = slope > 2 - sqrt3;
  const double t = is_turned ? (sqrt3 * slope - 1) / (sqrt3 + slope) : slope;
  const double angle = is_turned * (PI / 6) + t * polynomial(t * t, terms, COUNT(terms));
  return fr_copysign(is_steep ? PI / 2 - angle : angle, x);
}

static inline double fr_atan2(double y, double x) {
  const double rise = fr_fabs(y), run = fr_fabs(x);
  const double angle = rise == run ? (rise == 0 ? 0 : PI / 4) : fr_atan(rise / run);
  return fr_copysign(fr_copysign(1, x) < 0 ? PI - angle : angle, y);
}

static inline double fr_asin(double x) { return fr_atan2(x, fr_sqrt((1 - x) * (1 + x))); }
static inline double fr_acos(double x) { return fr_atan2(fr_sqrt((1 - x) * (1 + x)), x); }

/* The error function */

/* A series of positive terms, for |x| below 2. */
static inline double small_erf(double x) {
  double sum = 1, term = 1;
  for (int odd = 3; term > sum * 0x1p-54; odd += 2) {
    term *= 2 * x * x / odd;
    sum += term;
  }
  return 2 / SQRT_PI * x * sum * fr_exp(-x * x);
}

/* Laplace's continued fraction, for x from 2 on. */
static inline double large_erfc(double x) {
  if (!(x < 28))
    return x != x ? x : 0;
  double fraction = x;
  for (int n = 8 + (int)(200 / (x * x)); n > 0; --n)
    fraction = x + n / 2. / fraction;
  return fr_exp(-x * x) / (SQRT_PI * fraction);
}

static inline double fr_erf(double x) {
  return fr_fabs(x) < 2 ? small_erf(x) : fr_copysign(1 - large_erfc(fr_fabs(x)), x);
}

static inline double fr_erfc(double x) { return x >= 2 ? large_erfc(x) : 1 - fr_erf(x); }

#if defined(__aarch64__)
/* AT_HWCAP as far as ferrule_cpu.h asks. Linux lets a program read these registers, as bare metal
 * does. */
static inline unsigned long fr_hardware_capabilities(void) {
  uint64_t features, instructions;
  __asm__("mrs %0, id_aa64pfr0_el1\n mrs %1, id_aa64isar0_el1"
          : "=r"(features), "=r"(instructions));
  return ((features >> 20 & 15) != 15) << 1 | ((instructions >> 44 & 15) != 0) << 20;
}
#endif

/* The forms of a definition. `base` is the name of the function in double. */
#define FR_UNARY(type, name, base)                                                                 \
  type name(type x) { return (type)fr_##base(x); }
#define FR_BINARY(type, name, base)                                                                \
  type name(type x, type y) { return (type)fr_##base(x, y); }
#define FR_LDEXP(type, name, base)                                                                 \
  type name(type x, int n) { return (type)fr_ldexp(x, n); }
#define FR_SINCOS(type, name, base)                                                                \
  void name(type x, type *sine, type *cosine) {                                                    \
    *sine = (type)fr_sin(x);                                                                       \
    *cosine = (type)fr_cos(x);                                                                     \
  }
#define FR_GETAUXVAL(type, name, base)                                                             \
  unsigned long name(unsigned long key) { return key == 16 ? fr_hardware_capabilities() : 0; }

FR_FUNCTIONS
