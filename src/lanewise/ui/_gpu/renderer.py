"""Records a frame's draws into a colour and a depth texture, and reads those back or shows them."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._errors import TaichiRuntimeError
from ..._runtime.lock import LOCK
from ..._runtime.recording import paused
from .._draws import Draw, OnDevice
from .buffers import Lease
from .parameters import parameters
from .pipelines import COLOR_FORMAT, DEPTH_FORMAT

if TYPE_CHECKING:
    from .store import GpuStore

#: The vertices that the shader makes of one shape.
_VERTICES = {"spheres": 6, "lines": 6, "triangles": 3, "wireframe": 6, "image": 3, "overlay": 3}
#: Spheres are splatted when there is one for every so many pixels, since that costs a pass over all pixels.
_PIXELS_FOR_A_SPLAT = 32
#: The bytes of an indirect draw's arguments, which come before the splats.
_HEADER = 16
#: As in the shaders.
_WORKGROUP, _TILE = 64, 8
_MOST_WORKGROUPS = 65535


class GpuRenderer:
    def __init__(self, store: GpuStore) -> None:
        self.store, self._device = store, store.gpu.device
        self.size = (0, 0)
        self.color: Any = None
        self.depth_view: Any = None
        self._sampler = self._device.create_sampler(mag_filter="linear", min_filter="linear")

    def render(self, size: tuple[int, int], background: tuple[float, ...], draws: list[Draw]) -> None:
        with LOCK:
            if self.store.gpu.is_far_ahead:
                self.store.gpu.synchronize()
            if size != self.size:
                self._resize(size)
            _Recording(self, background).submit(draws)
            self.store.pool.end_frame()

    def _resize(self, size: tuple[int, int]) -> None:
        if max(size) > (limit := self._device.limits["max-texture-dimension-2d"]):
            raise TaichiRuntimeError(
                f"A window of {size[0]} by {size[1]} is over the adapter's limit of {limit} pixels."
            )
        self.color, self.depth_view = (
            self._device.create_texture(
                size=(*size, 1), format=name, usage="RENDER_ATTACHMENT|TEXTURE_BINDING"
            ).create_view()
            for name in (COLOR_FORMAT, DEPTH_FORMAT)
        )
        self.size = size

    def picture(self) -> np.ndarray:
        with LOCK:
            return self._read(self._turned("read_color", 0, self.color), np.empty((*self.size, 4), np.uint8))

    def depth(self) -> np.ndarray:
        with LOCK:
            return self._read(self._turned("read_depth", 1, self.depth_view), np.empty(self.size, np.float32))

    def copy_depth(self, target: Any) -> None:
        with LOCK, paused():
            with contextlib.suppress(BufferError):  # it is sparse, or lies in blocks
                data = OnDevice(target._placement()[0], target._stream)
                if self.store.has(data) and data.place.is_packed and data.place.dtype == np.float32:
                    self.store.give(self._turned("read_depth", 1, self.depth_view), data)
                    return
            target.from_numpy(self.depth())

    def _read(self, lease: Lease, result: np.ndarray) -> np.ndarray:
        self.store.gpu.read(lease.buffer, 0, result.reshape(-1).view(np.uint8))
        return result

    def _turned(self, entry: str, binding: int, texture: Any) -> Lease:
        """A word for each pixel, in the order of a field. NumPy would take longer for that than the frame does."""
        lease, pipeline = self.store.pool.take(4 * self.size[0] * self.size[1]), self.store.pipelines.reading(entry)
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        self._bind(compute, pipeline, {binding: texture, 2: {"buffer": lease.buffer}})
        compute.dispatch_workgroups(*(-(-extent // _TILE) for extent in self.size))
        compute.end()
        self.store.gpu.submit_encoder(encoder)
        return lease

    def stretch_over(self, texture: Any) -> None:
        """Copies the picture to a window's texture."""
        encoder = self._device.create_command_encoder()
        target = {"view": texture.create_view(), "load_op": "clear", "store_op": "store", "clear_value": (0, 0, 0, 1)}
        drawing = encoder.begin_render_pass(color_attachments=[target])
        self._bind(drawing, self.store.pipelines.stretching(texture.format), {0: self.color, 3: self._sampler})
        drawing.draw(3)
        drawing.end()
        self.store.gpu.submit_encoder(encoder)

    def _bind(self, encoder: Any, pipeline: Any, resources: dict[int, Any]) -> None:
        entries = [{"binding": number, "resource": resource} for number, resource in resources.items()]
        encoder.set_pipeline(pipeline)
        encoder.set_bind_group(
            0, self._device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        )


class _Recording:
    """The commands of one frame."""

    def __init__(self, renderer: GpuRenderer, background: tuple[float, ...]) -> None:
        self._renderer, self._store, self._background = renderer, renderer.store, background
        self._pipelines, self._size = self._store.pipelines, renderer.size
        self._encoder = self._store.gpu.device.create_command_encoder()
        self._pass: Any = None
        self._is_cleared = False
        #: No buffer may go back to the pool before the frame is submitted.
        self._leases: list[Lease] = []
        self._nothing = self._take(0)
        self._splats: Lease | None = None

    def submit(self, draws: list[Draw]) -> None:
        draws = [draw for draw in draws if draw.shapes and draw.instances]
        # The normals come first, since a compute pass would cut the render pass in two.
        for draw, words in [(draw, self._words(draw)) for draw in draws]:
            if draw.kind == "spheres" and draw.shapes * _PIXELS_FOR_A_SPLAT >= self._size[0] * self._size[1]:
                self._splat(draw)
            else:
                self._prepare(draw.kind, draw, self._bindings(draw, words))
                self._pass.draw(draw.shapes * _VERTICES[draw.kind], len(draw.instances))
        self._begin_pass()
        self._end_pass()
        self._store.gpu.submit_encoder(self._encoder)

    def _take(self, size: int) -> Lease:
        self._leases.append(lease := self._store.pool.take(size))
        return lease

    def _words(self, draw: Draw) -> Lease:
        """A picture, or the normals of a mesh that has none."""
        if draw.picture is not None:
            return draw.picture.data
        if draw.kind not in ("triangles", "wireframe") or not draw.stage or draw.normals is not None:
            return self._nothing
        sums = self._take(12 * draw.positions.rows)
        self._encoder.clear_buffer(sums.buffer)
        triangles = (draw.positions if draw.indices is None else draw.indices).rows // 3
        self._compute("sum_normals", triangles, self._bindings(draw, sums, is_computed=True))
        return sums

    def _splat(self, draw: Draw) -> None:
        """A compute shader finds the nearest small sphere at each pixel, which is then shaded once.

        A rasteriser is slow for shapes of a few pixels, and a data-centre GPU can give it only a few of its cores.
        The large and the translucent spheres are still drawn as shapes.
        """
        self._end_pass()
        splats = self._splats = self._splats or self._take(_HEADER + 8 * self._size[0] * self._size[1])
        self._encoder.clear_buffer(splats.buffer)
        for phase in (0, 1) if draw.stage else (1,):
            self._compute("splat", draw.shapes, self._bindings(draw, splats, True, is_splatted=True, phase=phase))
        bindings = self._bindings(draw, splats, is_splatted=True)
        self._prepare("splats", draw, bindings)
        self._pass.draw(3)
        self._prepare("spheres", draw, bindings)
        self._pass.draw_indirect(splats.buffer, 0)

    def _bindings(
        self, draw: Draw, words: Lease, is_computed: bool = False, is_splatted: bool = False, phase: int = 0
    ) -> Any:
        self._leases.append(uniform := self._store.upload(parameters(draw, self._size, is_splatted, phase)))
        extra, lights = draw.radii or draw.normals, draw.stage and draw.stage.lights
        tables = draw.positions, draw.indices, draw.colors, extra, draw.transforms, lights
        leases = uniform, *(table.data if table else self._nothing for table in tables), words
        return self._store.gpu.device.create_bind_group(
            layout=self._pipelines.for_computing if is_computed else self._pipelines.for_drawing,
            entries=[{"binding": n, "resource": {"buffer": lease.buffer}} for n, lease in enumerate(leases)],
        )

    def _compute(self, entry: str, threads: int, bindings: Any) -> None:
        groups = max(1, -(-threads // _WORKGROUP))
        compute = self._encoder.begin_compute_pass()
        compute.set_pipeline(self._pipelines.computing(entry))
        compute.set_bind_group(0, bindings)
        compute.dispatch_workgroups(min(groups, _MOST_WORKGROUPS), -(-groups // _MOST_WORKGROUPS))
        compute.end()

    def _prepare(self, kind: str, draw: Draw, bindings: Any) -> None:
        self._begin_pass()
        left, top, right, bottom = draw.clip or (0, 0, *self._size)
        self._pass.set_scissor_rect(left, top, right - left, bottom - top)
        self._pass.set_pipeline(self._pipelines.drawing(kind, draw.stage is not None))
        self._pass.set_bind_group(0, bindings)

    def _begin_pass(self) -> None:
        if self._pass is None:
            load, self._is_cleared = "load" if self._is_cleared else "clear", True
            color = {
                "view": self._renderer.color,
                "clear_value": self._background,
                "load_op": load,
                "store_op": "store",
            }
            depth = {
                "view": self._renderer.depth_view,
                "depth_clear_value": 0.0,
                "depth_load_op": load,
                "depth_store_op": "store",
            }
            self._pass = self._encoder.begin_render_pass(color_attachments=[color], depth_stencil_attachment=depth)

    def _end_pass(self) -> None:
        if self._pass is not None:
            self._pass.end()
            self._pass = None
