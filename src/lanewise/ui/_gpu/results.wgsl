// Takes a finished frame to a buffer, indexed [x, y] from the lower left corner, or to a window.

@group(0) @binding(0) var color: texture_2d<f32>;
@group(0) @binding(1) var depth: texture_depth_2d;
@group(0) @binding(2) var<storage, read_write> result: array<u32>;
@group(0) @binding(3) var bilinear: sampler;

fn put(pixel: vec2u, size: vec2u, word: u32) {
  if all(pixel < size) { result[pixel.x * size.y + size.y - 1u - pixel.y] = word; }
}

@compute @workgroup_size(8, 8)
fn read_color(@builtin(global_invocation_id) thread: vec3u) {
  put(thread.xy, textureDimensions(color), pack4x8unorm(textureLoad(color, thread.xy, 0)));
}

@compute @workgroup_size(8, 8)
fn read_depth(@builtin(global_invocation_id) thread: vec3u) {
  put(thread.xy, textureDimensions(depth), bitcast<u32>(textureLoad(depth, thread.xy, 0)));
}

struct Corner { @builtin(position) clip: vec4f, @location(0) place: vec2f }

@vertex
fn whole_window(@builtin(vertex_index) n: u32) -> Corner {
  let place = 2.0 * vec2(f32(n & 1u), f32(n >> 1u));
  return Corner(vec4((place - 0.5) * vec2(2.0, -2.0), 0.0, 1.0), place);
}

@fragment
fn stretched(corner: Corner) -> @location(0) vec4f {
  return vec4(textureSample(color, bilinear, corner.place).rgb, 1.0);
}
