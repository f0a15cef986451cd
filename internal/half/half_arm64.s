#include "textflag.h"

// Go's assembler lacks these instructions. Each macro takes the numbers of vector registers, with the
// destination last.
#define FCVTL(n, d)  WORD $(0x0E217800 | n<<5 | d) // the low four fp16 values to fp32
#define FCVTL2(n, d) WORD $(0x4E217800 | n<<5 | d) // the high four
#define FCVTN(n, d)  WORD $(0x0E216800 | n<<5 | d) // fp32 to the low four fp16 values, rounding to nearest even
#define FCVTN2(n, d) WORD $(0x4E216800 | n<<5 | d) // to the high four

// func widenEights(dst []float32, src []byte)
TEXT ·widenEights(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD dst_len+8(FP), R2
	MOVD src_base+24(FP), R1

next:
	VLD1.P 16(R1), [V0.H8]
	FCVTL(0, 1)
	FCVTL2(0, 2)
	VST1.P [V1.S4, V2.S4], 32(R0)
	SUBS   $8, R2
	BNE    next
	RET

// func narrowEights(dst []float16.Float16, src []float32)
TEXT ·narrowEights(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2

next:
	VLD1.P 32(R1), [V1.S4, V2.S4]
	FCVTN(1, 0)
	FCVTN2(2, 0)
	VST1.P [V0.H8], 16(R0)
	SUBS   $8, R2
	BNE    next
	RET
