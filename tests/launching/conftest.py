import pytest
from eager_replay import eager_replay


@pytest.fixture
def eager(init):
    """Starts a back end that replays and fuses as soon as it can. Gives the arch."""
    with eager_replay():
        yield init()
