"""Small functions that the examples' kernels share."""

import lanewise as ti

vec2 = ti.types.vector(2, ti.f32)
vec3 = ti.types.vector(3, ti.f32)
vec4 = ti.types.vector(4, ti.f32)


@ti.func
def saturate(x):
    return ti.min(ti.max(x, 0.0), 1.0)


@ti.func
def mix(a, b, t):
    return a + (b - a) * t


@ti.func
def smoothstep(low, high, x):
    t = saturate((x - low) / (high - low))
    return t * t * (3 - 2 * t)


@ti.func
def gradient(colors: ti.Template, t):
    """The colour at `t` in [0, 1], along a tuple of evenly spaced colours."""
    color = vec3(colors[0])
    for stop in ti.static(range(1, len(colors))):
        color = mix(color, vec3(colors[stop]), saturate(t * (len(colors) - 1) - stop + 1))
    return color


@ti.func
def interpolate(field: ti.Template, position):
    """Linear interpolation between the cells of a field, in any number of dimensions."""
    base = ti.floor(position, ti.i32)
    fraction = position - base
    result = field[base] * 0.0
    for corner in ti.static(ti.grouped(ti.ndrange(*[2] * position.n))):
        weight = 1.0
        for axis in ti.static(range(position.n)):
            weight *= mix(1 - fraction[axis], fraction[axis], corner[axis])
        result += weight * field[base + corner]
    return result
