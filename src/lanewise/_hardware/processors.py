"""A kind of CPU, in the words of LLVM."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Processor:
    triple: str
    cpu: str
    features: str

    @property
    def architecture(self) -> str:
        return self.triple.split("-")[0].replace("arm64", "aarch64")

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")
