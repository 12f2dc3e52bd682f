// What is computed before a draw. It follows common.wgsl.

@group(0) @binding(7) var<storage, read_write> words: array<atomic<u32>>;

// Unit normals are summed as integers, so that their order changes nothing.
const NORMAL_SCALE = 16384.0;

fn thread_number(thread: vec3u, groups: vec3u) -> u32 {
  return thread.y * groups.x * 64u + thread.x;
}

// Over the whole mesh, so that a part of it is shaded as it is within the whole.
@compute @workgroup_size(64)
fn sum_normals(@builtin(global_invocation_id) thread: vec3u, @builtin(num_workgroups) groups: vec3u) {
  let triangle = thread_number(thread, groups);
  if triangle >= select(draw.index_count, draw.vertices, draw.index_count == 0u) / 3u { return; }
  let corners = triangle_at(3u * triangle, draw.base);
  if any(corners >= vec3(draw.vertices)) { return; }
  let a = position_of(corners.x).xyz;
  let across = cross(position_of(corners.y).xyz - a, position_of(corners.z).xyz - a);
  let largest = max(abs(across.x), max(abs(across.y), abs(across.z)));
  if largest == 0.0 || !is_finite(vec4(across, 0.0)) { return; }
  let normal = bitcast<vec3u>(vec3i(round(normalize(across / largest) * NORMAL_SCALE)));
  for (var corner = 0; corner < 3; corner++) {
    for (var axis = 0u; axis < 3u; axis++) { atomicAdd(&words[3u * corners[corner] + axis], normal[axis]); }
  }
}

// Phase 0 finds each pixel's depth, and phase 1 the last sphere that has it. They are one shader, so they round alike.
// On the canvas all depths are 0, and phase 1 is enough.
@compute @workgroup_size(64)
fn splat(@builtin(global_invocation_id) thread: vec3u, @builtin(num_workgroups) groups: vec3u) {
  let number = thread_number(thread, groups);
  if number >= draw.shapes { return; }
  let vertex = draw.first + number;
  let sphere = sphere_of(vertex);
  let box = box_of(sphere);
  if is_empty(box) { return; }
  if !is_splat(box, vertex) {
    // One instance, with the vertices up to this sphere's last.
    if draw.phase == 1u && atomicLoad(&words[0]) < 6u * (number + 1u) {
      atomicMax(&words[0], 6u * (number + 1u));
      atomicStore(&words[1], 1u);
    }
    return;
  }
  for (var y = box.low.y; y < box.high.y; y++) {
    for (var x = box.low.x; x < box.high.x; x++) {
      let hit = trace(vec2f(vec2(x, y)) + 0.5, sphere);
      if hit.is_seen {
        let at = splat_at(vec2(x, y));
        let depth = bitcast<u32>(hit.depth);  // positive floats are in the order of their bits
        if depth >= atomicLoad(&words[at]) {
          atomicMax(&words[at + draw.phase], select(vertex + 1u, depth, draw.phase == 0u));
        }
      }
    }
  }
}
