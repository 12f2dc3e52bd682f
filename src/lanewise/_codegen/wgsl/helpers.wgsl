// Functions that shaders call. A shader gets those that it names. One with $$T in its name stands for a function for
// each type in the brackets before it, where $$U is the unsigned type of that width.

// The same number, of which the driver's optimiser knows nothing. WGSL has no other way to forbid a rewrite.
// [f32 f64]
fn opaque_$T(x: $T) -> $T {
  return bitcast<$T>(bitcast<$U>(x) ^ $U(args.zero));
}

// By the bits, since drivers may assume that no float is a NaN.
fn is_nan_f32(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_nan_f64(x: f64) -> bool {
  return (bitcast<u64>(x) & 0x7ffffffffffffffflu) > 0x7ff0000000000000lu;
}

fn is_finite_f32(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u;
}

// [f32 f64]
fn min_$T(a: $T, b: $T) -> $T {
  return select(a, b, (b < a) | is_nan_$T(a));
}

// [f32 f64]
fn max_$T(a: $T, b: $T) -> $T {
  return select(a, b, (a < b) | is_nan_$T(a));
}

// Halves go away from zero. WGSL's own go to the even neighbour.
// [f32 f64]
fn round_$T(x: $T) -> $T {
  let whole = opaque_$T(trunc(x));
  return select(whole, whole + select($T(1), $T(-1), x < $T(0)), abs(x - whole) >= $T(0.5));
}

// The device's quotient may be 2.5 ulp off. One step with the exact remainder mends that.
fn divide_f32(a: f32, b: f32) -> f32 {
  // The reciprocal of a huge divisor would be flushed to zero.
  let scale = select(1.0f, 0x1p-32f, abs(b) > 0x1p100f);
  let top = opaque_f32(a * scale);
  let bottom = opaque_f32(b * scale);
  let rough = opaque_f32(top / bottom);
  let rest = opaque_f32(fma(-rough, bottom, top));
  let fine = rough + rest / bottom;
  return select(rough, fine, is_finite_f32(fine) & (abs(rest) > 0.0f));
}

fn sqrt_f32(x: f32) -> f32 {
  let rough = opaque_f32(sqrt(x));
  let rest = opaque_f32(fma(-rough, rough, x));
  let fine = rough + rest / (rough + rough);
  return select(rough, fine, is_finite_f32(fine) & (abs(rest) > 0.0f));
}

// The reciprocal of a divisor over 2^126 would be flushed to zero.
fn quick_divide(a: f32, b: f32) -> f32 {
  let scale = select(1.0f, 0.25f, abs(b) > 0x1p126f);
  return opaque_f32(a * scale) / opaque_f32(b * scale);
}

// The hardware's sine and cosine lose accuracy as the angle grows, so a large one loses its whole turns.
fn small_angle(x: f32) -> f32 {
  if abs(x) < 32.0f { return x; }
  // The sum has no bits for a fraction.
  let turns = opaque_f32(fma(x, 0.15915494f, 12582912.0f)) - 12582912.0f;
  var angle = fma(turns, 1.7484555e-07f, opaque_f32(fma(turns, -6.2831855f, x)));
  if abs(x) >= 0x1p23f {
    // x is an integer times 2^shift. The fraction of a turn depends on 64 bits of 1 / (2 pi), from that place on.
    let bits = bitcast<u32>(x);
    let shift = extractBits(bits, 23u, 8u) - 150u;
    let high = select(0x7f09d5f47d4d3770lu, 0x28be60db9391054alu, shift < 64u);
    let low = select(0x36d8a5664f10e410lu, 0x7f09d5f47d4d3770lu, shift < 64u);
    let digits = (high << (shift & 63u)) | ((low >> 1u) >> (~shift & 63u));
    let fraction = f32(bitcast<i32>(word_of(digits * u64((bits & 0x7fffffu) | 0x800000u), 1u)));
    angle = select(angle, fraction * select(1.4629181e-09f, -1.4629181e-09f, x < 0.0f), is_finite_f32(x));
  }
  return angle;
}

// The hardware's sine has an absolute error, so an angle near 0 is closer to its own sine than that.
fn quick_sin(x: f32) -> f32 {
  return select(sin(small_angle(x)), x, abs(x) < 0.0125f);
}

fn quick_cos(x: f32) -> f32 {
  return cos(small_angle(x));
}

// The hardware raises 2 to a power. The second factor makes up for the rounding of that power.
fn quick_exp(x: f32) -> f32 {
  let power = opaque_f32(x * 1.442695f);
  let rest = fma(power, 1.9046542e-09f, opaque_f32(fma(power, -0.6931472f, x)));
  return exp2(power) * select(1.0f, 1.0f + rest, abs(x) < 128.0f);
}

// An f16 is held as the f32 of the same value. WGSL's own packing has no fixed rounding and no infinity.
fn half_bits(x: f32) -> u32 {
  let magnitude = bitcast<u32>(x) & 0x7fffffffu;
  let normal = min((magnitude - 0x37fff001u + ((magnitude >> 13u) & 1u)) >> 13u, 0x7c00u);
  let finite = select(normal, u32(round(abs(x) * 0x1p24f)), magnitude < 0x38800000u);
  let payload = (magnitude >> 13u) & 0x3ffu;
  let nan = 0x7c00u | select(payload, 0x200u, payload == 0u);
  return select(finite, nan, magnitude > 0x7f800000u) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn half_value(bits: u32) -> f32 {
  let magnitude = bits & 0x7fffu;
  let normal = (magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
  let positive = select(normal, bitcast<u32>(f32(magnitude) * 0x1p-24f), magnitude < 0x400u);
  return bitcast<f32>(positive | ((bits & 0x8000u) << 16u));
}

fn round_to_half(x: f32) -> f32 {
  return half_value(half_bits(x));
}

// Of the two neighbouring f32s, the odd one. Rounding that to an f16 is the same as rounding only once.
fn round_to_odd(x: f64) -> f32 {
  let near = opaque_f32(f32(x));
  let towards_zero = bitcast<u32>(near) - u32(abs(f64(near)) > abs(x));
  return select(bitcast<f32>(towards_zero | 1u), near, f64(near) == x);
}

fn join_words(low: u32, high: u32) -> u64 {
  return u64(low) | (u64(high) << 32u);
}

// A function, since wgpu refuses to narrow a u64 literal.
fn word_of(x: u64, position: u32) -> u32 {
  return u32(x >> (32u * position));
}

fn count_ones_u64(x: u64) -> u32 {
  return countOneBits(u32(x)) + countOneBits(u32(x >> 32u));
}

fn leading_zeros_u64(x: u64) -> u32 {
  let high = u32(x >> 32u);
  return select(countLeadingZeros(high), 32u + countLeadingZeros(u32(x)), high == 0u);
}

fn ballot(condition: bool) -> u64 {
  let words = subgroupBallot(condition);
  return join_words(words.x, words.y);
}

// Metal moves no more than 32 bits between lanes.
// [i64 u64 f64]
fn shuffle_$T(x: $T, lane: u32) -> $T {
  let bits = bitcast<u64>(x);
  return bitcast<$T>(join_words(subgroupShuffle(u32(bits), lane), subgroupShuffle(u32(bits >> 32u), lane)));
}

// [i32 u32 f32]
fn shuffle_$T(x: $T, lane: u32) -> $T {
  return subgroupShuffle(x, lane);
}

fn shuffle_bool(x: bool, lane: u32) -> bool {
  return subgroupShuffle(u32(x), lane) != 0u;
}

// The highest of these lanes, or -1.
fn last_lane(lanes: u64) -> i32 {
  return 63i - i32(leading_zeros_u64(lanes));
}

var<workgroup> vote: atomic<u32>;
fn block_any(condition: bool) -> bool {
  if thread_id == 0u { atomicStore(&vote, 0u); }
  workgroupBarrier();
  if condition { atomicStore(&vote, 1u); }
  workgroupBarrier();
  let result = atomicLoad(&vote) != 0u;
  workgroupBarrier();
  return result;
}
