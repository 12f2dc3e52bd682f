; For Windows: a vectored exception handler that commits reserved memory when it is first touched, 1 MiB at a time.

; The start and the size of each reservation. A free entry has the size 0, and the start 0 if it was never used.
@ranges = internal global [16385 x {i64, i64}] zeroinitializer

; EXCEPTION_RECORD: the code, flags, a nested record, the instruction, and a count of the parameters that follow.
%record = type {i32, i32, ptr, ptr, i32, [15 x i64]}

declare ptr @VirtualAlloc(i64, i64, i32, i32)

define ptr @lanewise_ranges() {
  ret ptr @ranges
}

define i32 @lanewise_on_fault(ptr %pointers) {
begin:
  %record = load ptr, ptr %pointers
  %code = load i32, ptr %record
  %is.violation = icmp eq i32 %code, u0xC0000005
  br i1 %is.violation, label %violation, label %foreign
violation:
  ; The parameters are 0 for a read or 1 for a write, and the address.
  %kind.at = getelementptr %record, ptr %record, i64 0, i32 5, i64 0
  %address.at = getelementptr %record, ptr %record, i64 0, i32 5, i64 1
  %kind = load i64, ptr %kind.at
  %address = load i64, ptr %address.at
  %is.data = icmp ule i64 %kind, 1
  br i1 %is.data, label %look, label %foreign
look:
  %entry = phi ptr [@ranges, %violation], [%entry.next, %next]
  %size.at = getelementptr i64, ptr %entry, i64 1
  %start = load volatile i64, ptr %entry
  %size = load volatile i64, ptr %size.at
  %offset = sub i64 %address, %start
  %is.within = icmp ult i64 %offset, %size
  br i1 %is.within, label %commit, label %next
next:
  %entry.next = getelementptr i64, ptr %entry, i64 2
  %is.last = icmp eq i64 %start, 0
  br i1 %is.last, label %foreign, label %look
commit:
  %before = and i64 %offset, -1048576
  %first = add i64 %start, %before
  %rest = sub i64 %size, %before
  %length = call i64 @llvm.umin(i64 %rest, i64 1048576)
  ; MEM_COMMIT and PAGE_READWRITE. Pages that another thread has committed meanwhile keep their contents.
  %pages = call ptr @VirtualAlloc(i64 %first, i64 %length, i32 4096, i32 4)
  %is.refused = icmp eq ptr %pages, null
  br i1 %is.refused, label %foreign, label %again
again:
  ; EXCEPTION_CONTINUE_EXECUTION
  ret i32 -1
foreign:
  ; EXCEPTION_CONTINUE_SEARCH
  ret i32 0
}

; Holds 512 bytes in vector registers while it touches a reserved page.
define void @lanewise_carry(ptr %from, ptr %to, ptr %reserved) {
  %held = load volatile <128 x i32>, ptr %from, align 1
  store volatile i8 0, ptr %reserved
  store volatile <128 x i32> %held, ptr %to, align 1
  ret void
}
