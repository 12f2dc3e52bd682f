"""Show how a change alters the code that is generated for the benchmarks: `python scripts/source_diff.py main`.

It runs one step of each workload on the CPU, under the working tree and under the given commit, and compares what
`ti.inspect` prints for every kernel that was called, on each target. No GPU is needed. The exit status is 1 if anything
differs, so a refactoring can be checked with it.
"""

import argparse
import difflib
import importlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SUITES = ["workloads", "applications", "idioms", "irregular", "frames", "more_frames"]
TARGETS = ["cpu", "cuda", "vulkan", "metal"]


def generated_sources(targets: list[str], wanted: list[str]) -> dict[str, str]:
    """By workload, kernel and target. It uses only public names, so that it works with any commit."""
    import lanewise as ti

    calls: dict[Any, tuple] = {}
    decorate, tape = ti.kernel, ti.ad.Tape
    taped: set[Any] = set()
    is_taping = False

    def watched(function: Callable) -> Callable:
        kernel = decorate(function)

        def call(*args: Any) -> Any:
            calls.setdefault(kernel, args)
            if is_taping:
                taped.add(kernel)
            return kernel(*args)

        return call

    class WatchedTape(tape):
        def __enter__(self) -> Any:
            nonlocal is_taping
            is_taping = True
            return super().__enter__()

    ti.kernel, ti.ad.Tape = watched, WatchedTape
    sys.path.insert(0, str(ROOT / "benchmarks"))
    sources = {}
    for workload in [one for suite in SUITES for one in importlib.import_module(suite).WORKLOADS]:
        if wanted and workload.__name__ not in wanted:
            continue
        ti.init(ti.cpu)
        calls.clear()
        is_taping = False
        step, _ = workload(False)
        step()
        for number, (kernel, args) in enumerate(list(calls.items())):
            for suffix, variant in [("", kernel), *([(".grad", kernel.grad)] if kernel in taped else [])]:
                for target in targets:
                    try:
                        text = ti.inspect(variant, *args, arch=getattr(ti, target)).source
                    except ti.TaichiCompilationError as error:  # Metal has no f64
                        text = str(error)
                    sources[f"{workload.__name__}/{number}.{kernel.__name__}{suffix}/{target}"] = text
    return sources


def start(source_folder: Path, output: Path, options: argparse.Namespace) -> subprocess.Popen:
    command = [sys.executable, __file__, "--write", str(output), "--targets", options.targets, "--only", *options.only]
    environment = os.environ | {"PYTHONPATH": str(source_folder), "TI_MODULE": "lanewise", "LANEWISE_VERIFY": "0"}
    return subprocess.Popen(command, env=environment)


def compare(old: dict[str, str], new: dict[str, str], shows_lines: bool) -> int:
    """Gives the number of sources that differ."""
    changed = [name for name in sorted(old | new) if old.get(name) != new.get(name)]
    for name in changed:
        before, after = (side.get(name, "").splitlines() for side in (old, new))
        if shows_lines:
            print("\n".join(difflib.unified_diff(before, after, f"old/{name}", f"new/{name}", lineterm="")))
        else:
            print(f"{name}: {len(before)} lines, now {len(after)}")
    print(f"{len(changed)} of {len(old | new)} generated sources differ.")
    return len(changed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD", help="what the working tree is compared with")
    parser.add_argument("--targets", default=",".join(TARGETS), help="with commas between")
    parser.add_argument("--only", nargs="*", default=[], metavar="WORKLOAD")
    parser.add_argument("--names", action="store_true", help="list the sources that differ, without their lines")
    parser.add_argument("--write", type=Path, help="only write the sources of the importable lanewise to this file")
    options = parser.parse_args()
    if options.write:
        options.write.write_text(json.dumps(generated_sources(options.targets.split(","), options.only)))
        return 0
    archive = subprocess.run(["git", "archive", options.commit, "src"], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        return 2
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(scratch, filter="data")
        old, new = Path(scratch, "old.json"), Path(scratch, "new.json")
        processes = [start(Path(scratch, "src"), old, options), start(ROOT / "src", new, options)]
        if any([process.wait() for process in processes]):  # noqa: C419  # both must end before the folder goes
            return 2
        return bool(compare(json.loads(old.read_text()), json.loads(new.read_text()), not options.names))


if __name__ == "__main__":
    sys.exit(main())
