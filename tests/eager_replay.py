"""Takes time out of the decisions to replay and to fuse, so that a test reaches both at once, and in every run."""

import contextlib
import math
from unittest import mock

from lanewise._runtime import fusions, queue
from lanewise._runtime.context import current


@contextlib.contextmanager
def eager_replay():
    gaps = dict.fromkeys(queue.LONGEST_GAP, math.inf)
    with (
        mock.patch.multiple(queue, LONGEST_GAP=gaps, BRIEF_LAUNCH=0, SLOW_LAUNCH=math.inf),
        mock.patch.object(fusions, "PAYING_SHARE", 0),
    ):
        yield


def waiting():
    """The number of launches that wait in the queue."""
    return len(current().stream.queue._waiting)


def replayed():
    """The lengths of the batches that have become one command of the device."""
    return sorted(len(key) for key, replay in current().stream.queue.replays._known.items() if replay.groups)


def fused():
    """The names of the kernels in each fusion."""
    return sorted(fusion.name for fusion, _ in current().stream.queue.replays.fusions._known.values())
