"""3D scenes: a camera, lights, and particles, lines and meshes."""

import dataclasses
from typing import Any

import numpy as np

from .._errors import TaichiRuntimeError
from ._arguments import number, numbers, part, rgba, whole
from ._draws import Draw, Kind, Stage, Store, Table
from ._frame import Frame
from ._renderers import drawing_store
from ._tables import Source, vertex_tables
from .camera import Camera

GREY = (0.5, 0.5, 0.5)


class Scene:
    """From `Window.get_scene()`, or made alone. `Canvas.scene` draws it, and removes its shapes and point lights.

    Data is a field, an ndarray or an array, and is copied at the call. Offsets and counts choose a part of it.
    """

    def __init__(self, frame: Frame | None = None) -> None:
        self._frame = frame
        self._store: Store | None = None
        self._draws: list[Draw] = []
        self._lights: list[tuple[float, ...]] = []
        self._ambient: tuple[float, ...] = (0.0, 0.0, 0.0)
        self.set_camera(Camera())

    def set_camera(self, camera: Camera) -> None:
        """As it is now. Call this again after the camera has changed."""
        if not isinstance(camera, Camera):
            raise TypeError(f"set_camera takes a ti.ui.Camera, not {type(camera).__name__}.")
        self._view, self._lens = camera._view(), camera._checked_lens()

    def ambient_light(self, color: Any) -> None:
        """The light on every surface. It lasts until it is set again."""
        self._ambient = rgba(color)[:3]

    def point_light(self, pos: Any, color: Any) -> None:
        """It casts no shadow, and does not fade with distance."""
        self._lights.append((*numbers(pos, "pos", 3), 1.0, *rgba(color)))

    def particles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Spheres."""
        tables = vertex_tables(
            self._begin(), "centers", centers, per_vertex_color=per_vertex_color, per_vertex_radius=per_vertex_radius
        )
        chosen = part(tables["positions"].rows, index_offset, index_count, "index")
        self._draws.append(Draw("spheres", chosen=chosen, color=rgba(color), size=number(radius, "radius"), **tables))

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Unlit segments, `width` pixels wide, between pairs of vertices or of indices."""
        tables = vertex_tables(self._begin(), "vertices", vertices, indices, per_vertex_color=per_vertex_color)
        parts = _parts(tables, vertex_offset, vertex_count, index_offset, index_count)
        self._draws.append(Draw("lines", color=rgba(color), size=number(width, "width"), **tables, **parts))

    def mesh(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """Triangles, whose front is where their corners run anticlockwise. With `two_sided` the back is lit too.

        Without `normals`, a vertex takes the mean of its triangles' normals.
        """
        looks = normals, color, per_vertex_color, two_sided
        parts = vertex_offset, vertex_count, index_offset, index_count
        self.mesh_instance(vertices, indices, *looks, None, 0, None, *parts, show_wireframe)

    def mesh_instance(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        transforms: Any = None,
        instance_offset: int = 0,
        instance_count: int | None = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """A mesh, once for each 4 by 4 matrix of `transforms`. A matrix's last column is its translation."""
        store = self._begin()
        tables = vertex_tables(store, "vertices", vertices, indices, normals=normals, per_vertex_color=per_vertex_color)
        parts = _parts(tables, vertex_offset, vertex_count, index_offset, index_count)
        if transforms is not None:
            tables["transforms"] = Source(store, transforms, "transforms").matrices()
            parts["instances"] = part(tables["transforms"].rows, instance_offset, instance_count, "instance")
        kind: Kind = "wireframe" if show_wireframe else "triangles"
        self._draws.append(Draw(kind, color=rgba(color), is_two_sided=bool(two_sided), **tables, **parts))

    def _begin(self) -> Store:
        if self._frame:
            self._store = self._frame.begin()
        elif self._store is None or not self._draws:
            self._store = drawing_store()
        self._store.require_adapter()
        return self._store

    def _take(self, store: Store) -> list[Draw]:
        """Its shapes, under its camera and lights."""
        store.require_adapter()
        draws, lights, self._draws, self._lights = self._draws, np.reshape(self._lights, (-1, 8)), [], []
        if draws and self._store is not store:
            raise TaichiRuntimeError("This scene's data is on another graphics adapter. Use the window's get_scene().")
        lights[:, :4] = lights[:, :4] @ self._view.T
        stage = Stage(
            self._view, self._lens, self._ambient, store.keep(Table(lights.astype(np.float32), *lights.shape))
        )
        return [dataclasses.replace(draw, stage=stage) for draw in draws]


#: Taichi's name for the class that `get_scene` gives.
SceneV2 = Scene


def _parts(
    tables: dict[str, Any], vertex_offset: Any, vertex_count: Any, index_offset: Any, index_count: Any
) -> dict[str, Any]:
    """With indices, `vertex_offset` is added to each, and `vertex_count` means nothing."""
    if tables["indices"] is None:
        return {"chosen": part(tables["positions"].rows, vertex_offset, vertex_count, "vertex")}
    chosen = part(tables["indices"].rows, index_offset, index_count, "index")
    return {"chosen": chosen, "base": whole(vertex_offset, "vertex_offset")}
