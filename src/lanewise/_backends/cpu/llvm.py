"""LLVM, through llvmlite: text to machine code, and machine code into the process."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import llvmlite.binding as llvm

from ..interface import Cache

# The linker adds a writable table of the imported functions' addresses, and leaves it out when it reserves memory.
# This variable makes it reserve a writable page, with at least the alignment to spare.
_ROOM_FOR_IMPORTS = "\n@room_for_imports = global i8 0, align 256\n"


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str

    @staticmethod
    @functools.cache
    def host() -> Machine:
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())

    @property
    def architecture(self) -> str:
        return self.triple.split("-")[0].replace("arm64", "aarch64")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def _parsed(self, source: str, optimise: bool) -> llvm.ModuleRef:
        machine = _target_machine(self, optimise)
        module = llvm.parse_assembly(source, llvm.create_context())  # the shared context never frees its constants
        module.triple, module.data_layout = self.triple, str(machine.target_data)
        module.verify()  # broken IR would abort the process further on
        if optimise:
            tuning = llvm.create_pipeline_tuning_options(speed_level=1)
            tuning.loop_vectorization = tuning.loop_interleaving = True  # for the inner loops of code with one lane
            tuning.slp_vectorization = tuning.loop_unrolling = False
            builder = llvm.create_pass_builder(machine, tuning)
            builder.getModulePassManager().run(module, builder)
        return module

    def assembly(self, source: str) -> str:
        return _target_machine(self, True).emit_assembly(self._parsed(source, True))

    def object_code(self, source: str, cache: Cache, optimise: bool = True) -> bytes:
        source += _ROOM_FOR_IMPORTS
        key = f"{llvm.llvm_version_info} {self}\n{source}"
        return cache(key, lambda: _target_machine(self, optimise).emit_object(self._parsed(source, optimise)))


@functools.cache
def _target_machine(machine: Machine, optimise: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Some CPUs prefer 256-bit vectors for the sake of their clock. Code that is all vectors gains more from 512.
    features = machine.features + (",-prefer-256-bit" if machine.has("avx512f") else "")
    target, level = llvm.Target.from_triple(machine.triple), 2 if optimise else 0
    return target.create_target_machine(machine.cpu, features, opt=level, reloc="pic", codemodel="small", jit=False)


class Library:
    """Machine code that has been linked into the process. It is unloaded with this object."""

    def __init__(self, code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> None:
        for name, address in imports.items():
            llvm.add_symbol(name, address)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # The engine takes the target machine over, so it cannot share one.
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
        # Code must lie within 2 GiB of its constants. Unlike LLVM's, llvmlite's memory manager maps them together.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._addresses = {name: self._engine.get_function_address(name) for name in exports}

    def address(self, name: str) -> int:
        return self._addresses[name]

    def keep_for_ever(self) -> None:
        """For code that threads are still running when the interpreter ends."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
