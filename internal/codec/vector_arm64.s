#include "textflag.h"

// Go's assembler lacks these instructions. Each macro takes the numbers of vector registers, with the
// destination last.
#define FADD(m, n, d) WORD $(0x4E20D400 | m<<16 | n<<5 | d)
#define FSUB(m, n, d) WORD $(0x4EA0D400 | m<<16 | n<<5 | d) // n minus m
#define FMUL(m, n, d) WORD $(0x6E20DC00 | m<<16 | n<<5 | d)
#define FMAX(m, n, d) WORD $(0x4E20F400 | m<<16 | n<<5 | d)
#define FMIN(m, n, d) WORD $(0x4EA0F400 | m<<16 | n<<5 | d)
#define USHL(m, n, d) WORD $(0x6E204400 | m<<16 | n<<5 | d) // shifts each byte of n left by the byte of m
#define SXTL(n, d)    WORD $(0x0F08A400 | n<<5 | d)         // the low eight int8 values to int16
#define SXTL2(n, d)   WORD $(0x4F08A400 | n<<5 | d)         // the high eight

// STORE_LEVELS writes the 16 bytes of V0 as int16 values, and loops until the R2 levels are done.
#define STORE_LEVELS(label) \
	SXTL(0, 4);                    \
	SXTL2(0, 5);                   \
	VST1.P [V4.H8, V5.H8], 32(R0); \
	SUBS   $16, R2;                \
	BNE    label;                  \
	RET

// func unpackBytesAssembly(levels []int16, codes []byte)
TEXT ·unpackBytesAssembly(SB), NOSPLIT, $0-48
	MOVD levels_base+0(FP), R0
	MOVD levels_len+8(FP), R2
	MOVD codes_base+24(FP), R1

next:
	VLD1.P 16(R1), [V0.B16]
	STORE_LEVELS(next)

// UNPACK loops over the codes, and loads 16 of them at a time as one lane. Each byte takes its code's
// byte, shifts the code to its top and then to its bottom, and looks its level up.
#define UNPACK(label, lanes, bits) \
label:                                \
	VLD1R (R1), [V0.lanes];           \
	ADD   $(2*bits), R1;              \
	VTBL  V1.B16, [V0.B16], V0.B16;   \
	USHL(2, 0, 0);                    \
	VUSHR $(8-bits), V0.B16, V0.B16;  \
	VTBL  V0.B16, [V3.B16], V0.B16;   \
	STORE_LEVELS(label)

// func unpackAssembly(levels []int16, codes []byte, bits int, tables *unpackTables)
TEXT ·unpackAssembly(SB), NOSPLIT, $0-64
	MOVD levels_base+0(FP), R0
	MOVD levels_len+8(FP), R2
	MOVD codes_base+24(FP), R1
	MOVD bits+48(FP), R3
	MOVD tables+56(FP), R4
	VLD1 (R4), [V1.B16, V2.B16, V3.B16]
	CMP  $2, R3
	BEQ  two
	BHI  four
	UNPACK(one, H8, 1)
	UNPACK(two, S4, 2)
	UNPACK(four, D2, 4)

// BUTTERFLY puts the sums of V0 and V1 in V2, and their differences in V3.
#define BUTTERFLY \
	FADD(1, 0, 2); \
	FSUB(1, 0, 3)

// func hadamardAssembly(block []float32)
TEXT ·hadamardAssembly(SB), NOSPLIT, $0-24
	MOVD block_base+0(FP), R0
	MOVD block_len+8(FP), R2
	ADD  R2<<2, R0, R2 // the end of the block
	MOVD R0, R3

withinVector:
	VLD1   (R3), [V0.S4]
	VREV64 V0.S4, V1.S4
	BUTTERFLY
	VTRN1  V3.S4, V2.S4, V0.S4
	VEXT   $8, V0.B16, V0.B16, V1.B16
	BUTTERFLY
	VZIP1  V3.D2, V2.D2, V0.D2
	VST1.P [V0.S4], 16(R3)
	CMP    R2, R3
	BLO    withinVector
	MOVD   $16, R4 // the bytes between a pair

distance:
	MOVD R0, R3
	ADD  R4, R0, R5
	CMP  R2, R5
	BLO  run
	RET

// R3 walks the lower values of a run of pairs, which end at R5, and R1 walks the higher values.
run:
	ADD  R4, R3, R1
	MOVD R1, R5

pair:
	VLD1   (R3), [V0.S4]
	VLD1   (R1), [V1.S4]
	BUTTERFLY
	VST1.P [V2.S4], 16(R3)
	VST1.P [V3.S4], 16(R1)
	CMP    R5, R3
	BLO    pair
	MOVD   R1, R3
	CMP    R2, R3
	BLO    run
	LSL    $1, R4
	B      distance

// func multiplyAssembly(values, factors []float32)
TEXT ·multiplyAssembly(SB), NOSPLIT, $0-48
	MOVD values_base+0(FP), R0
	MOVD factors_base+24(FP), R1
	MOVD factors_len+32(FP), R2

next:
	VLD1   (R0), [V0.S4]
	VLD1.P 16(R1), [V1.S4]
	FMUL(1, 0, 0)
	VST1.P [V0.S4], 16(R0)
	SUBS   $4, R2
	BNE    next
	RET

// func scaleAndShiftAssembly(values, shifts []float32, scale, limit float32)
TEXT ·scaleAndShiftAssembly(SB), NOSPLIT, $0-56
	MOVD  values_base+0(FP), R0
	MOVD  shifts_base+24(FP), R1
	MOVD  shifts_len+32(FP), R2
	FMOVS scale+48(FP), F2
	FMOVS limit+52(FP), F3
	FNEGS F3, F4
	VDUP  V2.S[0], V2.S4
	VDUP  V3.S[0], V3.S4
	VDUP  V4.S[0], V4.S4

next:
	VLD1   (R0), [V0.S4]
	VLD1.P 16(R1), [V1.S4]
	FMUL(2, 0, 0)
	FADD(1, 0, 0)
	FMAX(4, 0, 0)
	FMIN(3, 0, 0)
	VST1.P [V0.S4], 16(R0)
	SUBS   $4, R2
	BNE    next
	RET
