"""Machine code is linked correctly wherever the address space has room for it."""

import os
import subprocess
import sys

import pytest

# Leaves only single free pages, 3 GiB apart, above the rest of the free space. Sparse pools leave such gaps by chance.
PROGRAM = """
import ctypes, mmap
from lanewise._backends.cpu.llvm import Library, Machine
from lanewise._runtime.cache import no_cache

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
library = Library(code, {}, ["scale"])
print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("scale"))(8))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts on where Linux puts a mapping")
def test_code_reaches_its_constants_and_imports_in_a_fragmented_address_space():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "2.5\n"), result.stderr
