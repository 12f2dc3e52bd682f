// A decoded PTX instruction, and the arithmetic of those that touch only registers. `ptx.py` fills these in.
#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>

using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;
using std::bit_cast;

#define OPCODES(X)                                                                                                   \
  X(mov) X(pack) X(unpack) X(selp) X(setp) X(set) X(cvt) X(add) X(sub) X(mul) X(mad) X(fma) X(div) X(rem) X(neg)     \
  X(abs) X(min) X(max) X(and) X(or) X(xor) X(not) X(shl) X(shr) X(shf) X(popc) X(clz) X(brev) X(bfind) X(bfe) X(bfi) \
  X(prmt) X(copysign) X(rcp) X(sqrt) X(rsqrt) X(ex2) X(lg2) X(sin) X(cos) X(testp) X(cvta) X(ld) X(st) X(atom)       \
  X(red) X(membar) X(bra) X(brx) X(call) X(ret) X(trap) X(bar) X(syncwarp) X(vote) X(shfl) X(redux) X(dp2a) X(dp4a)
#define MODES(X)                                                                                                     \
  X(none) X(lo) X(hi) X(wide) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(num) X(add) X(min) X(max) X(and) X(or) X(xor)    \
  X(cas) X(exch) X(inc) X(dec) X(idx) X(up) X(down) X(bfly) X(ballot) X(any) X(all) X(popc) X(l) X(r) X(to) X(full)  \
  X(shiftamt) X(finite) X(infinite)
#define FLAGS(X) X(ftz) X(sat) X(cc) X(carry) X(unordered) X(integral) X(volatile) X(aligned) X(negated) X(clamp) X(nc)
#define SPACES(X) X(generic) X(global) X(shared) X(local)
#define ROUNDINGS(X) X(rn) X(rz) X(rm) X(rp)

#define AS_OPCODE(name) op_##name,
#define AS_MODE(name) mode_##name,
#define AS_FLAG(name) flag_##name,
#define AS_SPACE(name) space_##name,
#define AS_TEXT(name) #name " "
enum Opcode : u8 { OPCODES(AS_OPCODE) };
enum Mode : u8 { MODES(AS_MODE) };
enum Flag { FLAGS(AS_FLAG) };
enum Space : u8 { SPACES(AS_SPACE) };
extern "C" const char* vocabulary() {
  return OPCODES(AS_TEXT) "|" MODES(AS_TEXT) "|" FLAGS(AS_TEXT) "|" SPACES(AS_TEXT) "|" ROUNDINGS(AS_TEXT);
}

struct Type {
  char kind;  // s, u or f
  u8 bits;

  u64 fit(u64 x) const { return kind == 's' ? (i64)(x << (64 - bits)) >> (64 - bits) : x << (64 - bits) >> (64 - bits); }
  bool less(u64 a, u64 b) const { return kind == 's' ? (i64)a < (i64)b : a < b; }
  __int128 exact(u64 x) const { return kind == 's' ? (__int128)(i64)fit(x) : fit(x); }
};

struct Instruction {
  Opcode opcode;
  Mode mode;
  Space space;
  u8 rounding, count;  // `count` is the number of elements in a vector
  Type type, source;
  u8 padding[3];
  u32 flags, line, guard;
  u32 operands[6];  // positions in the frame, which holds constants too
  i64 offset;

  bool has(Flag flag) const { return flags >> flag & 1; }
};

struct Fault { std::string message; };

template <class... Values> [[noreturn]] void fail(const char* format, Values... values) {
  char text[200];
  snprintf(text, sizeof text, format, values...);
  throw Fault{text};
}

// Floats

struct Rounding {
  const u8 rounding;
  explicit Rounding(u8 rounding) : rounding(rounding) {
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    if (rounding) fesetround(modes[rounding]);
  }
  ~Rounding() { if (rounding) fesetround(FE_TONEAREST); }
};

template <class F> F to_float(u64 x) { F f; memcpy(&f, &x, sizeof f); return f; }
template <class F> u64 to_bits(F f) { u64 x = 0; memcpy(&x, &f, sizeof f); return x; }
template <class F> F flushed(F x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(F(0), x) : x; }

inline double as_double(Type type, u64 x) {
  return type.bits == 64 ? to_float<double>(x) : type.bits == 32 ? to_float<float>(x) : (float)to_float<_Float16>(x);
}

template <class F> __attribute__((noinline)) F float_operation(const Instruction& in, F a, F b, F c) {
  switch (in.opcode) {
    case op_add: return a + b;
    case op_sub: return a - b;
    case op_mul: return a * b;
    case op_fma: case op_mad: return std::fma(a, b, c);
    case op_div:  // The hardware's quick division multiplies by a rounded reciprocal.
      return in.mode == mode_full && std::isnormal(1 / b) ? a * (1 / b) : a / b;
    case op_neg: return -a;
    case op_abs: return std::fabs(a);
    case op_min: return a != a ? b : b != b ? a : a == b ? (std::signbit(a) ? a : b) : std::min(a, b);
    case op_max: return a != a ? b : b != b ? a : a == b ? (std::signbit(a) ? b : a) : std::max(a, b);
    case op_copysign: return std::copysign(b, a);
    case op_rcp: return 1 / a;
    case op_sqrt: return std::sqrt(a);
    case op_rsqrt: return 1 / std::sqrt((double)a);
    case op_ex2: return std::exp2(a);
    case op_lg2: return std::log2(a);
    case op_sin: return std::sin(a);
    case op_cos: return std::cos(a);
    default: fail("opcode %d is not emulated for floats", in.opcode);
  }
}

template <class F> u64 float_arithmetic(const Instruction& in, u64 x, u64 y, u64 z) {
  F a = to_float<F>(x), b = to_float<F>(y), c = to_float<F>(z);
  if (in.has(flag_ftz)) a = flushed(a), b = flushed(b), c = flushed(c);
  Rounding rounding(in.rounding);
  F result = float_operation(in, a, b, c);
  if (in.has(flag_sat)) result = result > 0 ? std::min(result, F(1)) : 0;
  return to_bits(in.has(flag_ftz) ? flushed(result) : result);
}

__attribute__((noinline)) inline u64 round_to(Type type, long double x) {
  return type.bits == 64 ? to_bits((double)x) : type.bits == 32 ? to_bits((float)x) : to_bits((_Float16)x);
}

inline u64 convert(const Instruction& in, u64 bits) {
  const Type to = in.type, from = in.source;
  const __int128 low = to.kind == 's' ? -((__int128)1 << (to.bits - 1)) : 0, high = low + ((__int128)1 << to.bits) - 1;
  if (from.kind != 'f') {
    if (to.kind != 'f') return to.fit(in.has(flag_sat) ? std::clamp(from.exact(bits), low, high) : from.fit(bits));
    Rounding rounding(in.rounding);
    return round_to(to, from.kind == 's' ? (long double)(i64)from.fit(bits) : (long double)from.fit(bits));
  }
  double x = as_double(from, bits);
  if (in.has(flag_ftz) && from.bits == 32) x = flushed((float)x);
  if (in.has(flag_integral))
    x = in.rounding == 0 ? std::nearbyint(x) : in.rounding == 1 ? std::trunc(x) : in.rounding == 2 ? std::floor(x) : std::ceil(x);
  if (to.kind == 'f') {
    Rounding rounding(in.has(flag_integral) ? 0 : in.rounding);
    return round_to(to, !in.has(flag_sat) ? x : x > 0 ? std::min(x, 1.0) : 0);
  }
  if (x != x) return from.bits == 64 || to.bits == 64 ? to.fit(1ull << (to.bits - 1)) : 0;
  return std::clamp((__int128)std::clamp(x, -1e30, 1e30), low, high);
}

inline bool compare(const Instruction& in, Type type, u64 a, u64 b) {
  bool less, equal;
  if (type.kind == 'f') {
    const double x = as_double(type, a), y = as_double(type, b);
    if (x != x || y != y) return in.has(flag_unordered);
    less = x < y, equal = x == y;
  } else {
    less = type.less(type.fit(a), type.fit(b)), equal = type.fit(a) == type.fit(b);
  }
  switch (in.mode) {
    case mode_eq: return equal;
    case mode_ne: return !equal;
    case mode_lt: return less;
    case mode_le: return less || equal;
    case mode_gt: return !less && !equal;
    case mode_ge: return !less;
    default: return !in.has(flag_unordered);  // `num` and `nan`
  }
}

// Integers

inline u64 low_bits(u32 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

inline u64 sum(const Instruction& in, u64 a, u64 b, bool& carry) {
  const Type plain{'u', in.type.bits};
  const __int128 extra = in.has(flag_carry) && carry;
  const __int128 total = in.opcode == op_sub ? plain.exact(a) - plain.exact(b) - extra : plain.exact(a) + plain.exact(b) + extra;
  if (in.has(flag_cc)) carry = total >> plain.bits != 0;
  return total;
}

inline u64 bit_operation(const Instruction& in, u64 a, u64 b, u64 c, u64 d) {
  const Type type = in.type;
  u64 result = 0;
  switch (in.opcode) {
    case op_popc: return std::popcount(a);
    case op_clz: return std::countl_zero(a) - (64 - type.bits);
    case op_brev:
      for (int bit = 0; bit < type.bits; ++bit) result = result << 1 | (a >> bit & 1);
      return result;
    case op_bfind:
      if (type.kind == 's' && (i64)a < 0) a = ~a;
      return !a ? ~0u : in.mode == mode_shiftamt ? std::countl_zero(a) - (64 - type.bits) : 63 - std::countl_zero(a);
    case op_bfe: {
      const u32 start = b & 255, length = std::min<u32>(c & 255, 64);
      return length ? Type{type.kind, (u8)length}.fit(type.exact(a) >> std::min(start, 64u)) : 0;
    }
    case op_bfi: {
      const u32 start = c & 255;
      const u64 field = start < type.bits ? low_bits(d & 255) << start : 0;
      return (b & ~field) | (a << (start & 63) & field);
    }
    case op_shf: {
      const u32 distance = in.has(flag_clamp) ? std::min<u32>(c, 32) : c & 31;
      return in.mode == mode_l ? (b << 32 | a) << distance >> 32 : (b << 32 | a) >> distance;
    }
    case op_prmt:
      for (int byte = 0; byte < 4; ++byte) {
        const u8 selector = c >> 4 * byte, chosen = (b << 32 | a) >> 8 * (selector & 7);
        result |= (u64)(selector & 8 ? (chosen & 128 ? 255 : 0) : chosen) << 8 * byte;
      }
      return result;
    case op_dp2a: case op_dp4a: {  // halves or bytes of `a`, times bytes of `b`
      const u8 bits = in.opcode == op_dp2a ? 16 : 8;
      if (in.mode == mode_hi) b >>= 16;
      for (int part = 0; part < 32 / bits; ++part)
        c += Type{type.kind, bits}.fit(a >> bits * part) * Type{in.source.kind, 8}.fit(b >> 8 * part);
      return c;
    }
    default: fail("opcode %d is not emulated for integers", in.opcode);
  }
}

__attribute__((always_inline)) inline u64 integer_arithmetic(const Instruction& in, const u64* frame, bool& carry) {
  const Type type = in.type;
  const u64 a = type.fit(frame[in.operands[1]]), b = type.fit(frame[in.operands[2]]), c = frame[in.operands[3]];
  const bool chained = in.has(flag_cc) || in.has(flag_carry);
  switch (in.opcode) {
    case op_add: return chained ? sum(in, a, b, carry) : a + b;
    case op_sub: return chained ? sum(in, a, b, carry) : a - b;
    case op_mul: case op_mad: {
      const u64 product = in.mode == mode_hi ? (unsigned __int128)type.exact(a) * type.exact(b) >> type.bits : a * b;
      return in.opcode == op_mul ? product : chained ? sum(in, product, c, carry) : product + c;
    }
    case op_div: case op_rem:
      if (b == 0) fail("an integer division by %d", 0);
      return in.opcode == op_div ? type.exact(a) / type.exact(b) : type.exact(a) % type.exact(b);
    case op_neg: return -a;
    case op_abs: return (i64)a < 0 ? -a : a;
    case op_min: return type.less(a, b) ? a : b;
    case op_max: return type.less(a, b) ? b : a;
    case op_and: return a & b;
    case op_or: return a | b;
    case op_xor: return a ^ b;
    case op_not: return ~a;
    case op_shl: case op_shr: {
      const u32 distance = std::min<u32>(frame[in.operands[2]], 64);
      return in.opcode == op_shl ? (unsigned __int128)a << distance : type.exact(a) >> distance;
    }
    default: return bit_operation(in, a, b, c, frame[in.operands[4]]);
  }
}

// What an atomic or a `redux` makes of two values.
inline u64 combine(const Instruction& in, u64 a, u64 b) {
  const Type type = in.type;
  if (type.kind == 'f' && in.mode == mode_add) {
    if (type.bits == 64) return to_bits(to_float<double>(a) + to_float<double>(b));
    if (in.space == space_shared) return to_bits(to_float<float>(a) + to_float<float>(b));
    return to_bits(flushed(flushed(to_float<float>(a)) + flushed(to_float<float>(b))));
  }
  a = type.fit(a), b = type.fit(b);
  switch (in.mode) {
    case mode_add: return a + b;
    case mode_min: return type.less(a, b) ? a : b;
    case mode_max: return type.less(a, b) ? b : a;
    case mode_and: return a & b;
    case mode_or: return a | b;
    case mode_xor: return a ^ b;
    case mode_exch: return b;
    default: fail("atomic operator %d is not emulated", in.mode);
  }
}
