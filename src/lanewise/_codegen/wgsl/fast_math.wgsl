// What takes the place of functions in helpers.wgsl where the driver's compiler assumes that no float is a NaN or
// infinite. Such a compiler may turn a test of the bits back into one of the float, so the mask is hidden from it.

fn magnitude_bits(x: f32) -> u32 {
  return bitcast<u32>(x) & (0x7fffffffu ^ args.zero);
}

fn is_nan_f32(x: f32) -> bool {
  return magnitude_bits(x) > 0x7f800000u;
}

fn is_finite_f32(x: f32) -> bool {
  return magnitude_bits(x) < 0x7f800000u;
}

fn min_f32(a: f32, b: f32) -> f32 {
  return select(select(select(a, b, (b < a)), a, is_nan_f32(b)), b, is_nan_f32(a));
}

fn max_f32(a: f32, b: f32) -> f32 {
  return select(select(select(a, b, (a < b)), a, is_nan_f32(b)), b, is_nan_f32(a));
}
