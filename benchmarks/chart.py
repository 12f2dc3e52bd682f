#!/usr/bin/env python3
"""Draw the chart of each performance page from the speed-ups in its tables."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
#: A row that starts with a workload and its speed-up.
ROW = re.compile(r"^\| `(\w+)` \| \**([\d.]+)x", re.MULTILINE)
#: Each page, with the heading at which its chart's tables end and the device.
PAGES = {
    "performance": ("## Sixteen cores", "two CPU cores"),
    "gpu-performance": ("## Transfers", "an H200, with CUDA"),
}
TICKS = (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200)
WIDTH, ROW_HEIGHT, TOP = 760, 16, 52


def position(ratio: float) -> float:
    return 280 + 175 * math.log10(ratio)


def draw(page: str, end: str, device: str) -> None:
    found = ROW.findall((DOCS / f"{page}.md").read_text(encoding="utf-8").partition(end)[0])
    rows = sorted(((float(ratio), name) for name, ratio in found), reverse=True)
    bottom = TOP + ROW_HEIGHT * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 10}" font-family="sans-serif" '
        'font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-size="15">Speed against Taichi 1.7.4 on {device}</text>',
    ]
    for tick in TICKS:
        x = f"{position(tick):.0f}"
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{"black" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 8}" text-anchor="middle">{tick}x</text>')
    for number, (ratio, name) in enumerate(rows):
        y, (left, right) = TOP + ROW_HEIGHT * number, sorted((position(1), position(ratio)))
        colour = "#2a6fb0" if ratio >= 1 else "#c8452d"
        parts.append(f'<text x="150" y="{y + 11}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left:.0f}" y="{y + 1}" width="{right - left:.0f}" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{right + 4:.0f}" y="{y + 11}">{ratio:g}x</text>')
    (DOCS / f"{page}.svg").write_text("\n".join([*parts, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    for page, (end, device) in PAGES.items():
        draw(page, end, device)
