"""Links a shader with the functions of `helpers.wgsl` and with those that were printed for it."""

import functools
import re
from collections.abc import Mapping
from importlib import resources
from string import Template

_CALL = re.compile(r"\b([a-z][a-z0-9_]*)\(")


@functools.cache
def _library(file: str) -> dict[str, str]:
    functions = {}
    for entry in resources.files(__package__).joinpath(file).read_text("utf-8").split("\n\n")[1:]:
        types = re.search(r"// \[(.*)\]", entry)
        code = Template(re.sub(r"(?m)^ *//.*\n", "", entry).strip())
        for name in types[1].split() if types else [""]:
            text = code.substitute(T=name, U=f"u{name[1:]}")
            functions[_CALL.findall(text)[0]] = text
    return functions


def called_by(code: str, printed: Mapping[str, str], forces_fast_math: bool) -> list[str]:
    """The text of each function that the code calls, directly or not."""
    available = {**_library("helpers.wgsl"), **(_library("fast_math.wgsl") if forces_fast_math else {}), **printed}
    texts = [code]
    for text in texts:
        texts.extend(available.pop(name) for name in _CALL.findall(text) if name in available)
    return texts[1:]
