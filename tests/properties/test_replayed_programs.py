"""Random sequences of launches, with replay against without. scripts/check_replay.py makes the long run."""

import numpy as np
from launch_sequences import check
from seeds import seeds

import lanewise as ti


def test_replay_and_fusion_change_no_bit(init):
    batches, fusions = np.sum([check(seed, init) for seed in seeds(0, 7 if init() == ti.cpu else 4)], axis=0)
    assert batches and fusions
