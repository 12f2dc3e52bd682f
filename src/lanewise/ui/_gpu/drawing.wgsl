// The vertex and fragment shaders of each kind of shape. They follow common.wgsl.

// A picture, the sums of a mesh's normals, or the splats.
@group(0) @binding(7) var<storage> words: array<u32>;

// A shape whose vertices are all here is not drawn.
const NOWHERE = vec4(2.0, 2.0, 2.0, 1.0);

// The corners of a unit square's two triangles.
fn square_corner(n: u32) -> vec2f {
  return vec2(f32((0x2cu >> n) & 1u), f32((0x32u >> n) & 1u));
}

fn shade(color: vec4f, position: vec3f, normal: vec3f) -> vec4f {
  var light = draw.ambient;
  for (var n = 0u; n < draw.light_count; n++) {
    let facing = dot(normalize(lights[n].position.xyz - position), normal);
    light += lights[n].color.rgb * select(max(facing, 0.0), abs(facing), draw.is_two_sided != 0u);
  }
  return vec4(color.rgb * light, color.a);
}

// Spheres

struct SphereCorner {
  @builtin(position) clip: vec4f,
  @location(0) @interpolate(flat) sphere: vec4f,
  @location(1) @interpolate(flat) color: vec4f,
  @location(2) @interpolate(flat) vertex: u32,
}

struct Fragment { @location(0) color: vec4f, @builtin(frag_depth) depth: f32 }

@vertex
fn sphere_box(@builtin(vertex_index) n: u32) -> SphereCorner {
  let vertex = draw.first + n / 6u;
  let sphere = sphere_of(vertex);
  let box = box_of(sphere);
  let pixel = mix(vec2f(box.low), vec2f(box.high), square_corner(n % 6u));
  let is_left_out = is_empty(box) || (draw.is_splatted != 0u && is_splat(box, vertex));
  return SphereCorner(select(vec4(in_clip_space(pixel), 0.5, 1.0), NOWHERE, is_left_out), sphere, color_of(vertex), vertex);
}

@fragment
fn traced_sphere(corner: SphereCorner) -> Fragment {
  let hit = trace(corner.clip.xy, corner.sphere);
  if !hit.is_seen { discard; }
  // The canvas has no depth, so a later circle that has been splatted must be spared.
  if draw.is_flat != 0u && draw.is_splatted != 0u {
    if words[splat_at(vec2i(corner.clip.xy)) + 1u] > corner.vertex { discard; }
  }
  return Fragment(shade(corner.color, hit.position, hit.normal), hit.depth);
}

@vertex
fn whole_screen(@builtin(vertex_index) n: u32) -> @builtin(position) vec4f {
  return vec4(4.0 * square_corner(n) - 1.0, 0.5, 1.0);
}

@fragment
fn splatted_sphere(@builtin(position) pixel: vec4f) -> Fragment {
  let at = splat_at(vec2i(pixel.xy));
  if words[at + 1u] == 0u { discard; }
  let vertex = words[at + 1u] - 1u;
  let hit = trace(pixel.xy, sphere_of(vertex));
  return Fragment(shade(color_of(vertex), hit.position, hit.normal), bitcast<f32>(words[at]));
}

// Lines

struct LineCorner { @builtin(position) clip: vec4f, @location(0) color: vec4f }

@vertex
fn line_corner(@builtin(vertex_index) n: u32) -> LineCorner {
  let place = draw.first + n / 6u * 2u;
  let ends = vec2(vertex_at(place, draw.base), vertex_at(place + 1u, draw.base));
  if any(ends >= vec2(draw.vertices)) { return LineCorner(NOWHERE, vec4(0.0)); }
  let a = draw.projection * (draw.view * position_of(ends.x));
  let b = draw.projection * (draw.view * position_of(ends.y));
  // An end behind the camera has no place on the screen, so the line is cut at the near plane before it is widened.
  let beyond = vec2(a.w - a.z, b.w - b.z);
  if !is_finite(a) || !is_finite(b) || all(beyond < vec2(0.0)) { return LineCorner(NOWHERE, vec4(0.0)); }
  let cuts = select(vec2(0.0, 1.0), vec2(beyond.x / (beyond.x - beyond.y)), beyond < vec2(0.0));
  let along = in_pixels(mix(a, b, cuts.y)) - in_pixels(mix(a, b, cuts.x));
  if all(along == vec2(0.0)) { return LineCorner(NOWHERE, vec4(0.0)); }
  let corner = square_corner(n % 6u);
  let fraction = mix(cuts.x, cuts.y, corner.x);
  let end = mix(a, b, fraction);
  let aside = normalize(along).yx * (2.0 * corner.y - 1.0) * draw.size / draw.screen;
  return LineCorner(end + vec4(aside * end.w, 0.0, 0.0), mix(color_of(ends.x), color_of(ends.y), fraction));
}

@fragment
fn unlit(corner: LineCorner) -> @location(0) vec4f {
  return corner.color;
}

// Triangles

struct MeshVertex {
  @builtin(position) clip: vec4f,
  @location(0) color: vec4f,
  @location(1) position: vec3f,
  @location(2) normal: vec3f,
}

fn unit_or_zero(v: vec3f) -> vec3f {
  let largest = max(abs(v.x), max(abs(v.y), abs(v.z)));
  return select(vec3(0.0), normalize(v / largest), largest > 0.0);
}

fn normal_of(vertex: u32) -> vec3f {
  let at = 3u * vertex;
  if draw.is_flat != 0u { return vec3(0.0); }
  if draw.extra_width != 0u { return vec3(extras[at], extras[at + 1u], extras[at + 2u]); }
  return vec3f(bitcast<vec3i>(vec3(words[at], words[at + 1u], words[at + 2u])));
}

fn mesh_vertex(triangle: u32, corner: u32, instance: u32) -> MeshVertex {
  let corners = triangle_at(draw.first + 3u * triangle, draw.base);
  if any(corners >= vec3(draw.vertices)) { return MeshVertex(NOWHERE, vec4(0.0), vec3(0.0), vec3(0.0)); }
  let vertex = corners[corner];
  var position = position_of(vertex);
  var normal = normal_of(vertex);
  if draw.has_transforms != 0u {
    let m = transforms[draw.first_instance + instance];
    position *= m;
    // The inverse's transpose, but for a positive factor.
    let cofactors = mat3x3(cross(m[1].xyz, m[2].xyz), cross(m[2].xyz, m[0].xyz), cross(m[0].xyz, m[1].xyz));
    normal = normal * cofactors * select(1.0, -1.0, dot(m[0].xyz, cofactors[0]) < 0.0);
  }
  let seen = draw.view * position;
  let turned = (draw.view * vec4(unit_or_zero(normal), 0.0)).xyz;
  return MeshVertex(draw.projection * seen, color_of(vertex), seen.xyz / seen.w, turned);
}

@vertex
fn triangle_corner(@builtin(vertex_index) n: u32, @builtin(instance_index) instance: u32) -> MeshVertex {
  return mesh_vertex(n / 3u, n % 3u, instance);
}

@vertex
fn edge_end(@builtin(vertex_index) n: u32, @builtin(instance_index) instance: u32) -> MeshVertex {
  return mesh_vertex(n / 6u, (n % 6u + 1u) / 2u % 3u, instance);
}

@fragment
fn lit(vertex: MeshVertex) -> @location(0) vec4f {
  return shade(vertex.color, vertex.position, unit_or_zero(vertex.normal));
}

// Images and widgets

struct PictureCorner { @builtin(position) clip: vec4f, @location(0) color: vec4f, @location(1) place: vec2f }

@vertex
fn picture_corner(@builtin(vertex_index) n: u32) -> PictureCorner {
  let vertex = vertex_at(draw.first + n, draw.base);
  let place = vec2(positions[4u * vertex + 2u], positions[4u * vertex + 3u]);
  return PictureCorner(vec4(2.0 * position_of(vertex).xy - 1.0, 0.5, 1.0), color_of(vertex), place);
}

fn texel(x: u32, y: u32) -> vec4f {
  return unpack4x8unorm(words[x * draw.picture_height + y]);
}

@fragment
fn textured(corner: PictureCorner) -> @location(0) vec4f {
  let last = vec2(draw.picture_width, draw.picture_height) - 1u;
  let position = clamp(corner.place * vec2f(last + 1u) - 0.5, vec2(0.0), vec2f(last));
  let low = vec2u(position);
  let high = min(low + 1u, last);
  let weight = position - vec2f(low);
  let below = mix(texel(low.x, low.y), texel(high.x, low.y), weight.x);
  let above = mix(texel(low.x, high.y), texel(high.x, high.y), weight.x);
  return corner.color * mix(below, above, weight.y);
}
