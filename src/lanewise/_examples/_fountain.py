"""The scene of sparse_mpm, in units of grid cells: a table with a round basin, and nozzles around its rim."""

import math

GRID = 512
MIDDLE = GRID / 2
TABLE_HEIGHT = 64.0

# The basin is the part of a sphere that dips below the table.
BASIN_DEPTH = 32.0
RIM_RADIUS = 94.0
SPHERE_RADIUS = (RIM_RADIUS**2 + BASIN_DEPTH**2) / (2 * BASIN_DEPTH)
SPHERE_CENTRE = (MIDDLE, TABLE_HEIGHT - BASIN_DEPTH + SPHERE_RADIUS, MIDDLE)

NOZZLE_COUNT = 3
NOZZLE_RADIUS = 9.0
NOZZLE_RING = RIM_RADIUS + 13
NOZZLE_HEIGHT = TABLE_HEIGHT + 6
NOZZLE_ANGLES = tuple(2 * math.pi * (number / NOZZLE_COUNT + 0.03) for number in range(NOZZLE_COUNT))
NOZZLES = tuple(
    (MIDDLE + NOZZLE_RING * math.cos(angle), NOZZLE_HEIGHT, MIDDLE + NOZZLE_RING * math.sin(angle))
    for angle in NOZZLE_ANGLES
)
