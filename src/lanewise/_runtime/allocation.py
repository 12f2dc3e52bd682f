"""The memory of one tree. Fields and nodes hold it, and it holds none of them, so it is freed when they are."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from .._devices.interface import Memory
from .._errors import TaichiRuntimeError
from .._frontend.protocols import TreeOwner
from .._layout.storage import freeze
from .._layout.tree import Leaf, Tree
from .context import current
from .lock import LOCK
from .recording import recording


class Allocation(TreeOwner):
    #: The fields that are placed in it and still alive.
    fields: weakref.WeakValueDictionary[Leaf, Any]

    def __init__(self) -> None:
        self.tree = Tree()
        self.context = current()
        if recording.capturer:
            recording.capturer.refuse("declare a field")
        self.context.dependents.add(self)
        self.memories: list[Memory] = []
        #: The compiled kernels that use the tree.
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()
        self.fields = weakref.WeakValueDictionary()
        #: For a tree of a FieldsBuilder: whether that is still open. None for a tree under ti.root.
        self.is_open: bool | None = None
        #: The bytes that its pools share, and the trees that tapes keep beside it.
        self.pool_budget, self.twins = self.context.pool_budget, dict[Hashable, Any]()

    def check_alive(self, subject: str = "This field or node") -> None:
        if self.tree.ended:
            raise TaichiRuntimeError(f"{subject} {self.tree.ended}, and its memory is gone. Declare it again.")

    def check_usable(self) -> None:
        self.check_alive()
        if self.is_open:
            raise TaichiRuntimeError("Call finalize() on the FieldsBuilder before its fields are used.")

    def lay_out(self) -> None:
        """From now on the tree cannot grow."""
        self.check_usable()
        with LOCK:
            if not self.tree.buffers:
                freeze(self.tree, self.pool_budget, self.context.device.target.capabilities.max_buffer_size)

    def ensure(self) -> list[Memory]:
        if not self.memories:
            with LOCK:
                self.lay_out()
                self.memories = [self.context.memory(buffer) for buffer in self.tree.buffers]
        return self.memories

    def release(self, reason: str) -> None:
        with LOCK:
            self.tree.ended, self.memories = self.tree.ended or reason, []
            self.twins.clear()
            self.context.drop_recordings()
            for user in list(self.users):
                user.release(reason)
