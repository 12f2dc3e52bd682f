"""A draw as the shaders see it: the struct `Parameters` of common.wgsl."""

from __future__ import annotations

import numpy as np

from .._draws import Draw, Lens, Table

_COUNTS = """
    first shapes base vertices index_count position_width color_width extra_width first_instance has_transforms
    light_count picture_width picture_height is_flat is_two_sided is_splatted phase
""".split()
_LAYOUT = np.dtype(
    {
        "names": ["view", "projection", "color", "ambient", "size", "screen", *_COUNTS],
        "formats": ["(4,4)f4", "(4,4)f4", "4f4", "3f4", "f4", "2f4", *["u4"] * len(_COUNTS)],
        "itemsize": 240,
    }
)


def _width(table: Table | None) -> int:
    return 0 if table is None else table.width


def _rows(table: Table | None) -> int:
    return 0 if table is None else table.rows


def parameters(draw: Draw, screen: tuple[int, int], is_splatted: bool, phase: int) -> np.ndarray:
    aspect, stage = screen[0] / screen[1], draw.stage
    if stage:
        view, lens = stage.view, stage.lens
    else:  # the canvas is a scene whose unit is its height, at a fixed distance from an orthogonal camera
        view, lens = np.diag([aspect, 1.0, 0.0, 1.0]), Lens(True, left=0, right=aspect, top=0, bottom=1)
        view[2, 3] = -1
    values = {
        "view": view.T,
        "projection": lens.matrix(aspect).T,
        "color": draw.color,
        "ambient": stage.ambient if stage else (1, 1, 1),
        "size": draw.size * (screen[1] if draw.kind == "lines" and not stage else 1),
        "screen": screen,
        "first": draw.chosen.start,
        "shapes": draw.shapes,
        "base": min(draw.base, draw.positions.rows),
        "vertices": draw.positions.rows,
        "index_count": _rows(draw.indices),
        "position_width": draw.positions.width,
        "color_width": _width(draw.colors),
        "extra_width": _width(draw.radii) or _width(draw.normals),
        "first_instance": draw.instances.start,
        "has_transforms": draw.transforms is not None,
        "light_count": stage.lights.rows if stage else 0,
        "picture_width": _rows(draw.picture),
        "picture_height": _width(draw.picture),
        "is_flat": not stage,
        "is_two_sided": draw.is_two_sided,
        "is_splatted": is_splatted,
        "phase": phase,
    }
    with np.errstate(over="ignore"):
        return np.array([tuple(values[name] for name in _LAYOUT.names or ())], _LAYOUT)
