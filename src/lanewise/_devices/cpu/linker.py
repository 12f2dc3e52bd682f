"""Puts machine code into the process. LLVM's linker aborts where it fails, so all that it needs is checked first."""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import llvmlite.binding as llvm

from ..._compiler.cpu.llvm import Machine
from ..._errors import TaichiRuntimeError
from ..._system.threads import with_room_to_compile

_ELF, _MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"
_SHT_SYMTAB = _LC_SYMTAB = 2
#: LLVM calls these, and a process need not have them: the first three on x86 without F16C, and the last for Apple.
_OWN_ROUTINES = ("__extendhfsf2", "__truncsfhf2", "__truncdfhf2", "memset_pattern16")


def _name_at(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()


def _elf_imports(code: bytes) -> Iterator[str]:
    table, count = struct.unpack_from("<Q12xH", code, 40)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", code[table : table + 64 * count]))
    for kind, start, size, link in sections:
        if kind == _SHT_SYMTAB:
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + size]):
                if name and not section:
                    yield _name_at(code, sections[link][1] + name)


def _mach_o_imports(code: bytes) -> Iterator[str]:
    position = 32
    for _ in range(*struct.unpack_from("<I", code, 16)):
        command, size, start, count, names = struct.unpack_from("<5I", code, position)
        position += size
        if command == _LC_SYMTAB:
            for name, kind in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if kind == 1:  # external, and in no section
                    yield _name_at(code, names + name)


def imports_of(code: bytes) -> dict[str, str]:
    """The symbols that an object file leaves undefined, each with its name in C."""
    if code.startswith(_MACH_O):
        return {symbol: symbol.removeprefix("_") for symbol in _mach_o_imports(code)}
    return {symbol: symbol for symbol in _elf_imports(code) if symbol != "_GLOBAL_OFFSET_TABLE_"}


@functools.cache
def _system_libraries() -> list[ctypes.CDLL]:
    return [ctypes.CDLL(name) for name in (("ucrtbase", "kernel32", "ntdll") if sys.platform == "win32" else (None,))]


@functools.cache
def _own_routines() -> LinkedCode:
    source = Path(__file__).with_name("routines.ll").read_text()
    return LinkedCode(Machine.host().object_code(source), {}, _OWN_ROUTINES)


def _system_address(name: str) -> int:
    if name in _OWN_ROUTINES:
        return _own_routines().address(name)
    for library in _system_libraries():
        if hasattr(library, name):
            return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    raise TaichiRuntimeError(f"The machine code cannot be linked: it calls {name}, which this system does not have.")


def _check_can_link(code: bytes, machine: Machine) -> None:
    if not code.startswith(_MACH_O if machine.is_apple else _ELF):
        raise TaichiRuntimeError(f"The machine code cannot be linked: it is not in the format of {machine.triple}.")
    try:
        llvm.check_jit_execution()
        mmap.mmap(-1, 2 * len(code) + (1 << 20)).close()
    except OSError as error:
        raise TaichiRuntimeError(f"The machine code cannot be linked: {error}") from None


class LinkedCode:
    """Machine code that has been linked into the process. It is unloaded with this object."""

    def __init__(self, code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> None:
        """What is not among `imports` comes from the system's C library."""
        machine = Machine.host()
        _check_can_link(code, machine)
        addresses = {symbol: imports.get(name) or _system_address(name) for symbol, name in imports_of(code).items()}
        with_room_to_compile(lambda: self._link(code, machine, addresses, exports))

    def _link(self, code: bytes, machine: Machine, addresses: Mapping[str, int], exports: Sequence[str]) -> None:
        # Only this engine learns the addresses: LLVM's own table is shared with Numba.
        declarations = machine.declarations(addresses)
        # The engine takes the target machine over, so it cannot share one.
        # Code must lie within 2 GiB of its constants. Unlike LLVM's, llvmlite's memory manager maps them together.
        self._engine = llvm.create_mcjit_compiler(declarations, machine.new_target_machine(False), use_lmm=True)
        for declaration, address in zip(declarations.global_variables, addresses.values()):
            self._engine.add_global_mapping(declaration, address)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._addresses = {name: self._engine.get_function_address(name) for name in exports}
        if missing := [name for name, address in self._addresses.items() if not address]:
            raise TaichiRuntimeError(f"The machine code cannot be linked: it has no {', '.join(missing)}.")

    def address(self, name: str) -> int:
        return self._addresses[name]

    def keep_for_ever(self) -> None:
        """For code that threads are still running when the interpreter ends."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
