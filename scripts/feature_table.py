"""Write the table of features by back end into docs/back-ends.md, from the back ends' own capability data."""

import re
from pathlib import Path

from lanewise._compiler.offline import offline_target
from lanewise._devices.features import describe
from lanewise._ir.target import Options

PAGE = Path(__file__).resolve().parent.parent / "docs" / "back-ends.md"
ARCHS = {"cpu": "CPU", "cuda": "CUDA", "vulkan": "Vulkan", "metal": "Metal"}


def table() -> str:
    columns = [describe(offline_target(arch, Options()).capabilities) for arch in ARCHS]
    rows = [["Feature", *ARCHS.values()], ["---"] * (1 + len(ARCHS))]
    rows += [[feature, *[column[feature] for column in columns]] for feature in columns[0]]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def updated(page: str) -> str:
    return re.sub(r"(?m)^\| Feature \|.*\n(\|.*\n)*", table(), page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
