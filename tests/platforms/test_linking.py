"""Machine code is linked in each format, wherever the address space has room. What cannot be linked is an error."""

import ctypes
import gc
import re
import sys
import weakref

import llvmlite.binding
import pytest
from other_machines import APPLE, NEON, WINDOWS, output_of

import lanewise as ti
from lanewise._compiler.cpu.llvm import Machine
from lanewise._devices.cpu.linker import LinkedCode, imports_of

# Leaves only single free pages, 3 GiB apart, above the rest of the free space. Sparse pools leave such gaps by chance.
PROGRAM = """
import ctypes, mmap
from lanewise._devices.cpu.linker import LinkedCode
from lanewise._compiler.cpu.llvm import Machine
from lanewise._compiler.cache import no_cache

source = '''
declare double @cbrt(double)
define double @scale(double %x) {
  %root = call double @cbrt(double %x)
  %scaled = fmul double %root, 1.25
  ret double %scaled
}'''
code = Machine.host().object_code(source, no_cache)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_long

def reserve(size):
    return libc.mmap(None, ctypes.c_long(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))

gap, count = 3 << 30, 16
start = reserve(gap * count)
assert start > 0
for size in (256 * mmap.PAGESIZE, mmap.PAGESIZE):
    while reserve(size) > start:
        pass
for k in range(1, count):
    libc.munmap(ctypes.c_long(start + k * gap), ctypes.c_long(mmap.PAGESIZE))
library = LinkedCode(code, {}, ["scale"])
print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("scale"))(8))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts on where Linux puts a mapping")
def test_code_reaches_its_constants_and_imports_in_a_fragmented_address_space(tmp_path):
    assert output_of(tmp_path, PROGRAM) == "2.5"


CALLS = "declare i64 @{0}(i64)\ndefine i64 @run(i64 %x) {{\n  %y = call i64 @{0}(i64 %x) nobuiltin\n  ret i64 %y\n}}"


def test_an_import_comes_from_the_caller_or_else_from_the_c_library():
    unary = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    code, triple = Machine.host().object_code(CALLS.format("llabs")), unary(lambda x: 3 * x)
    own, plain = (
        LinkedCode(code, given, ["run"]) for given in ({"llabs": ctypes.cast(triple, ctypes.c_void_p).value}, {})
    )
    assert [unary(library.address("run"))(-5) for library in (own, plain)] == [-15, 5]


def test_code_that_cannot_be_linked_is_an_error(monkeypatch):
    host = Machine.host()
    with pytest.raises(ti.TaichiRuntimeError, match="it calls nowhere_to_be_found,"):
        LinkedCode(host.object_code(CALLS.format("nowhere_to_be_found")), {}, ["run"])
    with pytest.raises(ti.TaichiRuntimeError, match="not in the format"):
        LinkedCode((NEON if host.is_apple else APPLE).object_code(CALLS.format("llabs")), {}, ["run"])
    with pytest.raises(ti.TaichiRuntimeError, match="it has no walk"):
        LinkedCode(host.object_code(CALLS.format("llabs")), {}, ["walk"])

    def forbid():
        raise PermissionError(13, "cannot allocate executable memory")

    monkeypatch.setattr(llvmlite.binding, "check_jit_execution", forbid)
    with pytest.raises(ti.TaichiRuntimeError, match="executable memory"):
        LinkedCode(host.object_code(CALLS.format("llabs")), {}, ["run"])


@pytest.mark.parametrize("machine", [NEON, APPLE, WINDOWS], ids=["neon", "apple", "windows"])
def test_the_imports_are_found_in_each_format(machine):
    code = machine.object_code(CALLS.format("llabs"))
    assert imports_of(code) == {"_llabs" if machine is APPLE else "llabs": "llabs"}
    assert code.startswith(b"\x7fELF") == (machine is not APPLE)


def test_apples_code_reaches_any_address_without_the_linkers_help():
    assembly = APPLE.assembly(CALLS.format("llabs"))
    assert "_llabs@GOTPAGE" in assembly and not re.search(r"\bbl?\s+_llabs", assembly)


def test_a_library_may_be_collected_as_part_of_a_cycle():
    library = LinkedCode(Machine.host().object_code(CALLS.format("llabs")), {}, ["run"])
    library.itself, watch = library, weakref.ref(library)
    del library
    gc.collect()
    assert watch() is None


def test_the_cpu_is_used_where_wgpus_library_does_not_load(tmp_path):
    (tmp_path / "wgpu.py").write_text("raise OSError('cannot load library')")
    program = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            ti.init(ti.vulkan)
        print(ti.cfg.arch == ti.cpu, "cannot load library" in str(caught[0].message))
    """
    assert output_of(tmp_path, program) == "True True"
