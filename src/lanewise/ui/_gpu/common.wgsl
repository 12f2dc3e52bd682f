// What drawing.wgsl and computing.wgsl share: a draw's data, and the geometry of spheres.
// Shading is in view space, where the camera is at the origin and looks along -z.

// parameters.py fills it, and _draws.py says what the members mean.
struct Parameters {
  view: mat4x4f,
  projection: mat4x4f,
  color: vec4f,
  ambient: vec3f,
  size: f32,
  screen: vec2f,
  first: u32,
  shapes: u32,
  base: u32,
  vertices: u32,
  index_count: u32,
  position_width: u32,
  color_width: u32,
  extra_width: u32,
  first_instance: u32,
  has_transforms: u32,
  light_count: u32,
  picture_width: u32,
  picture_height: u32,
  is_flat: u32,
  is_two_sided: u32,
  is_splatted: u32,
  phase: u32,
}

struct Light { position: vec4f, color: vec4f }

@group(0) @binding(0) var<uniform> draw: Parameters;
@group(0) @binding(1) var<storage> positions: array<f32>;
@group(0) @binding(2) var<storage> indices: array<u32>;
@group(0) @binding(3) var<storage> colors: array<f32>;
// Radii or normals.
@group(0) @binding(4) var<storage> extras: array<f32>;
// Row by row, so a vector goes on their left.
@group(0) @binding(5) var<storage> transforms: array<mat4x4f>;
@group(0) @binding(6) var<storage> lights: array<Light>;

// The splats begin with the arguments of an indirect draw. Each pixel then has a depth, and a sphere's number plus 1.
const SPLAT_HEADER = 4u;
// A sphere whose box is wider or taller than this many pixels is not splatted.
const LARGEST_SPLAT = 16;

// By the bits, since a driver may assume that every float is finite.
fn is_finite(v: vec4f) -> bool {
  return all((bitcast<vec4u>(v) & vec4u(0x7f800000u)) != vec4u(0x7f800000u));
}

// The vertex at a place in the indices, or one past the last if that index is out of range.
fn vertex_at(place: u32, base: u32) -> u32 {
  if draw.index_count == 0u { return place; }
  let index = indices[place];
  return select(draw.vertices, index + base, index < draw.vertices - base);
}

fn triangle_at(place: u32, base: u32) -> vec3u {
  return vec3(vertex_at(place, base), vertex_at(place + 1u, base), vertex_at(place + 2u, base));
}

fn position_of(vertex: u32) -> vec4f {
  let at = vertex * draw.position_width;
  var position = vec4(positions[at], positions[at + 1u], 0.0, 1.0);
  if draw.position_width > 2u && draw.is_flat == 0u { position.z = positions[at + 2u]; }
  return position;
}

// Only a scene and the widgets are translucent.
fn color_of(vertex: u32) -> vec4f {
  if draw.color_width == 0u { return draw.color; }
  let at = vertex * draw.color_width;
  var color = vec4(colors[at], colors[at + 1u], colors[at + 2u], 1.0);
  if draw.color_width > 3u && (draw.is_flat == 0u || draw.picture_width != 0u) { color.a = colors[at + 3u]; }
  return color;
}

// Its centre and radius.
fn sphere_of(vertex: u32) -> vec4f {
  var radius = draw.size;
  if draw.extra_width != 0u { radius = extras[vertex]; }
  return vec4((draw.view * position_of(vertex)).xyz, radius);
}

// From the upper left corner.
fn in_pixels(clip: vec4f) -> vec2f {
  return (vec2(0.5, -0.5) * clip.xy / clip.w + 0.5) * draw.screen;
}

fn in_clip_space(pixel: vec2f) -> vec2f {
  return (pixel / draw.screen - 0.5) * vec2(2.0, -2.0);
}

// The pixels that a sphere may cover, from `low` up to but not including `high`.
struct Box { low: vec2i, high: vec2i }

fn box_of(sphere: vec4f) -> Box {
  let p = draw.projection;
  let near_plane = (p[3].w - p[3].z) / (p[2].z - p[2].w);
  let front = min(sphere.z + sphere.w, near_plane);
  let back = sphere.z - sphere.w;
  if !is_finite(sphere) || sphere.w <= 0.0 || back >= near_plane { return Box(); }
  // The corners of the sphere's cube, as far as that lies beyond the near plane.
  let a = in_pixels(p * vec4(sphere.xy - sphere.w, front, 1.0));
  let b = in_pixels(p * vec4(sphere.xy + sphere.w, front, 1.0));
  let c = in_pixels(p * vec4(sphere.xy - sphere.w, back, 1.0));
  let d = in_pixels(p * vec4(sphere.xy + sphere.w, back, 1.0));
  let low = clamp(ceil(min(min(a, b), min(c, d)) - 0.5), vec2(0.0), draw.screen);
  let high = clamp(ceil(max(max(a, b), max(c, d)) - 0.5), vec2(0.0), draw.screen);
  return Box(vec2i(low), vec2i(high));
}

fn is_empty(box: Box) -> bool {
  return any(box.high <= box.low);
}

fn is_splat(box: Box, vertex: u32) -> bool {
  return all(box.high - box.low <= vec2(LARGEST_SPLAT)) && color_of(vertex).a >= 1.0;
}

fn splat_at(pixel: vec2i) -> u32 {
  return SPLAT_HEADER + 2u * u32(pixel.y * i32(draw.screen.x) + pixel.x);
}

struct Hit { is_seen: bool, depth: f32, position: vec3f, normal: vec3f }

// Where the ray through a point of the screen meets a sphere, or passes nearest to it.
fn trace(pixel: vec2f, sphere: vec4f) -> Hit {
  let p = draw.projection;
  let aside = (in_clip_space(pixel) - p[3].xy) / vec2(p[0].x, p[1].y);
  let is_orthogonal = p[3].w != 0.0;
  let origin = select(vec3(0.0), vec3(aside, 0.0), is_orthogonal);
  let direction = select(normalize(vec3(aside, -1.0)), vec3(0.0, 0.0, -1.0), is_orthogonal);
  // The usual quadratic would lose all its digits for a small sphere that is far away.
  let to_centre = sphere.xyz - origin;
  let nearest = direction * dot(to_centre, direction) - to_centre;
  let square = sphere.w * sphere.w - dot(nearest, nearest);
  let outward = nearest - direction * sqrt(max(square, 0.0));
  let position = sphere.xyz + outward;
  if draw.is_flat != 0u { return Hit(square >= 0.0, 0.0, position, vec3(0.0)); }
  let clip = p * vec4(position, 1.0);
  return Hit(square >= 0.0 && clip.z > 0.0 && clip.z <= clip.w, clip.z / clip.w, position, outward / sphere.w);
}
