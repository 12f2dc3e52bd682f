"""The parts of Taichi that lanewise does not have. Their names exist, so that a use can be answered with the reason."""

from __future__ import annotations

from typing import Any, NoReturn

from .._errors import UnsupportedError


class Unsupported:
    """A part of Taichi that lanewise does not have. Any use raises an error that says what to do instead."""

    def __init__(self, name: str, advice: str) -> None:
        self._name, self._advice = name, advice

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(f"{self._name} is not supported by lanewise. {self._advice}")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Python and its tools look for these on any object
            raise AttributeError(name)
        self()

    def __repr__(self) -> str:
        return f"<{self._name}, which lanewise does not support>"


_NO_MESHES = "Keep the elements and their relations in fields of indices."
NO_EXPORT = "Kernels are compiled when Python calls them, and the disk cache keeps the code."

DeviceCapability = Unsupported("ti.DeviceCapability", NO_EXPORT)
Mesh, MeshInstance, mesh_local, mesh_patch_idx = (
    Unsupported(f"ti.{name}", _NO_MESHES) for name in ("Mesh", "MeshInstance", "mesh_local", "mesh_patch_idx")
)
to_paddle, from_paddle = (Unsupported(f"{way}_paddle", f"Use {way}_numpy.") for way in ("to", "from"))
