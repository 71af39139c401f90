; What LLVM calls to convert halves on an x86 that lacks F16C.

define float @__extendhfsf2(half %value) nounwind {
  %short = bitcast half %value to i16
  %bits = sext i16 %short to i32
  %sign = and i32 %bits, -2147483648
  %size = and i32 %bits, 32767
  %moved = shl i32 %size, 13
  ; Multiplying by 2 ** 112 corrects the exponent's bias, and normalises a subnormal.
  %small = bitcast i32 %moved to float
  %scaled = fmul float %small, 0x46F0000000000000
  %finite = bitcast float %scaled to i32
  %special = or i32 %moved, 2139095040
  %is.finite = icmp ult i32 %size, 31744
  %unsigned = select i1 %is.finite, i32 %finite, i32 %special
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncsfhf2(float %value) nounwind {
  %bits = bitcast float %value to i32
  %top = lshr i32 %bits, 16
  %sign = and i32 %top, 32768
  %size.bits = and i32 %bits, 2147483647
  %size = bitcast i32 %size.bits to float
  ; Beside 0.5 a float's last place is a subnormal half's, so the addition rounds.
  %beside = fadd float %size, 0.5
  %beside.bits = bitcast float %beside to i32
  %subnormal = sub i32 %beside.bits, 1056964608
  ; Otherwise: lower the bias by 112, and add just under half a place, or half if that makes it even.
  %kept = lshr i32 %size.bits, 13
  %odd = and i32 %kept, 1
  %rebiased = sub i32 %size.bits, 939520001
  %rounded = add i32 %rebiased, %odd
  %normal = lshr i32 %rounded, 13
  %is.subnormal = fcmp olt float %size, 0x3F10000000000000
  %finite = select i1 %is.subnormal, i32 %subnormal, i32 %normal
  %overflows = fcmp oge float %size, 65520.0
  %number = select i1 %overflows, i32 31744, i32 %finite
  %is.nan = fcmp uno float %size, 0.0
  %unsigned = select i1 %is.nan, i32 32256, i32 %number
  %signed = or i32 %unsigned, %sign
  %short = trunc i32 %signed to i16
  %result = bitcast i16 %short to half
  ret half %result
}
