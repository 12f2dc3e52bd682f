// What every printed kernel starts with. It includes no header, which keeps NVRTC quick.
typedef bool u1;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };

#define INLINE static __device__ __forceinline__
#define ALL_LANES 0xffffffffu

extern __shared__ __align__(16) char shared_memory[];

// N neighbouring elements that move in one instruction.
template <class T, int N> struct __align__(sizeof(T) * N) Wide { T at[N]; };

template <class To, class From> INLINE To bitcast(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

// Every grid is flat, which the compiler cannot know.
INLINE i32 hidden_zero() { return gridDim.z - 1; }

// f16 arithmetic is done in f32 and rounded.
INLINE f32 widen(f16 x) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x.bits)); return r; }
INLINE f16 narrow(f32 x) { f16 r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r.bits) : "f"(x)); return r; }
INLINE f16 narrow(f64 x) { f16 r; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(r.bits) : "d"(x)); return r; }

// A C++ cast is undefined out of range, while `cvt` saturates. It takes a NaN to 0 only from f32 to 32 bits.
INLINE i32 to_i32(f32 x) { i32 r; asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(r) : "f"(x)); return r; }
INLINE u32 to_u32(f32 x) { u32 r; asm("cvt.rzi.u32.f32 %0, %1;" : "=r"(r) : "f"(x)); return r; }
INLINE i32 to_i32(f64 x) { i32 r; asm("cvt.rzi.s32.f64 %0, %1;" : "=r"(r) : "d"(x)); return x == x ? r : 0; }
INLINE u32 to_u32(f64 x) { u32 r; asm("cvt.rzi.u32.f64 %0, %1;" : "=r"(r) : "d"(x)); return x == x ? r : 0; }
INLINE i64 to_i64(f32 x) { i64 r; asm("cvt.rzi.s64.f32 %0, %1;" : "=l"(r) : "f"(x)); return x == x ? r : 0; }
INLINE u64 to_u64(f32 x) { u64 r; asm("cvt.rzi.u64.f32 %0, %1;" : "=l"(r) : "f"(x)); return x == x ? r : 0; }
INLINE i64 to_i64(f64 x) { i64 r; asm("cvt.rzi.s64.f64 %0, %1;" : "=l"(r) : "d"(x)); return x == x ? r : 0; }
INLINE u64 to_u64(f64 x) { u64 r; asm("cvt.rzi.u64.f64 %0, %1;" : "=l"(r) : "d"(x)); return x == x ? r : 0; }

// For fast_math. The hardware's sine and cosine lose accuracy as the angle grows, so a large one loses its whole turns.
static __device__ __noinline__ f32 within_a_turn(f32 x) {
  const f32 turns = __fmaf_rn(x, 0.15915494f, 12582912.0f) - 12582912.0f;  // the sum has no bits for a fraction
  f32 angle = __fmaf_rn(turns, 1.7484555e-07f, __fmaf_rn(turns, -6.2831855f, x));
  if (fabsf(x) >= 8388608.0f) {
    // x is an integer times 2^shift. The fraction of a turn depends on 64 bits of 1 / (2 pi), from that place on.
    const u32 bits = bitcast<u32>(x), shift = (bits >> 23 & 255) - 150;
    const u64 high = shift < 64 ? 0x28be60db9391054aull : 0x7f09d5f47d4d3770ull;
    const u64 low = shift < 64 ? 0x7f09d5f47d4d3770ull : 0x36d8a5664f10e410ull;
    const u64 digits = high << (shift & 63) | low >> 1 >> (~shift & 63);
    const f32 fraction = (i32)(digits * (bits & 0x7fffff | 0x800000) >> 32);
    angle = __fmaf_rn(fraction, copysignf(1.4629181e-09f, x), x - x);  // NaN for an infinity
  }
  return angle;
}
INLINE f32 small_angle(f32 x) { return __builtin_expect(fabsf(x) < 32.0f, 1) ? x : within_a_turn(x); }
// The hardware's sine has an absolute error, so an angle near 0 is closer to its own sine than that.
INLINE f32 quick_sin(f32 x) { return fabsf(x) < 0.0125f ? x : __sinf(small_angle(x)); }
INLINE f32 quick_cos(f32 x) { return __cosf(small_angle(x)); }
// The same where x is never subnormal, which saves scaling it.
INLINE f32 normal_sqrt(f32 x) { f32 r; asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
INLINE f32 normal_rsqrt(f32 x) { f32 r; asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }

// The operators of atomics, reductions and scans.

template <int Size> struct WordOf { typedef u32 Type; };
template <> struct WordOf<8> { typedef u64 Type; };
template <int Size> struct BitsOf : WordOf<Size> {};
template <> struct BitsOf<1> { typedef u8 Type; };
template <> struct BitsOf<2> { typedef u16 Type; };
#define WORD(T) typename WordOf<sizeof(T)>::Type
#define BITS(T) typename BitsOf<sizeof(T)>::Type

#define OPERATOR(Name, of_integers, of_floats)                                     \
  struct Name {                                                                    \
    template <class T> INLINE T of(T a, T b) { return (T)(of_integers); }          \
    INLINE f32 of(f32 a, f32 b) { return of_floats; }                              \
    INLINE f64 of(f64 a, f64 b) { return of_floats; }                              \
    INLINE f16 of(f16 a, f16 b) { return narrow(of(widen(a), widen(b))); }         \
  };
OPERATOR(Add, (WORD(T))a + (WORD(T))b, a + b)
OPERATOR(Mul, (WORD(T))a * (WORD(T))b, a * b)
OPERATOR(Min, a < b ? a : b, fmin(a, b))
OPERATOR(Max, a < b ? b : a, fmax(a, b))
struct And { template <class T> INLINE T of(T a, T b) { return a & b; } };
struct Or { template <class T> INLINE T of(T a, T b) { return a | b; } };
struct Xor { template <class T> INLINE T of(T a, T b) { return a ^ b; } };
struct Exchange { template <class T> INLINE T of(T, T b) { return b; } };

// Atomics that the hardware lacks. A type of under 32 bits is changed within the word that holds it.

template <class T, class Change> INLINE T atomic_change(T* at, Change change) {
  const u32 misalignment = sizeof(T) < 4 ? (u64)at & 3 : 0, shift = 8 * misalignment;
  WORD(T)* word = (WORD(T)*)((char*)at - misalignment);
  WORD(T) seen = *(volatile WORD(T)*)word;
  while (true) {
    const BITS(T) old = seen >> shift;
    const BITS(T) flips = old ^ bitcast<BITS(T)>(change(bitcast<T>(old)));
    if (flips == 0) return bitcast<T>(old);
    const WORD(T) found = atomicCAS(word, seen, seen ^ (WORD(T))flips << shift);
    if (found == seen) return bitcast<T>(old);
    seen = found;
  }
}

template <class Operator, class T> INLINE T atomic_apply(T* at, T x) {
  return atomic_change(at, [x](T old) { return Operator::of(old, x); });
}

template <class T> INLINE T narrow_cas(T* at, T expected, T x) {
  return atomic_change(at, [=](T old) { return bitcast<BITS(T)>(old) == bitcast<BITS(T)>(expected) ? x : old; });
}

template <class T> INLINE T atomic_load(T* at) { return bitcast<T>((BITS(T))*(volatile BITS(T)*)at); }

// The same for memory that only this thread can see.

template <class Operator, class T> INLINE T local_apply(T* at, T x) {
  const T old = *at;
  *at = Operator::of(old, x);
  return old;
}

template <class T> INLINE T local_cas(T* at, T expected, T x) {
  const T old = *at;
  if (bitcast<BITS(T)>(old) == bitcast<BITS(T)>(expected)) *at = x;
  return old;
}

#if __CUDA_ARCH__ >= 900
INLINE void wide_add(f32* at, f32 a, f32 b) {
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};"
               :: "l"(__cvta_generic_to_global(at)), "f"(a), "f"(b) : "memory");
}
INLINE void wide_add(f32* at, f32 a, f32 b, f32 c, f32 d) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
               :: "l"(__cvta_generic_to_global(at)), "f"(a), "f"(b), "f"(c), "f"(d) : "memory");
}
#endif

// Warps. `lanes` has a bit for each lane that makes the call.

INLINE i32 lane_id() { return threadIdx.x & 31; }

// The lanes that this warp has, which are fewer than 32 at the end of an odd-sized block.
INLINE u32 existing_lanes(u32 block_size) {
  const u32 rest = block_size - (threadIdx.x & ~31u);
  return block_size % 32 == 0 || rest >= 32 ? ALL_LANES : (1u << rest) - 1;
}

template <class T> INLINE T shuffle(u32 lanes, T x, i32 from) {
  return bitcast<T>((BITS(T))__shfl_sync(lanes, (WORD(T))bitcast<BITS(T)>(x), from));
}

template <class Operator, class T> INLINE T warp_scan(u32 lanes, T x) {
  if (lanes == ALL_LANES) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const T other = bitcast<T>((BITS(T))__shfl_up_sync(ALL_LANES, (WORD(T))bitcast<BITS(T)>(x), distance));
      if (lane_id() >= distance) x = Operator::of(other, x);
    }
    return x;
  }
  // The lanes form a linked list. Each round doubles the distance that the links span; -1 ends the list.
  i32 link = 31 - __clz(lanes & (1u << lane_id()) - 1);
#pragma unroll 1
  for (int spanned = 1; spanned < __popc(lanes); spanned *= 2) {
    const i32 from = link < 0 ? lane_id() : link;
    const T other = shuffle(lanes, x, from);
    if (link >= 0) x = Operator::of(other, x);
    link = shuffle(lanes, link, from);
  }
  return x;
}

template <class Operator, class T> INLINE T warp_reduce(Operator, u32 lanes, T x) {
  if (lanes != ALL_LANES) return shuffle(lanes, warp_scan<Operator>(lanes, x), 31 - __clz(lanes));
#pragma unroll
  for (int distance = 16; distance; distance /= 2)
    x = Operator::of(x, bitcast<T>((BITS(T))__shfl_xor_sync(ALL_LANES, (WORD(T))bitcast<BITS(T)>(x), distance)));
  return x;
}

#if __CUDA_ARCH__ >= 800
#define REDUX(Operator, name, Operand, T) \
  INLINE T warp_reduce(Operator, u32 lanes, T x) { return __reduce_##name##_sync(lanes, (Operand)x); }
REDUX(Add, add, i32, i32) REDUX(Min, min, i32, i32) REDUX(Max, max, i32, i32)
REDUX(Add, add, u32, u32) REDUX(Min, min, u32, u32) REDUX(Max, max, u32, u32)
REDUX(And, and, u32, i32) REDUX(Or, or, u32, i32) REDUX(Xor, xor, u32, i32)
REDUX(And, and, u32, u32) REDUX(Or, or, u32, u32) REDUX(Xor, xor, u32, u32)
#endif

// Blocks.

// Thread 0 gets the result. The first 256 bytes of shared memory are set aside for this.
template <class Operator, class T> INLINE T block_reduce(u32 block_size, T x, T identity) {
  x = warp_reduce(Operator(), existing_lanes(block_size), x);
  if (block_size <= 32) return x;
  T* partials = (T*)shared_memory;
  if (lane_id() == 0) partials[threadIdx.x / 32] = x;
  __syncthreads();
  if (threadIdx.x < 32)
    x = warp_reduce(Operator(), ALL_LANES, threadIdx.x * 32 < block_size ? partials[threadIdx.x] : identity);
  __syncthreads();
  return x;
}

