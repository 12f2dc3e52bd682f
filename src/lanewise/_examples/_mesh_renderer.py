"""Draws the scene of splash by casting rays at two triangle meshes: a solid, and the surface of a liquid."""

import math

import lanewise as ti
from lanewise._examples._shading import mix, saturate, smoothstep, vec3
from lanewise.spatial import TriangleMesh, sample_gradient

# These lengths are in units of the scene's scale.
EYE, TARGET = (0.0, 4.6, 8.2), (0.0, 1.2, 0.0)
ABSORPTION = (3.2, 0.9, 0.35)
SUN = (-0.48, 0.8, 0.36)
#: In cells. A ray starts so far from a surface, or it might hit that again.
GAP = 0.02


@ti.func
def sky(direction):
    sun = 25 * smoothstep(0.975, 0.995, direction.dot(vec3(SUN)))
    return mix(vec3(0.9, 0.92, 0.95), vec3(0.4, 0.6, 0.95), saturate(direction.y)) + sun


@ti.data_oriented
class MeshRenderer:
    def __init__(self, width, scale, solid, density):
        self.scale, self.solid, self.density = scale, solid, density
        self.liquid = TriangleMesh([], [])
        self.image = ti.Vector.field(3, ti.f32, (width, max(width * 3 // 4, 1)))

    @ti.func
    def solids(self, origin, direction):
        """The distance to the solid or the floor, and its colour."""
        to_floor = ti.select(direction.y < 0, ti.max(origin.y, 0) / -direction.y, math.inf)
        hit = self.solid.ray_hit(origin, direction, to_floor)
        color = sky(direction)
        if hit.distance < math.inf:
            point, normal = origin + hit.distance * direction, vec3(0, 1, 0)
            color = vec3(0.62 + 0.1 * (ti.floor(point.xz / self.scale * 1.5).sum() % 2))
            if hit.triangle >= 0:
                normal, color = ti.select(hit.normal.dot(direction) < 0, hit.normal, -hit.normal), vec3(0.9, 0.36, 0.1)
            is_lit = self.solid.ray_hit(point + GAP * normal, SUN).triangle < 0
            color *= 0.3 + 0.12 * normal.y + 0.7 * is_lit * saturate(normal.dot(vec3(SUN)))
        return hit.distance, color

    @ti.func
    def trace(self, origin, direction):
        distance, color = self.solids(origin, direction)
        hit = self.liquid.ray_hit(origin, direction, distance)
        if hit.triangle >= 0:
            normal = vec3(0)
            for axis in ti.static(range(3)):  # a wider difference hides the single particles
                step = 0.8 * ti.Vector.unit(3, axis)
                for point in ti.static((hit.point - step, hit.point + step)):
                    normal -= sample_gradient(self.density, point)
            normal = normal.normalized(1e-6)
            inward = ti.math.refract(direction, normal, 1 / 1.33).normalized(1e-6)
            start = hit.point + GAP * inward
            distance, behind = self.solids(start, inward)
            depth = self.liquid.ray_hit(start, inward, distance).distance
            behind = mix(vec3(0.02, 0.2, 0.42), behind, ti.exp(-(depth / self.scale + 0.2) * vec3(ABSORPTION)))
            fresnel = 0.04 + 0.96 * (1 - saturate(-direction.dot(normal))) ** 5
            color = mix(behind, sky(ti.math.reflect(direction, normal)), fresnel)
        return color

    @ti.kernel
    def draw(self):
        forward = (vec3(TARGET) - vec3(EYE)).normalized()
        right = forward.cross(vec3(0, 1, 0)).normalized()
        for pixel in ti.grouped(self.image):
            x, y = 0.76 * (pixel + 0.5 - ti.Vector(self.image.shape) / 2) / self.image.shape[0]
            direction = (forward + x * right + y * right.cross(forward)).normalized()
            self.image[pixel] = ti.sqrt(saturate(self.trace(self.scale * vec3(EYE), direction)))

    def render(self, vertices, triangles):
        self.liquid.build(vertices, triangles)
        self.draw()
        return self.image
