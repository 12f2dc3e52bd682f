"""Decodes the PTX that NVRTC prints into the tables that `machine.cpp` runs. What it does not know, it refuses."""

import ctypes
import re
import struct
from typing import NamedTuple

import numpy as np

_INSTRUCTION = struct.Struct("<5B cB cB 3x 3I 6I q")
_TOKEN = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|([^;]+);)")
_FUNCTION = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*\(([^)]*)\)[^{;]*\{\n(.*?)\n\n\}", re.DOTALL)
_GLOBAL = re.compile(r"^\.(?:global|const) ([^=;]+?)(?: = \{?([^;}]*)\}?)?;", re.MULTILINE)
_DECLARATION = re.compile(r"(?:\.align (\d+)\s+)?\.[bsuf](\d+)\s+(?:\.ptr.*?\.align \d+\s+)?([\w$]+)(?:\[(\d+)\])?")
_TYPE = re.compile(r"[bsuf](8|16|32|64)|pred")

# The first places of a frame: 0, 1, a place for unwanted results, and the special registers.
_ZERO, _ONE, _DISCARD = 0, 1, 2
_FIXED = {"_": _DISCARD, "%tid.x": 3, "%ntid.x": 4, "%ctaid.x": 5, "%nctaid.x": 6, "%laneid": 7}
_FIXED["%nctaid.z"] = _ONE

_SYNONYMS = {"param": "local", "const": "global", "nan": "num", "approx": "none"}
_UNSIGNED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_IGNORED = {"uni", "sync", "red", "gl", "cta", "gpu", "sys", "sc", "acq_rel", "wrap", "warp", "relaxed"}


class Function(ctypes.Structure):
    _fields_ = [
        ("code", ctypes.c_char_p),
        ("registers", ctypes.c_uint32),
        ("constant_count", ctypes.c_uint32),
        ("constants", ctypes.c_char_p),
        ("symbol_count", ctypes.c_uint32),
        ("local_bytes", ctypes.c_uint32),
        ("symbols", ctypes.c_char_p),
        ("result_bytes", ctypes.c_uint32),
        ("argument_bytes", ctypes.c_uint32),
    ]


class Entry(NamedTuple):
    number: int
    #: The offset and size of each parameter.
    parameters: list
    max_threads: int


def _round_up(size, multiple):
    return -(-size // multiple) * multiple


def _declared(text):
    """The name and the size in bytes."""
    _, bits, name, count = _DECLARATION.search(text).groups()
    return name, int(bits) // 8 * int(count or 1)


class Module:
    def __init__(self, text, vocabulary, allocate):
        """`allocate(data)` gives the address of a global variable."""
        self.text = text = re.sub(r"//.*", "", text)
        self.words = [{word: number for number, word in enumerate(part.split())} for part in vocabulary.split("|")]
        self.addresses = dict.fromkeys(re.findall(r"\.extern \.shared .* (\w+)\[\];", text), 0)
        for declaration, values in _GLOBAL.findall(text):
            name, size = _declared(declaration)
            element = np.dtype(f"u{int(_DECLARATION.search(declaration)[2]) // 8}")
            data = np.array([int(value) for value in values.split(",") if value], element).tobytes()
            self.addresses[name] = allocate(data.ljust(size, b"\0"))
        found = list(_FUNCTION.finditer(text))
        self.numbers = {match[3]: number for number, match in enumerate(found)}
        decoders = [_Decoder(self, match) for match in found]
        self._kept = [decoder.function() for decoder in decoders]
        self.functions = (Function * len(found))(*self._kept)
        self.entries = {}
        for match, decoder in zip(found, decoders):
            if match[1] == "entry":
                limit = re.search(r"\.maxntid (\d+)", text[match.start() : match.start(5)])
                self.entries[match[3]] = Entry(
                    self.numbers[match[3]], decoder.parameters, int(limit[1]) if limit else 1024
                )


class _Decoder:
    def __init__(self, module, match):
        self.module = module
        self.constants = [0, 1, *[0] * len(_FIXED)]
        self.constant_places = {0: _ZERO, 1: _ONE}
        self.symbols = []
        self.scopes = [dict(_FIXED)]
        # Registers are numbered -1, -2 and so on, until the number of constants is known.
        self.register_count = 0
        self.local_bytes = self.most_local_bytes = 0
        self.instructions = []
        self.labels = {}
        self.tables = {}
        if match[2]:
            self.declare_memory(match[2])
        self.result_bytes = self.local_bytes
        self.parameters = [self.declare_memory(text) for text in match[4].split(",") if text.strip()]
        self.argument_bytes = self.local_bytes - self.result_bytes
        self.decode(match[5], module.text.count("\n", 0, match.start(5)) + 1)

    def declare_memory(self, text):
        """Every variable is aligned alike, so that a call's arguments lie as its callee's parameters do."""
        name, size = _declared(text)
        offset = self.local_bytes
        self.local_bytes += _round_up(size, 16)
        self.most_local_bytes = max(self.most_local_bytes, self.local_bytes)
        self.scopes[-1][name] = len(self.constants)
        self.symbols.append(len(self.constants))
        self.constants.append(offset)
        return offset, size

    def new_register(self):
        self.register_count += 1
        return -self.register_count

    def constant(self, value):
        value %= 1 << 64
        if value not in self.constant_places:
            self.constant_places[value] = len(self.constants)
            self.constants.append(value)
        return self.constant_places[value]

    def place(self, text):
        for scope in reversed(self.scopes):
            if text in scope:
                return scope[text]
        if text in self.module.addresses:
            return self.constant(self.module.addresses[text])
        if text[:2] in ("0f", "0d", "0F", "0D"):
            return self.constant(int(text[2:], 16))
        if text[0] in "-0123456789":
            return self.constant(int(text.rstrip("U"), 0))
        if not re.fullmatch(r"%(p|rs|r|rd|f|fd|h)\d+", text):
            raise NotImplementedError(f"the operand {text}")
        return self.scopes[0].setdefault(text, self.new_register())

    def decode(self, body, line):
        outer_bytes, position = [], 0
        for match in _TOKEN.finditer(body):
            brace, label, statement = match.groups()
            line += body.count("\n", position, match.start(match.lastindex))
            position = match.start(match.lastindex)
            if brace == "{":
                self.scopes.append({})
                outer_bytes.append(self.local_bytes)
            elif brace:
                self.scopes.pop()
                self.local_bytes = outer_bytes.pop()
            elif label:
                self.labels[label] = len(self.instructions)
            elif statement.startswith(".reg"):
                names = [name.strip() for name in statement.split(None, 2)[2].split(",")]
                self.scopes[-1].update({name: self.new_register() for name in names if "<" not in name})
            elif statement.startswith((".local", ".param")):
                self.declare_memory(statement)
            elif statement.startswith(".branchtargets"):
                self.tables[next(reversed(self.labels))] = re.findall(r"\$\w+", statement)
            elif not statement.startswith(".pragma"):
                self.instruction(statement, line)

    def instruction(self, statement, line):
        guard, flags = _ONE, set()
        if statement[0] == "@":
            condition, statement = statement.split(None, 1)
            guard = self.place(condition.lstrip("@!"))
            flags |= {"negated"} if condition[1] == "!" else set()
        name, *rest = statement.split(None, 1)
        opcode, *suffixes = name.split(".")
        text = rest[0] if rest else ""
        if opcode in ("addc", "subc", "madc"):
            opcode = opcode[:-1]
            flags.add("carry")
        if opcode in ("atom", "red"):
            flags.add("volatile")
        if opcode == "bar":
            flags.add("aligned")
        opcode = (
            "syncwarp"
            if "warp" in suffixes
            else {"barrier": "bar", "fence": "membar", "exit": "ret"}.get(opcode, opcode)
        )
        fields = self.suffixes(opcode, suffixes, flags, name)
        opcode, places, offset = self.operands(opcode, text, fields)
        self.instructions.append((opcode, fields, flags, line, guard, places, offset))
        if opcode == "brx":
            for target in self.tables[text.split(",")[1].strip()]:
                self.instruction(f"bra {target}", line)

    def suffixes(self, opcode, suffixes, flags, name):
        _, modes, known_flags, spaces, roundings = self.module.words
        fields = {"mode": "none", "space": "generic", "rounding": "rn", "count": 1, "types": []}
        for suffix in suffixes:
            if opcode in ("setp", "set"):
                if suffix in ("equ", "neu", "ltu", "leu", "gtu", "geu", "nan"):
                    flags.add("unordered")
                    suffix = suffix.removesuffix("u")
                suffix = _UNSIGNED_COMPARISONS.get(suffix, suffix)
            suffix = _SYNONYMS.get(suffix, suffix)
            if _TYPE.fullmatch(suffix):
                fields["types"].append(
                    (b"u", 1) if suffix == "pred" else (suffix[0].replace("b", "u").encode(), int(suffix[1:]))
                )
            elif suffix in modes and fields["mode"] == "none":
                fields["mode"] = suffix
            elif suffix in known_flags:
                flags.add(suffix)
            elif suffix in spaces:
                fields["space"] = suffix
            elif suffix.removesuffix("i") in roundings:
                fields["rounding"] = suffix[:2]
                flags |= {"integral"} if suffix[2:] else set()
            elif suffix in ("v2", "v4"):
                fields["count"] = int(suffix[1])
            elif suffix not in _IGNORED:
                raise NotImplementedError(name)
        return fields

    def operands(self, opcode, text, fields):
        """Puts the operands in the order that the machine expects."""
        names = re.findall(r"[^\s,{}()\[\]|]+", text)
        if opcode == "bra":
            return opcode, [], names[0]
        if opcode == "brx":
            return opcode, [self.place(names[0])], 0
        if opcode == "call":
            callee = next(position for position, name in enumerate(names) if name in self.module.numbers)
            result = self.place(names[0]) if callee else _ZERO
            return (
                opcode,
                [result, *map(self.place, names[callee + 1 : callee + 2])],
                self.module.numbers[names[callee]],
            )
        offset = 0
        for position, name in enumerate(names):
            if "+" in name:
                names[position], distance = name.split("+")
                offset = int(distance)
        places = [self.place(name) for name in names]
        if opcode in ("ld", "atom"):
            places.insert(0, places.pop(fields["count"]))
        elif opcode == "mov" and "{" in text:
            fields["count"] = len(places) - 1
            opcode, places = ("unpack", [places[-1], *places[:-1]]) if text.lstrip()[0] == "{" else ("pack", places)
        elif opcode == "bar" and fields["mode"] == "none":
            places.insert(0, _DISCARD)
        elif opcode == "shfl":
            places.append(places.pop(1) if "|" in text else _DISCARD)
        elif opcode in ("vote", "redux", "syncwarp"):
            places = [*(places[:-1] or [_DISCARD, _ZERO]), _ZERO, _ZERO, places[-1]]
        return opcode, places, offset

    def function(self):
        opcodes, modes, known_flags, spaces, roundings = self.module.words
        first_register = len(self.constants)
        code = []
        for opcode, fields, flags, line, guard, places, offset in self.instructions:
            if opcode not in opcodes:
                raise NotImplementedError(opcode)
            kind, source = [*fields["types"], (b"u", 64), (b"u", 64)][:2]
            places = [place if place >= 0 else first_register - 1 - place for place in (guard, *places)]
            code.append(
                _INSTRUCTION.pack(
                    opcodes[opcode],
                    modes[fields["mode"]],
                    spaces[fields["space"]],
                    roundings[fields["rounding"]],
                    fields["count"],
                    *kind,
                    *source,
                    sum(1 << known_flags[flag] for flag in flags),
                    line,
                    *places,
                    *[_ZERO] * (7 - len(places)),
                    self.labels[offset] if isinstance(offset, str) else offset,
                )
            )
        return Function(
            b"".join(code),
            first_register + self.register_count,
            first_register,
            np.array(self.constants, np.uint64).tobytes(),
            len(self.symbols),
            self.most_local_bytes,
            np.array(self.symbols, np.uint32).tobytes(),
            self.result_bytes,
            self.argument_bytes,
        )
