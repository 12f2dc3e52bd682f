"""Compiles the shaders of this folder, each when it is first needed."""

from __future__ import annotations

import functools
from importlib import resources
from typing import Any

from .._draws import Kind

COLOR_FORMAT, DEPTH_FORMAT = "rgba8unorm", "depth32float"
#: The bindings of common.wgsl between the first, which is the parameters, and the last, which is `words`.
_TABLES = 6

_OVER = {
    "color": {"src_factor": "src-alpha", "dst_factor": "one-minus-src-alpha", "operation": "add"},
    "alpha": {"src_factor": "one", "dst_factor": "one-minus-src-alpha", "operation": "add"},
}
#: The entry points for vertices and fragments. "splats" shades the spheres that the compute shader has placed.
_ENTRIES = {
    "spheres": ("sphere_box", "traced_sphere"),
    "splats": ("whole_screen", "splatted_sphere"),
    "lines": ("line_corner", "unlit"),
    "triangles": ("triangle_corner", "lit"),
    "wireframe": ("edge_end", "lit"),
    "image": ("picture_corner", "textured"),
    "overlay": ("picture_corner", "textured"),
}


class Pipelines:
    def __init__(self, device: Any) -> None:
        self._device = device
        self.for_drawing = self._bindings("VERTEX|FRAGMENT", "read-only-storage")
        self.for_computing = self._bindings("COMPUTE", "storage")
        self._module = functools.cache(self._create_module)
        self.drawing = functools.cache(self._drawing)
        self.computing = functools.cache(self._computing)
        self.reading = functools.cache(self._reading)
        self.stretching = functools.cache(self._stretching)

    def _bindings(self, visibility: str, words: str) -> Any:
        types = ["uniform", *["read-only-storage"] * _TABLES, words]
        entries = [{"binding": n, "visibility": visibility, "buffer": {"type": kind}} for n, kind in enumerate(types)]
        return self._device.create_bind_group_layout(entries=entries)

    def _create_module(self, *names: str) -> Any:
        folder = resources.files(__package__)
        return self._device.create_shader_module(code="".join((folder / f"{n}.wgsl").read_text("utf-8") for n in names))

    def _drawing(self, kind: Kind | str, is_in_scene: bool) -> Any:
        module, (vertex, fragment) = self._module("common", "drawing"), _ENTRIES[kind]
        blend = _OVER if is_in_scene or kind == "overlay" else None
        return self._device.create_render_pipeline(
            layout=self._device.create_pipeline_layout(bind_group_layouts=[self.for_drawing]),
            vertex={"module": module, "entry_point": vertex},
            primitive={"topology": "line-list" if kind == "wireframe" else "triangle-list"},
            depth_stencil={
                "format": DEPTH_FORMAT,
                "depth_write_enabled": is_in_scene,
                "depth_compare": "greater-equal" if is_in_scene else "always",
            },
            fragment={"module": module, "entry_point": fragment, "targets": [{"format": COLOR_FORMAT, "blend": blend}]},
        )

    def _computing(self, entry: str) -> Any:
        return self._device.create_compute_pipeline(
            layout=self._device.create_pipeline_layout(bind_group_layouts=[self.for_computing]),
            compute={"module": self._module("common", "computing"), "entry_point": entry},
        )

    def _reading(self, entry: str) -> Any:
        stage = {"module": self._module("results"), "entry_point": entry}
        return self._device.create_compute_pipeline(layout="auto", compute=stage)

    def _stretching(self, target_format: str) -> Any:
        module = self._module("results")
        return self._device.create_render_pipeline(
            layout="auto",
            vertex={"module": module, "entry_point": "whole_window"},
            fragment={"module": module, "entry_point": "stretched", "targets": [{"format": target_format}]},
        )
