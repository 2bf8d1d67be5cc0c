/* The part of TI's <c7x.h> that generated code uses, with TI's rules. One vector type cannot be
 * cast to another, and vectors have no `/`, which TI's compiler turns into a call for each lane. */
#ifndef C7X_H
#define C7X_H

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

extern "C++" {
namespace stand_in {

enum { kBytes = 32 };

template <typename T, int N> struct __attribute__((may_alias)) Vector {
  using Lane = T;
  T lanes[N];

  Vector() = default;
  explicit Vector(T x) {
    for (T &lane : lanes)
      lane = x;
  }
};

template <typename V, typename Compute> V each(Compute compute) {
  V result;
  int n = 0;
  for (typename V::Lane &lane : result.lanes)
    lane = (typename V::Lane)compute(n++);
  return result;
}

template <typename To, typename From> To sameBits(From x) {
  static_assert(sizeof(To) == sizeof(From), "only vectors of one size can be reinterpreted");
  To result;
  memcpy((void *)&result, &x, sizeof result);
  return result;
}

#define STAND_IN_OPERATOR(op, Result, value)                                                       \
  template <typename T, int N> Vector<Result, N> operator op(Vector<T, N> a, Vector<T, N> b) {     \
    return each<Vector<Result, N>>([&](int n) { return value(a.lanes[n] op b.lanes[n]); });        \
  }                                                                                                \
  template <typename T, int N>                                                                     \
  Vector<Result, N> operator op(Vector<T, N> a, typename Vector<T, N>::Lane b) {                   \
    return a op Vector<T, N>(b);                                                                   \
  }                                                                                                \
  template <typename T, int N>                                                                     \
  Vector<Result, N> operator op(typename Vector<T, N>::Lane a, Vector<T, N> b) {                   \
    return Vector<T, N>(a) op b;                                                                   \
  }
#define STAND_IN_ARITHMETIC(op)                                                                    \
  STAND_IN_OPERATOR(op, T, )                                                                       \
  template <typename T, int N, typename B> Vector<T, N> &operator op## = (Vector<T, N> & a, B b) { \
    return a = a op b;                                                                             \
  }
#define STAND_IN_COMPARISON(op) STAND_IN_OPERATOR(op, int32_t, -(int32_t))
/* clang-format off */
STAND_IN_ARITHMETIC(+) STAND_IN_ARITHMETIC(-) STAND_IN_ARITHMETIC(*)
STAND_IN_ARITHMETIC(&) STAND_IN_ARITHMETIC(|) STAND_IN_ARITHMETIC(^)
STAND_IN_ARITHMETIC(<<) STAND_IN_ARITHMETIC(>>)
STAND_IN_COMPARISON(<) STAND_IN_COMPARISON(<=) STAND_IN_COMPARISON(==)
STAND_IN_COMPARISON(>) STAND_IN_COMPARISON(>=) STAND_IN_COMPARISON(!=)

template <typename T, int N> Vector<T, N> operator-(Vector<T, N> a) {
  return each<Vector<T, N>>([&](int n) { return -a.lanes[n]; });
}
template <typename T, int N> Vector<T, N> operator~(Vector<T, N> a) { return a ^ (T)-1; }
/* clang-format on */

/* One bit for each byte of a vector. */
struct Predicate {
  uint64_t bits;
};

template <typename T, int N, typename Holds> Predicate where(Holds holds) {
  Predicate result = {0};
  for (int n = 0; n < N; ++n)
    result.bits |= holds(n) ? ((uint64_t{1} << sizeof(T)) - 1) << n * sizeof(T) : 0;
  return result;
}

/* The hardware's estimates have eight good bits. */
inline float estimate(float x) { return sameBits<float>(sameBits<uint32_t>(x) & 0xffff8000); }

} // namespace stand_in

typedef stand_in::Vector<int8_t, 8> __char8;
typedef stand_in::Vector<uint8_t, 8> __uchar8;
typedef stand_in::Vector<int8_t, 32> __char32;
typedef stand_in::Vector<uint8_t, 32> __uchar32;
typedef stand_in::Vector<int16_t, 8> __short8;
typedef stand_in::Vector<uint16_t, 8> __ushort8;
typedef stand_in::Vector<int16_t, 16> __short16;
typedef stand_in::Vector<uint16_t, 16> __ushort16;
typedef stand_in::Vector<int32_t, 8> __int8;
typedef stand_in::Vector<uint32_t, 8> __uint8;
typedef stand_in::Vector<float, 8> __float8;
typedef stand_in::Predicate __vpred;

#define __as_char32 stand_in::sameBits<__char32>
#define __as_uchar32 stand_in::sameBits<__uchar32>
#define __as_short16 stand_in::sameBits<__short16>
#define __as_ushort16 stand_in::sameBits<__ushort16>
#define __as_int8 stand_in::sameBits<__int8>
#define __as_uint8 stand_in::sameBits<__uint8>
#define __as_float8 stand_in::sameBits<__float8>

#define STAND_IN_LANES(Result, value) stand_in::each<Result>([&](int n) { return value; })
inline __float8 __int_to_float(__int8 x) { return STAND_IN_LANES(__float8, x.lanes[n]); }
inline __int8 __float_to_int(__float8 x) { return STAND_IN_LANES(__int8, lrintf(x.lanes[n])); }

inline __float8 __recip(__float8 x) {
  return STAND_IN_LANES(__float8, stand_in::estimate(1 / x.lanes[n]));
}

inline __float8 __recip_sqrt(__float8 x) {
  return STAND_IN_LANES(__float8, stand_in::estimate(1 / sqrtf(x.lanes[n])));
}

template <typename V> V __max(V a, V b) {
  return STAND_IN_LANES(V, a.lanes[n] > b.lanes[n] ? a.lanes[n] : b.lanes[n]);
}

template <typename V> V __min(V a, V b) {
  return STAND_IN_LANES(V, a.lanes[n] < b.lanes[n] ? a.lanes[n] : b.lanes[n]);
}

#define STAND_IN_PREDICATE(name, op)                                                               \
  template <typename T, int N> __vpred name(stand_in::Vector<T, N> a, stand_in::Vector<T, N> b) {  \
    return stand_in::where<T, N>([&](int n) { return a.lanes[n] op b.lanes[n]; });                 \
  }
STAND_IN_PREDICATE(__cmp_gt_pred, >)
STAND_IN_PREDICATE(__cmp_ge_pred, >=)
STAND_IN_PREDICATE(__cmp_eq_pred, ==)

inline __vpred __mask_char(uint32_t count) {
  if (count > 63)
    __builtin_trap();
  return {(uint64_t{1} << count) - 1};
}

template <typename V> V __select(__vpred p, V yes, V no) {
  return STAND_IN_LANES(V, p.bits >> n * sizeof yes.lanes[0] & 1 ? yes.lanes[n] : no.lanes[n]);
}

/* The higher bits of an index mean something else to the hardware. */
inline __uchar32 __permute(__uchar32 indices, __uchar32 x) {
  for (uint8_t index : indices.lanes)
    if (index >= stand_in::kBytes)
      __builtin_trap();
  return STAND_IN_LANES(__uchar32, x.lanes[indices.lanes[n]]);
}

inline __uchar32 __vload_pred(__vpred p, const __uchar32 *from) {
  return STAND_IN_LANES(__uchar32, p.bits >> n & 1 ? from->lanes[n] : 0);
}

inline void __vstore_pred(__vpred p, __uchar32 *to, __uchar32 x) {
  for (int n = 0; n < stand_in::kBytes; ++n)
    if (p.bits >> n & 1)
      to->lanes[n] = x.lanes[n];
}

template <typename T> __int8 __vload_unpack_int(const stand_in::Vector<T, 8> *from) {
  return STAND_IN_LANES(__int8, from->lanes[n]);
}

inline void __vstore_pack_byte(__char8 *to, __int8 x) { *to = STAND_IN_LANES(__char8, x.lanes[n]); }
inline void __vstore_packl(__short8 *to, __int8 x) { *to = STAND_IN_LANES(__short8, x.lanes[n]); }

/* The values are bytes of an element, elements of a vector, and bytes of a widened element. */
enum __SE_ELETYPE { __SE_ELETYPE_8BIT = 1, __SE_ELETYPE_16BIT = 2, __SE_ELETYPE_32BIT = 4 };
enum __SE_VECLEN { __SE_VECLEN_8ELEMS = 8, __SE_VECLEN_16ELEMS = 16, __SE_VECLEN_32ELEMS = 32 };
enum __SE_PROMOTE {
  __SE_PROMOTE_OFF = 1,
  __SE_PROMOTE_2X_ZEROEXT = 2,
  __SE_PROMOTE_4X_ZEROEXT = 4,
  __SE_PROMOTE_2X_SIGNEXT = -2,
  __SE_PROMOTE_4X_SIGNEXT = -4
};

struct __SE_TEMPLATE_v1 {
  uint32_t ICNT0;
  __SE_ELETYPE ELETYPE;
  __SE_VECLEN VECLEN;
  __SE_PROMOTE PROMOTE;
};

inline __SE_TEMPLATE_v1 __gen_SE_TEMPLATE_v1() {
  return {0, __SE_ELETYPE_8BIT, __SE_VECLEN_8ELEMS, __SE_PROMOTE_OFF};
}

namespace stand_in {

/* It stops a program that opens it twice, reads past its end, or closes it early. */
struct Engine {
  const uint8_t *next;
  __SE_TEMPLATE_v1 stream;

  void open(const void *from, __SE_TEMPLATE_v1 &wanted) {
    if (next)
      __builtin_trap();
    *this = {(const uint8_t *)from, wanted};
  }

  __int8 advance() {
    const int size = stream.ELETYPE, factor = stream.PROMOTE < 0 ? -stream.PROMOTE : stream.PROMOTE;
    if (!next || stream.ICNT0 < stream.VECLEN || size * factor * stream.VECLEN != kBytes)
      __builtin_trap();
    uint8_t bytes[kBytes];
    for (uint8_t *to = bytes; to < bytes + kBytes; to += size * factor, next += size) {
      memset(to, stream.PROMOTE < 0 && next[size - 1] > INT8_MAX ? 0xff : 0, size * factor);
      memcpy(to, next, size);
    }
    stream.ICNT0 -= stream.VECLEN;
    __int8 vector;
    memcpy((void *)&vector, bytes, sizeof vector);
    return vector;
  }

  void close() {
    if (!next || stream.ICNT0 != 0)
      __builtin_trap();
    next = nullptr;
  }
};
static Engine engines[2] __attribute__((unused));

} // namespace stand_in
}

#define __SE0_OPEN stand_in::engines[0].open
#define __SE1_OPEN stand_in::engines[1].open
#define __SE0ADV(type) stand_in::engines[0].advance()
#define __SE1ADV(type) stand_in::engines[1].advance()
#define __SE0_CLOSE stand_in::engines[0].close
#define __SE1_CLOSE stand_in::engines[1].close
#define __TSC clock()

#endif
