"""Loads and stores of a vector under a mask.

NEON and SSE have none, and LLVM would branch on each lane in line. There they are whole vectors wherever that is safe.
"""

from __future__ import annotations

from ..._ir.dtypes import DType, u1
from .lanes import Module
from .text import Writer, type_of

#: In bytes: no system has smaller pages.
_PAGE = 4096


def _is_left_to_llvm(module: Module, length: int, mask: str) -> bool:
    is_constant = not mask.startswith("%")
    return module.has_masks or is_constant or length <= 2


def masked_load(
    w: Writer, module: Module, dtype: DType, length: int, pointer: str, mask: str, is_global: bool = True
) -> str:
    """The lanes that are off may get any value."""
    vector, mask_type = type_of(dtype, length), type_of(u1, length)
    if _is_left_to_llvm(module, length, mask):
        place = f"ptr align {dtype.size} {pointer}, {mask_type} {mask}"
        return w(f"call {vector} @llvm.masked.load({place}, {vector} zeroinitializer)")
    bits, result, element = w(f"bitcast {mask_type} {mask} to i{length}"), w.slot(vector), type_of(dtype)
    if is_global:  # a page that holds a wanted element can be read
        offset = w(f"and i64 {w(f'ptrtoint ptr {pointer} to i64')}, {_PAGE - 1}")
        is_on_one_page = w(f"icmp ule i64 {offset}, {_PAGE - length * dtype.size}")
        is_whole = w(f"select i1 {w(f'icmp ne i{length} {bits}, 0')}, i1 {is_on_one_page}, i1 false")
    else:
        is_whole = w(f"icmp eq i{length} {bits}, -1")
    partial, done = w.label("partial"), w.label("loaded")
    w.leave_unless(w(f"call i1 @llvm.expect(i1 {is_whole}, i1 true)"), partial)
    w.do(f"store {vector} {w(f'load {vector}, ptr {pointer}, align {dtype.size}')}, ptr {result}")
    w.do(f"br label %{done}")
    w.start(partial)
    some = w.slot(vector, "zeroinitializer")
    with w.each_bit(bits, length) as lane:
        value = w(f"load {element}, ptr {w.at(element, pointer, lane)}")
        w.do(f"store {element} {value}, ptr {w.at(element, some, lane)}")
    w.do(f"store {vector} {w(f'load volatile {vector}, ptr {some}')}, ptr {result}")
    w.fall_into(done)
    return w(f"load {vector}, ptr {result}")


def masked_store(w: Writer, module: Module, dtype: DType, length: int, pointer: str, mask: str, value: str) -> None:
    vector, mask_type = type_of(dtype, length), type_of(u1, length)
    if _is_left_to_llvm(module, length, mask):
        w.do(f"call void @llvm.masked.store({vector} {value}, ptr align {dtype.size} {pointer}, {mask_type} {mask})")
        return
    bits, partial, done = w(f"bitcast {mask_type} {mask} to i{length}"), w.label("partial"), w.label("stored")
    w.leave_unless(w(f"call i1 @llvm.expect(i1 {w(f'icmp eq i{length} {bits}, -1')}, i1 true)"), partial)
    w.do(f"store {vector} {value}, ptr {pointer}, align {dtype.size}")
    w.do(f"br label %{done}")
    w.start(partial)
    helper = module.define("store_some", (dtype, length), lambda name: _store_some(name, dtype, length))
    w.do(f"call fastcc void {helper}(ptr {pointer}, i{length} {bits}, {vector} {value})")
    w.fall_into(done)


def _store_some(name: str, dtype: DType, length: int) -> str:
    """A lane that is off stores to the stack, as a branch on a mask that follows the data is often mispredicted."""
    w, element, vector = Writer(), type_of(dtype), type_of(dtype, length)
    unwanted = w.slot(vector)
    for lane in range(length):
        is_on = w(f"trunc i{length} {w(f'lshr i{length} %bits, {lane}')} to i1")
        start = w(f"select i1 {is_on}, ptr %start, ptr {unwanted}, !unpredictable !{{}}")
        value = w(f"extractelement {vector} %value, i32 {lane}")
        w.do(f"store volatile {element} {value}, ptr {w.at(element, start, lane)}")  # or LLVM branches after all
    parameters = f"ptr %start, i{length} %bits, {vector} %value"
    return w.function(f"internal fastcc void {name}({parameters}) nounwind noinline")
