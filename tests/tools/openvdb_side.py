"""What test_vdb.py runs in a Python that has OpenVDB: `openvdb_side.py FUNCTION FOLDER`."""

import json
import sys
from pathlib import Path

import numpy as np

try:
    import openvdb as vdb
except ImportError:  # its name before version 12
    import pyopenvdb as vdb


def described(grid, probes=()):
    cells = [
        [*(np.array(item.min) + step).tolist(), *np.ravel(item.value).astype(float).tolist()]
        for item in grid.citerOnValues()
        for step in np.ndindex(*(np.subtract(item.max, item.min) + 1))
    ]
    accessor = grid.getConstAccessor()
    return {
        "cells": sorted(cells),
        "class": grid.metadata.get("class", "unknown"),
        "background": grid.background,
        "world": grid.transform.indexToWorld((1, 2, 3)),
        "probes": [accessor.getValue(tuple(probe)) for probe in probes],
    }


def read(folder):
    """Describes each file, with its values at the indices in probes.json."""
    probes = json.loads((folder / "probes.json").read_text())
    return {
        path.stem: {grid.name: described(grid, probes) for grid in vdb.readAll(str(path))[0]}
        for path in folder.glob("*.vdb")
    }


def write(folder):
    sphere = vdb.createLevelSetSphere(2.0, (0.0, 1.0, -1.0), 0.25)
    half = sphere.deepCopy()
    half.saveFloatAsHalf = True
    instance = sphere.copy()
    instance.transform = vdb.createLinearTransform([[0, 2, 0, 0], [-1, 0, 0, 0], [0, 0, 3, 0], [4, 5, 6, 1]])
    tiled = vdb.FloatGrid(1.5)
    tiled.fill((-9, -8, -8), (8, 7, 7), 0.25)
    accessor = tiled.getAccessor()
    for leaf in range(1, 5):  # leaves with more and more inactive values
        accessor.setValueOn((5000, 8 * leaf, 7), leaf)
        for other in range(leaf):
            accessor.setValueOff((5001, 8 * leaf, other), 10 + other)
    flow, flags = vdb.Vec3SGrid(), vdb.BoolGrid()
    flow.copyFromArray(np.random.default_rng(0).random((9, 3, 4, 3), np.float32), (-4100, 0, 0))
    flow.transform = vdb.createLinearTransform(0.5)
    flow.transform.postTranslate((1, 2, 3))
    flags.fill((0, 0, 0), (9, 7, 7), True)
    flags.getAccessor().setValueOn((-1, 2, 3), False)
    grids = {"sphere": sphere, "half": half, "instance": instance, "tiled": tiled, "flow": flow, "flags": flags}
    grids |= {"empty": vdb.FloatGrid(), "flow[1]": flow.deepCopy()}
    for name, grid in grids.items():
        grid.name = name.removesuffix("[1]")
    vdb.write(str(folder / "theirs.vdb"), list(grids.values()))
    vast = vdb.FloatGrid()
    vast.fill((0, 0, 0), (4095, 4095, 4095), 1.0)
    frustum = vdb.FloatGrid()
    frustum.transform = vdb.createFrustumTransform((0, 0, 0), (9, 9, 9), 0.5, 2.0)
    vast.name, frustum.name = "vast", "frustum"
    vdb.write(str(folder / "odd.vdb"), [frustum, vast])
    grids["half"] = vdb.read(str(folder / "theirs.vdb"), "half")
    return {name: described(grid) for name, grid in grids.items()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]))))
