; What LLVM's code calls, and not every system has.

; Fills with a pattern of 16 bytes. The stores are volatile, or LLVM would turn the loop into a call of itself.
define void @memset_pattern16(ptr %start, ptr %pattern, i64 %size) {
entry:
  %bytes = load <16 x i8>, ptr %pattern, align 1
  br label %look
look:
  %done = phi i64 [0, %entry], [%done.next, %whole]
  %at = getelementptr i8, ptr %start, i64 %done
  %left = sub i64 %size, %done
  %fits = icmp uge i64 %left, 16
  br i1 %fits, label %whole, label %rest
whole:
  store volatile <16 x i8> %bytes, ptr %at, align 1
  %done.next = add i64 %done, 16
  br label %look
rest:
  call void @llvm.memcpy.p0.p0.i64(ptr %at, ptr %pattern, i64 %left, i1 false)
  ret void
}

; Conversions to and from f16, for x86 without F16C. They round to the nearest, and a tie goes to the even side.

define float @__extendhfsf2(half %x) {
  %narrow = bitcast half %x to i16
  %bits = zext i16 %narrow to i32
  %size = and i32 %bits, 32767
  %moved = shl i32 %size, 13
  ; The biases of the exponents differ by 112.
  %normal = add i32 %moved, 939524096
  %endless = or i32 %moved, 2139095040
  ; A subnormal counts steps of 2^-24.
  %steps = sitofp i32 %size to float
  %scaled = fmul float %steps, 0x3E70000000000000
  %subnormal = bitcast float %scaled to i32
  %is.subnormal = icmp ult i32 %size, 1024
  %is.finite = icmp ult i32 %size, 31744
  %finite = select i1 %is.subnormal, i32 %subnormal, i32 %normal
  %unsigned = select i1 %is.finite, i32 %finite, i32 %endless
  %top = and i32 %bits, 32768
  %sign = shl i32 %top, 16
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncdfhf2(double %x) {
  %magnitude = call double @llvm.fabs(double %x)
  %size = bitcast double %magnitude to i64
  ; 42 bits are dropped, and the biases of the exponents differ by 1008.
  %kept = lshr i64 %size, 42
  %odd = and i64 %kept, 1
  %tipped = add i64 %size, %odd
  %rounded = add i64 %tipped, 2199023255551
  %moved = lshr i64 %rounded, 42
  %rebiased = sub i64 %moved, 1032192
  %normal = call i64 @llvm.umin(i64 %rebiased, i64 31744)
  ; The last place of 2^28 is 2^-24, so this addition rounds to a subnormal's steps.
  %sum = fadd double %magnitude, 0x41B0000000000000
  %subnormal = bitcast double %sum to i64
  %is.subnormal = fcmp olt double %magnitude, 0x3F10000000000000
  %is.nan = fcmp uno double %x, %x
  %number = select i1 %is.subnormal, i64 %subnormal, i64 %normal
  %unsigned = select i1 %is.nan, i64 32256, i64 %number
  %bits = bitcast double %x to i64
  %top = lshr i64 %bits, 48
  %sign = and i64 %top, 32768
  %signed = or i64 %unsigned, %sign
  %narrow = trunc i64 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}

define half @__truncsfhf2(float %x) {
  %wide = fpext float %x to double
  %result = call half @__truncdfhf2(double %wide)
  ret half %result
}
