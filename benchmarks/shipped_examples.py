#!/usr/bin/env python3
"""Run the examples of the installed Taichi under Taichi and under `lanewise run`, and compare what they leave.

    same     the pictures, printed text and files agree, up to rounding
    alike    the program is random, and lanewise is about as near to Taichi as Taichi is to itself with other seeds
    DIFFERS  neither of those
    FAILS    lanewise raised an error

Both draw from one generator, so that even random programs must be the same. For that, Taichi runs on one thread, and
lanewise runs in order the loops that draw; its other loops keep their lanes and threads. With --own-random each uses
its own generator and all loops are parallel. That is the way to time them and to test a GPU, but "alike" is weak.

Times are milliseconds of CPU time, as lanewise's/Taichi's, with no disk cache. "start" is what the first frame takes
beyond a steady one, which is mostly compiling; for a program with no window it is the whole run. "step" and "drawing"
are the two parts of a steady frame.
"""

import argparse
import dataclasses
import importlib.util
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

DRIVER = Path(__file__).resolve().with_name("shipped_example_driver.py")
TIME_LIMIT = 900

OUT_OF_SCOPE = {
    "Taichi's private modules": r"\b(ti|taichi)\._(?!lib\b)\w",
    "a download": r"\bimport wget\b",
    "textures": r"\bti\.Texture\b",
    "ti.aot": r"\bti\.aot\b",
    "ti.Mesh": r"\bti\.Mesh\b",
}
# These use ti.ui only on request.
ARGUMENTS = {"simulation/implicit_fem": "--gui ggui", "simulation/implicit_mass_spring": "--use-ggui"}
NOT_PROGRAMS = {"patterns"}

DEFAULT_FRAMES = 20
# Fewer for the slow and the chaotic, and more for those where little happens at first.
FRAMES = {
    "algorithm/marching_squares": 4,
    "algorithm/mgpcg": 5,
    "algorithm/poisson_disk_sampling": 5,
    "autodiff/diff_sph/diff_sph": 2,
    "features/gui/fullscreen": 3,
    "features/sparse/taichi_bitmasked": 100,
    "ggui_examples/fractal3d_ggui": 2,
    "ggui_examples/mass_spring_3d_ggui": 3,
    "ggui_examples/mpm128_ggui": 10,
    "ggui_examples/mpm3d_ggui": 2,
    "ggui_examples/stable_fluid_ggui": 4,
    "machine_learning/differential_evolution": 10,
    "real_func/algorithm/marching_squares": 4,
    "real_func/algorithm/poisson_disk_sampling": 5,
    "real_func/rendering/cornell_box": 1,
    "rendering/cornell_box": 1,
    "rendering/sdf_renderer": 1,
    "simulation/comet": 60,
    "simulation/euler": 5,
    "simulation/fem128": 100,
    "simulation/fem99": 100,
    "simulation/implicit_fem": 5,
    "simulation/mpm128": 100,
    "simulation/mpm3d": 10,
    "simulation/mpm99": 100,
    "simulation/pbf2d": 22,
    "simulation/stable_fluid": 15,
}
# Rounding changes how many numbers a path draws, and a shared generator is then out of step.
NEEDS_OWN_RANDOM = {"real_func/rendering/cornell_box", "rendering/cornell_box", "rendering/sdf_renderer"}
# These do nothing until the mouse is used.
DRAGGED = {"features/gui/keyboard", "simulation/eulerfluid2d", "simulation/stable_fluid", "simulation/waterwave"}
DRAGGED |= {"ggui_examples/stable_fluid_ggui"}

# Differences are fractions of the pictures' contrast, or of the numbers' size.
ROUNDING = 0.02
OWN_ROUNDING = {
    # It shows white noise after a JPEG, where two encoders of one quality round differently.
    "features/gui/gui_image_io": 0.04,
    # Their colours are the last bits of a sine.
    "algorithm/poisson_disk_sampling": 0.09,
    "real_func/algorithm/poisson_disk_sampling": 0.09,
    # Taichi's particles are shaded discs and ours are spheres, and meshes are shaded a little differently.
    "autodiff/diff_sph/diff_sph": 0.1,
    "ggui_examples/mass_spring_3d_ggui": 0.04,
    "ggui_examples/mpm3d_ggui": 0.18,
    "simulation/implicit_fem": 0.04,
}
OTHER_SEEDS = range(1, 7)
SPREAD_ALLOWANCE = 1.5
THUMBNAIL = (64, 64)

NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")
# Blank lines, and what the libraries themselves say.
BANNER = re.compile(r"(\x1b\[[\d;]*m)*(\[(Taichi|lanewise|[IWE] \d)|Unknown type|$)")


@dataclasses.dataclass
class Run:
    """One finished run of an example. Its folder holds all that it wrote."""

    folder: Path

    @property
    def error(self) -> str | None:
        if (self.folder / "finished").exists():
            return None
        return ((self.folder / "stderr").read_text(errors="replace").strip().splitlines() or ["killed"])[-1]

    @property
    def milliseconds(self) -> np.ndarray:
        return 1e3 * np.loadtxt(self.folder / "cpu_times")

    def results(self) -> list[Path]:
        paths = (path for path in self.folder.rglob("*") if path.suffix in (".png", ".ply") or path.name == "stdout")
        return sorted(path.relative_to(self.folder) for path in paths)


def find_examples() -> dict[str, Path]:
    taichi = importlib.util.find_spec("taichi")
    if taichi is None:
        sys.exit("The examples come with Taichi: pip install taichi")
    root = Path(taichi.origin).parent / "examples"
    paths = {path.relative_to(root).with_suffix("").as_posix(): path for path in sorted(root.rglob("*.py"))}
    return {name: path for name, path in paths.items() if name not in NOT_PROGRAMS}


def reasons_to_leave_out(path: Path) -> list[str]:
    source = path.read_text(encoding="utf-8")
    return [what for what, sign in OUT_OF_SCOPE.items() if re.search(sign, source)]


def execute(command: list[str], folder: Path) -> Run:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    environment = {**os.environ, "TI_SKIP_VERSION_CHECK": "ON", "TI_OFFLINE_CACHE": "0"}
    # The run has its own working folder, from which a relative search path would find nothing.
    search_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path))
    with open(folder / "stdout", "w") as out, open(folder / "stderr", "w") as errors:
        try:
            process = subprocess.run(
                command, cwd=folder, env=environment, stdout=out, stderr=errors, timeout=TIME_LIMIT
            )
        except subprocess.TimeoutExpired:
            print(f"took over {TIME_LIMIT} s", file=errors)
        else:
            if process.returncode == 0:
                (folder / "finished").touch()
    return Run(folder)


def picture_difference(ours: Path, theirs: Path) -> float:
    with Image.open(ours) as first, Image.open(theirs) as second:
        if first.size != second.size:
            return math.inf
        a, b = (np.asarray(p.convert("RGB").resize(THUMBNAIL, Image.Resampling.BOX), float) for p in (first, second))
    contrast = np.abs(b - np.median(b, axis=(0, 1))).mean()
    return np.abs(a - b).mean() / max(contrast, 0.1)


def words_and_numbers(path: Path) -> tuple[list[str], np.ndarray]:
    if path.suffix == ".ply" and b"format binary" in (data := path.read_bytes()):
        header, _, body = data.partition(b"end_header\n")
        return header.decode().split(), np.frombuffer(body, np.uint8).astype(float)
    lines = [line for line in path.read_text(errors="replace").splitlines() if not BANNER.match(line)]
    # Parallel loops print in any order.
    rows = sorted((NUMBER.sub("#", line).split(), [float(n) for n in NUMBER.findall(line)]) for line in lines)
    return [word for words, _ in rows for word in words], np.array([n for _, numbers in rows for n in numbers])


def text_difference(ours: Path, theirs: Path) -> float:
    (our_words, a), (their_words, b) = words_and_numbers(ours), words_and_numbers(theirs)
    if our_words != their_words or a.shape != b.shape:
        return math.inf
    # Each number counts by its own size, down to where a converged residual is only rounding.
    return float((np.abs(a - b) / np.maximum(np.maximum(np.abs(a), np.abs(b)), 1e-3)).max(initial=0))


def differences(ours: Run, theirs: Run) -> dict[str, float]:
    """The largest difference in each kind of result."""
    if ours.results() != theirs.results():
        return {"files": math.inf}
    largest: dict[str, float] = {}
    for path in theirs.results():
        kind, measure = ("picture", picture_difference) if path.suffix == ".png" else ("text", text_difference)
        largest[kind] = max(largest.get(kind, 0.0), measure(ours.folder / path, theirs.folder / path))
    return largest


def timings(ours: Run, theirs: Run) -> str:
    parts = zip(("start", "step", "drawing"), ours.milliseconds, theirs.milliseconds, strict=True)
    return ", ".join(f"{part} {a:.1f}/{b:.1f}" for part, a, b in parts if b)


def compare(name: str, path: Path, options: argparse.Namespace) -> tuple[str, str]:
    """The verdict on one example, and the evidence."""
    own_random = options.own_random or name in NEEDS_OWN_RANDOM
    folder = options.output.resolve() / ("own" if own_random else "shared") / name
    driver = [str(DRIVER), str(path), "--frames", str(FRAMES.get(name, DEFAULT_FRAMES))]
    driver += [f"--arguments={ARGUMENTS.get(name, '')}"]
    driver += ["--drag"] * (name in DRAGGED) + ["--shared-random"] * (not own_random)

    def reference(seed: int) -> Run:
        earlier = folder / f"taichi{seed}"
        if options.reuse and (earlier / "finished").exists():
            return Run(earlier)
        serial = ["--serial"] * (not own_random)
        return execute([sys.executable, *driver, *serial, "--arch", "cpu", "--seed", str(seed)], earlier)

    theirs = reference(0)
    if theirs.error:
        return "left out", f"fails under Taichi: {theirs.error}"
    ours = execute([sys.executable, "-m", "lanewise", "run", *driver, "--arch", options.arch], folder / "lanewise")
    if ours.error:
        return "FAILS", ours.error
    found = differences(ours, theirs)
    evidence = f"{timings(ours, theirs)}; " + ", ".join(f"{kind} {value:.3f}" for kind, value in found.items())
    rounding = OWN_ROUNDING.get(name, ROUNDING)
    beyond_rounding = [kind for kind, difference in found.items() if not difference <= rounding]
    if not beyond_rounding:
        return "same", evidence
    if not own_random or "files" in found:
        return "DIFFERS", evidence
    spread = dict.fromkeys(beyond_rounding, 0.0)
    for seed in OTHER_SEEDS:
        between_seeds = differences(reference(seed), theirs)
        spread = {kind: max(value, between_seeds.get(kind, 0.0)) for kind, value in spread.items()}
        is_alike = all(found[kind] <= SPREAD_ALLOWANCE * value < math.inf for kind, value in spread.items())
        if is_alike or not any(spread.values()):
            break
    evidence += "; between seeds " + ", ".join(f"{kind} {value:.3f}" for kind, value in spread.items())
    return "alike" if is_alike else "DIFFERS", evidence


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="only the examples whose paths contain one of these")
    parser.add_argument("--arch", default="cpu", help="lanewise's back end; Taichi always runs on the CPU")
    parser.add_argument("--own-random", action="store_true", help="each uses its own generator, in parallel")
    parser.add_argument("--output", type=Path, default="build/shipped_examples", help="where the results are kept")
    parser.add_argument("--reuse", action="store_true", help="keep Taichi's results from an earlier run")
    options = parser.parse_args()
    if options.arch != "cpu" and not options.own_random:
        parser.error("a GPU cannot draw in order, so it needs --own-random")
    examples = {n: p for n, p in find_examples().items() if any(part in n for part in options.names or [""])}
    if not examples:
        parser.error(f"no example matches {' or '.join(options.names)}")

    verdicts = []
    for name, path in examples.items():
        reasons = reasons_to_leave_out(path)
        verdict, evidence = ("left out", "uses " + ", ".join(reasons)) if reasons else compare(name, path, options)
        verdicts.append(verdict)
        print(f"{name:46} {verdict:8}  {evidence}", flush=True)
    print(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts))))
    return int("FAILS" in verdicts or "DIFFERS" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
