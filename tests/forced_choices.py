"""Takes time out of tuning: each kernel adopts some of its offers at its first launch, however small it is."""

import contextlib
from unittest import mock

from lanewise._kernel import binding
from lanewise._passes.gpu import schedule
from lanewise._passes.tuned import offers
from lanewise._runtime.tuning import Tuner


@contextlib.contextmanager
def forced_choices(is_taken=lambda offer: True):
    """Gives a list, which gets the name of each offer that is taken."""
    taken = []

    class Forcer(Tuner):
        def __init__(self, *args):
            super().__init__(*args)
            self.rest = 0

        def run(self, bound, values, token):
            choices = ()
            for offer in filter(is_taken, self._offers):
                choices = self._with_offer(choices, offer, bound, values)
                taken.append(offer.name)
            if choices:
                self.adopt(bound, self.compiled(bound, choices, values))
            bound.tuner = None
            bound.run(values)

    with (
        mock.patch.object(binding, "Tuner", Forcer),
        mock.patch.object(offers, "FEWEST_ITERATIONS", 1),
        mock.patch.object(schedule, "FEWEST_JAMMED", 1),
    ):
        yield taken
