"""Draws the liquid of sparse_mpm: rays march through a sparse grid of its density, and refract at its surface."""

import numpy as np

import lanewise as ti
from lanewise._examples import _fountain as scene
from lanewise._examples._shading import gradient, interpolate, mix, saturate, smoothstep, vec2, vec3


def unit(vector):
    return tuple((np.asarray(vector) / np.linalg.norm(vector)).tolist())


EYE = (scene.MIDDLE, scene.TABLE_HEIGHT + 188, scene.MIDDLE + 352)
FORWARD = unit(np.subtract((scene.MIDDLE, scene.TABLE_HEIGHT + 34, scene.MIDDLE), EYE))
RIGHT = (1.0, 0.0, 0.0)
UP = unit(np.cross(RIGHT, FORWARD))
FOCAL_LENGTH = 1.35  # In widths of the picture.
SUN = unit((-0.45, 1.0, 0.3))

DYES = ((1.0, 0.42, 0.01), (0.95, 0.02, 0.2), (0.3, 0.03, 0.75), (0.0, 0.42, 0.95))
SURFACE = 0.16  # The density at which the surface lies.
SPLAT_RADIUS = 2.0
TILE = 4  # Pixels that share the bounds of their rays.
SHADOW_SIZE = scene.GRID // 2
FAR = 1e4


@ti.func
def sphere_crossings(origin, direction, centre, radius):
    """The distances at which a ray enters and leaves a sphere. Both are FAR if it misses."""
    along = (centre - origin).dot(direction)
    square = radius**2 - (origin + along * direction - centre).norm_sqr()
    crossings = vec2(FAR)
    if square > 0:
        crossings = along + ti.sqrt(square) * vec2(-1, 1)
    return crossings


@ti.func
def sky(direction):
    """What shiny things reflect: a dim room, and a broad lamp on either side."""
    sun = smoothstep(0.93, 0.975, direction.dot(vec3(SUN)))
    back_light = smoothstep(0.8, 0.95, direction.dot(vec3(0.6, 0.5, -0.62)))
    return vec3(0.7, 0.8, 1.0) * (0.6 + 0.5 * direction.y + 4 * back_light) + 22 * sun


@ti.func
def reflectance(direction, normal):
    return 0.04 + 0.7 * (1 - saturate(-direction.dot(normal))) ** 4


@ti.func
def reflect(direction, normal):
    return direction - 2 * direction.dot(normal) * normal


@ti.func
def shadow_coordinates(position):
    """Where the sunbeam through a point meets the table, in cells of the shadow map."""
    spot = (position - vec3(SUN) * (position.y - scene.TABLE_HEIGHT) / SUN[1]).xz * (SHADOW_SIZE / scene.GRID)
    return ti.min(ti.max(spot, 0.0), SHADOW_SIZE - 2.0)


@ti.data_oriented
class LiquidRenderer:
    def __init__(self, width, particle_volume):
        self.width, self.height = width, max(width * 11 // 16, 1)
        self.particle_volume = particle_volume
        self.image = ti.Vector.field(3, ti.f32, (self.width, self.height))
        self.tiles = self.width // TILE + 1, self.height // TILE + 1
        self.nearest = ti.field(ti.i32, self.tiles)
        self.farthest = ti.field(ti.i32, self.tiles)
        # Both hold an amount of liquid, and that amount times its dye.
        self.shadow = ti.Vector.field(2, ti.f32, (SHADOW_SIZE, SHADOW_SIZE))
        self.volume = ti.Vector.field(2, ti.f32)
        self.blocks = ti.root.pointer(ti.ijk, scene.GRID // 8)
        self.blocks.dense(ti.ijk, 8).place(self.volume)

    def render(self, positions, dyes, count):
        self.blocks.deactivate_all()
        self.shadow.fill(0)
        self.nearest.fill(int(FAR))
        self.farthest.fill(0)
        self.splat(positions, dyes, count)
        self.survey()
        self.shade()
        return self.image

    @ti.kernel
    def splat(self, positions: ti.Template, dyes: ti.Template, count: ti.i32):
        for p in range(count):
            position = positions[p]
            # The constant makes the bump's integral 1.
            amount = self.particle_volume * 1.044 / SPLAT_RADIUS**3 * vec2(1, dyes[p])
            for i, j, k in ti.ndrange(4, 4, 4):
                cell = ti.cast(position, ti.i32) + ti.Vector([i, j, k]) - 1
                bump = 1 - (cell - position).norm_sqr() / SPLAT_RADIUS**2
                if bump > 0:
                    self.volume[cell] += bump**2 * amount

    @ti.kernel
    def survey(self):
        """Cast the liquid's shadow, and find for each tile of the picture the stretch of its rays that meets liquid."""
        for cell in ti.grouped(self.volume):
            amount = self.volume[cell]
            if amount.x > 0.3 * SURFACE:
                position = ti.cast(cell, ti.f32)
                spot = shadow_coordinates(position)
                corner = ti.cast(spot, ti.i32)
                for i, j in ti.static(ti.ndrange(2, 2)):
                    weights = 1 - abs(corner + vec2(i, j) - spot)
                    self.shadow[corner.x + i, corner.y + j] += weights.x * weights.y * amount

                offset = position - vec3(EYE)
                pixels_a_cell = FOCAL_LENGTH * self.width / ti.max(offset.dot(vec3(FORWARD)), 100.0)
                pixel = vec2(offset.dot(vec3(RIGHT)), offset.dot(vec3(UP))) * pixels_a_cell
                pixel += vec2(self.width, self.height) / 2
                low = ti.max(ti.floor((pixel - pixels_a_cell) / TILE, ti.i32), 0)
                high = ti.min(ti.floor((pixel + pixels_a_cell) / TILE, ti.i32) + 1, ti.Vector(self.tiles))
                distance = ti.cast(offset.norm(), ti.i32)
                for i in range(low.x, high.x):
                    for j in range(low.y, high.y):
                        ti.atomic_min(self.nearest[i, j], distance - 1)
                        ti.atomic_max(self.farthest[i, j], distance + 2)

    @ti.func
    def sunlight(self, position):
        """The light that reaches the table, dimmed and tinted by the liquid above it."""
        amount = interpolate(self.shadow, shadow_coordinates(position))
        light = ti.exp(-0.11 * amount.x * (1.15 - gradient(DYES, amount.y / (amount.x + 1e-6))))
        for nozzle in ti.static(scene.NOZZLES):
            clearance = (vec3(nozzle) - position).cross(vec3(SUN)).norm()
            light *= smoothstep(scene.NOZZLE_RADIUS - 2, scene.NOZZLE_RADIUS + 3, clearance)
        return light

    @ti.func
    def scenery(self, origin, direction):
        """The colour and the distance of the table, the basin or the nozzle that a downward ray meets."""
        distance = (scene.TABLE_HEIGHT - origin.y) / ti.min(direction.y, -0.01)
        radius = ((origin + distance * direction).xz - scene.MIDDLE).norm()
        normal = vec3(0, 1, 0)
        paint = mix(vec3(0.8, 0.8, 0.78), vec3(0.035, 0.045, 0.07), smoothstep(3.0, 4.2, radius - scene.RIM_RADIUS))
        if radius < scene.RIM_RADIUS or distance < 0:
            distance = sphere_crossings(origin, direction, vec3(scene.SPHERE_CENTRE), scene.SPHERE_RADIUS).y
            wall = (vec3(scene.SPHERE_CENTRE) - origin - distance * direction).normalized()
            normal = mix(wall, normal, smoothstep(-3.0, 0.0, origin.y + distance * direction.y - scene.TABLE_HEIGHT))
            paint = vec3(0.8, 0.8, 0.78)
        position = origin + distance * direction
        # A line every 16 cells gives the scale, and shows the refraction.
        to_line = abs((position.xz + 8) % 16 - 8).min()
        paint = mix(paint, vec3(0.16, 0.19, 0.25), 0.22 * (1 - smoothstep(0.0, 1.0, to_line)))
        light = 0.3 * vec3(0.85, 0.92, 1.1) + 0.75 * saturate(normal.dot(vec3(SUN))) * self.sunlight(position)
        color = paint * light / (1 + ((position.xz - scene.MIDDLE).norm_sqr() / 184**2) ** 2)

        for nozzle in ti.static(scene.NOZZLES):
            entry = sphere_crossings(origin, direction, vec3(nozzle), scene.NOZZLE_RADIUS).x
            if 0 < entry < distance:
                distance = entry
                outward = (origin + entry * direction - vec3(nozzle)) / scene.NOZZLE_RADIUS
                color = 0.16 * sky(reflect(direction, outward))
        return color, distance

    @ti.func
    def find_surface(self, direction, near, far):
        """The distance at which a ray from the eye comes closest to liquid, and the density there, up to SURFACE."""
        distance, closest, densest, previous = near, near, 0.0, 0.0
        while distance < far and densest < SURFACE:
            position = vec3(EYE) + distance * direction
            density = 0.0
            if self.volume[ti.floor(position + 0.5, ti.i32)].x > 0:
                density = interpolate(self.volume, position).x
            if density > densest:
                closest = distance - saturate((density - SURFACE) / (density - previous))
                densest = ti.min(density, SURFACE)
            previous = density
            distance += 1
        return closest, densest

    @ti.func
    def surface_normal(self, position):
        slope = vec3(0)
        for axis in range(3):
            step = 1.5 * vec3(axis == 0, axis == 1, axis == 2)
            slope += step * (interpolate(self.volume, position - step).x - interpolate(self.volume, position + step).x)
        return slope.normalized(1e-9)

    @ti.func
    def liquid(self, position, direction):
        """The colour of the liquid's surface: light that is scattered in it, comes through it, or glances off it."""
        normal = self.surface_normal(position)
        refracted = (direction - 0.3 * normal).normalized()
        inside = vec2(0)
        above = 0.0
        for step in range(1, 5):
            inside += interpolate(self.volume, position + 0.6 * step**2 * refracted)
            above += self.volume[ti.floor(position + 2 * step * vec3(SUN) + normal + 0.5, ti.i32)].x
        inside += interpolate(self.volume, position)
        dye = gradient(DYES, inside.y / (inside.x + 1e-6))
        scattered = dye * (0.3 + 0.75 * saturate(0.35 + 0.65 * normal.dot(vec3(SUN))) * ti.exp(-0.5 * above))
        behind, _ = self.scenery(position, refracted)
        body = mix(scattered, behind * ti.sqrt(dye), 0.6 * ti.exp(-1.2 * inside.x))
        return mix(body, sky(reflect(direction, normal)), reflectance(direction, normal))

    @ti.kernel
    def shade(self):
        for i, j in self.image:
            screen = (vec2(i, j) + 0.5 - vec2(self.width, self.height) / 2) / self.width
            direction = (FOCAL_LENGTH * vec3(FORWARD) + screen.x * vec3(RIGHT) + screen.y * vec3(UP)).normalized()
            color, limit = self.scenery(vec3(EYE), direction)
            near = ti.cast(self.nearest[i // TILE, j // TILE], ti.f32)
            distance, density = self.find_surface(direction, near, ti.min(self.farthest[i // TILE, j // TILE], limit))
            # A near miss covers part of the pixel, which smooths the outline and shows fine spray.
            coverage = smoothstep(0.45 * SURFACE, SURFACE, density)
            if coverage > 0:
                color = mix(color, self.liquid(vec3(EYE) + distance * direction, direction), coverage)
            self.image[i, j] = saturate(color) ** (1 / 2.2)
