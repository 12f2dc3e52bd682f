"""LLVM, through llvmlite: text to machine code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import llvmlite.binding as llvm

from ..._hardware.processors import Processor
from ..._system.threads import Result, with_room_to_compile
from ..cache import Cache

# The linker adds a writable table of the imported functions' addresses, and leaves it out when it reserves memory.
# This variable makes it reserve a writable page, with at least the alignment to spare.
_ROOM_FOR_IMPORTS = "\n@room_for_imports = global i8 0, align 256\n"
# LLVM 22 aborts as it schedules code for the Snapdragon X, whose model is incomplete.
_STAND_INS = {"oryon-1": "neoverse-n1"}


class Machine(Processor):
    """A processor, with LLVM's means to compile for it."""

    @staticmethod
    @functools.cache
    def host() -> Machine:
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())

    @property
    def identity(self) -> str:
        return f"LLVM {llvm.llvm_version_info} {self}"

    def new_target_machine(self, optimise: bool) -> llvm.TargetMachine:
        _initialise()
        # Some CPUs prefer 256-bit vectors for the sake of their clock. Code that is all vectors gains more from 512.
        features = self.features + (",-prefer-256-bit" if self.has("avx512f") else "")
        # The linker gives Mach-O no stubs, and a direct call on Arm reaches only 128 MiB.
        model = "large" if self.is_apple else "small"
        return llvm.Target.from_triple(self._object_triple).create_target_machine(
            _STAND_INS.get(self.cpu, self.cpu), features, opt=2 if optimise else 0, reloc="pic", codemodel=model
        )

    @property
    def _object_triple(self) -> str:
        """On Windows, llvmlite's linker is made for ELF. The calling convention stays that of Windows."""
        return self.triple + "-elf" * self.is_windows

    def _module(self, source: str, context: llvm.ContextRef | None) -> llvm.ModuleRef:
        module = llvm.parse_assembly(source, context)
        module.triple, module.data_layout = self._object_triple, str(_target_machine(self, False).target_data)
        return module

    def declarations(self, symbols: Iterable[str]) -> llvm.ModuleRef:
        """In the shared context: the garbage collector may free another before the engine that takes the module."""
        # \01 keeps a name as it is.
        return self._module("".join(f'@"\\01{symbol}" = external global i8\n' for symbol in symbols), None)

    def _compile(self, source: str, optimise: bool, emit: Callable[..., Result]) -> Result:
        machine = _target_machine(self, optimise)
        # The shared context never frees its constants.
        with llvm.create_context() as context, self._module(source, context) as module:
            module.verify()  # broken IR would abort the process further on
            if optimise:
                _optimise(module, machine)
            return emit(machine, module)

    def assembly(self, source: str) -> str:
        return with_room_to_compile(lambda: self._compile(source, True, llvm.TargetMachine.emit_assembly))

    def object_code(self, source: str, cache: Cache | None = None, optimise: bool = True) -> bytes:
        source += _ROOM_FOR_IMPORTS

        def build() -> bytes:
            return with_room_to_compile(lambda: self._compile(source, optimise, llvm.TargetMachine.emit_object))

        return cache(f"{self.identity}\n{source}", build) if cache else build()


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_vectorization = tuning.loop_interleaving = True  # for inner loops of code with one lane
    tuning.slp_vectorization = tuning.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # LLVM 22 fails an assertion on its special path for a float minimum or maximum in a loop of very few iterations.
    llvm.set_option("", "-vectorizer-min-trip-count=0")


_target_machine = functools.cache(Machine.new_target_machine)
