#include "textflag.h"

// func unpackBytesAssembly(levels []int16, codes []byte)
TEXT ·unpackBytesAssembly(SB), NOSPLIT, $0-48
	MOVQ levels_base+0(FP), DI
	MOVQ levels_len+8(FP), CX
	MOVQ codes_base+24(FP), SI
	XORQ AX, AX

next:
	VPMOVSXBW (SI)(AX*1), Y0
	VMOVDQU   Y0, (DI)(AX*2)
	ADDQ      $16, AX
	CMPQ      AX, CX
	JB        next
	VZEROUPPER
	RET

// UNPACK loops over the codes, which broadcast loads 16 at a time. Each word takes its code's byte,
// shifts the code to its top and then to its bottom, looks its level up, and extends the sign.
#define UNPACK(label, broadcast, bits) \
label:                         \
	broadcast (SI), Y0;         \
	VPSHUFB   Y1, Y0, Y0;       \
	VPMULLW   Y2, Y0, Y0;       \
	VPSRLW    $(16-bits), Y0, Y0; \
	VPSHUFB   Y0, Y3, Y0;       \
	VPSLLW    $8, Y0, Y0;       \
	VPSRAW    $8, Y0, Y0;       \
	VMOVDQU   Y0, (DI);         \
	ADDQ      $(2*bits), SI;    \
	ADDQ      $32, DI;          \
	SUBQ      $16, CX;          \
	JNZ       label;            \
	VZEROUPPER;                 \
	RET

// func unpackAssembly(levels []int16, codes []byte, bits int, tables *unpackTables)
TEXT ·unpackAssembly(SB), NOSPLIT, $0-64
	MOVQ    levels_base+0(FP), DI
	MOVQ    levels_len+8(FP), CX
	MOVQ    codes_base+24(FP), SI
	MOVQ    tables+56(FP), AX
	VMOVDQU (AX), Y1
	VMOVDQU 32(AX), Y2
	VMOVDQU 64(AX), Y3
	CMPQ    bits+48(FP), $2
	JEQ     two
	JA      four
	UNPACK(one, VPBROADCASTW, 1)
	UNPACK(two, VPBROADCASTD, 2)
	UNPACK(four, VPBROADCASTQ, 4)

// BUTTERFLY combines Y0 with its lanes' partners in Y1. A lane that mask marks is the higher of its
// pair, and takes the difference.
#define BUTTERFLY(mask) \
	VADDPS   Y0, Y1, Y2; \
	VSUBPS   Y0, Y1, Y0; \
	VBLENDPS mask, Y0, Y2, Y0

// func hadamardAssembly(block []float32)
TEXT ·hadamardAssembly(SB), NOSPLIT, $0-24
	MOVQ block_base+0(FP), DI
	MOVQ block_len+8(FP), CX
	SHLQ $2, CX // in bytes, as are all offsets
	XORQ AX, AX

withinVector:
	VMOVUPS    (DI)(AX*1), Y0
	VPERMILPS  $0xB1, Y0, Y1
	BUTTERFLY($0xAA)
	VPERMILPS  $0x4E, Y0, Y1
	BUTTERFLY($0xCC)
	VPERM2F128 $1, Y0, Y0, Y1
	BUTTERFLY($0xF0)
	VMOVUPS    Y0, (DI)(AX*1)
	ADDQ       $32, AX
	CMPQ       AX, CX
	JB         withinVector
	MOVQ       $32, BX // the distance between a pair
	JMP        moreDistances

distance:
	LEAQ (DI)(BX*1), SI
	XORQ AX, AX

pair:
	VMOVUPS (DI)(AX*1), Y0
	VMOVUPS (SI)(AX*1), Y1
	VADDPS  Y1, Y0, Y2
	VSUBPS  Y1, Y0, Y3
	VMOVUPS Y2, (DI)(AX*1)
	VMOVUPS Y3, (SI)(AX*1)
	ADDQ    $32, AX
	MOVQ    AX, DX // skip the offsets that have the distance's bit, which are the higher of their pairs
	ANDQ    BX, DX
	ADDQ    DX, AX
	CMPQ    AX, CX
	JB      pair
	SHLQ    $1, BX

moreDistances:
	CMPQ BX, CX
	JB   distance
	VZEROUPPER
	RET

// func multiplyAssembly(values, factors []float32)
TEXT ·multiplyAssembly(SB), NOSPLIT, $0-48
	MOVQ values_base+0(FP), DI
	MOVQ factors_base+24(FP), SI
	MOVQ factors_len+32(FP), CX
	XORQ AX, AX

next:
	VMOVUPS (DI)(AX*4), Y0
	VMULPS  (SI)(AX*4), Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	ADDQ    $8, AX
	CMPQ    AX, CX
	JB      next
	VZEROUPPER
	RET

// func scaleAndShiftAssembly(values, shifts []float32, scale, limit float32)
TEXT ·scaleAndShiftAssembly(SB), NOSPLIT, $0-56
	MOVQ         values_base+0(FP), DI
	MOVQ         shifts_base+24(FP), SI
	MOVQ         shifts_len+32(FP), CX
	VBROADCASTSS scale+48(FP), Y1
	VBROADCASTSS limit+52(FP), Y2
	VXORPS       Y3, Y3, Y3
	VSUBPS       Y2, Y3, Y3
	XORQ         AX, AX

next:
	VMULPS  (DI)(AX*4), Y1, Y0
	VADDPS  (SI)(AX*4), Y0, Y0
	VMAXPS  Y3, Y0, Y0
	VMINPS  Y2, Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	ADDQ    $8, AX
	CMPQ    AX, CX
	JB      next
	VZEROUPPER
	RET
