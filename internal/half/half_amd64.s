#include "textflag.h"

// func widenEights(dst []float32, src []byte)
TEXT ·widenEights(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), CX
	MOVQ src_base+24(FP), SI
	XORQ AX, AX
	LEAQ -32(CX), DX
	JMP  moreLines

line:
	VCVTPH2PS (SI)(AX*2), Y0
	VCVTPH2PS 16(SI)(AX*2), Y1
	VCVTPH2PS 32(SI)(AX*2), Y2
	VCVTPH2PS 48(SI)(AX*2), Y3
	VMOVUPS   Y0, (DI)(AX*4)
	VMOVUPS   Y1, 32(DI)(AX*4)
	VMOVUPS   Y2, 64(DI)(AX*4)
	VMOVUPS   Y3, 96(DI)(AX*4)
	ADDQ      $32, AX

moreLines:
	CMPQ AX, DX
	JLE  line
	JMP  moreVectors

vector:
	VCVTPH2PS (SI)(AX*2), Y0
	VMOVUPS   Y0, (DI)(AX*4)
	ADDQ      $8, AX

moreVectors:
	CMPQ AX, CX
	JB   vector
	VZEROUPPER
	RET

// func narrowEights(dst []float16.Float16, src []float32)
TEXT ·narrowEights(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	XORQ AX, AX

vector:
	VMOVUPS   (SI)(AX*4), Y0
	VCVTPS2PH $0, Y0, (DI)(AX*2) // 0 rounds to nearest even
	ADDQ      $8, AX
	CMPQ      AX, CX
	JB        vector
	VZEROUPPER
	RET
