#include "textflag.h"

// func dotEights(a []float32, b []byte) float32
TEXT ·dotEights(SB), NOSPLIT, $0-52
	MOVQ   a_base+0(FP), DI
	MOVQ   a_len+8(FP), CX
	MOVQ   b_base+24(FP), SI
	VXORPS Y0, Y0, Y0
	XORQ   AX, AX
	JMP    more

next:
	VCVTPH2PS   (SI)(AX*2), Y1
	VFMADD231PS (DI)(AX*4), Y1, Y0
	ADDQ        $8, AX

more:
	CMPQ AX, CX
	JB   next

	VEXTRACTF128 $1, Y0, X1
	VADDPS       X1, X0, X0
	VHADDPS      X0, X0, X0
	VHADDPS      X0, X0, X0
	VMOVSS       X0, ret+48(FP)
	VZEROUPPER
	RET

// STEP multiplies one component of eight query tokens by the same component of each row of the tile.
#define STEP(offset, a, b, c) \
	VMOVUPS     offset(BX), Y15; \
	VFMADD231PS Y15, Y12, a;     \
	VFMADD231PS Y15, Y13, b;     \
	VFMADD231PS Y15, Y14, c

#define CLEAR(a, b, c) \
	VXORPS a, a, a; \
	VXORPS b, b, b; \
	VXORPS c, c, c

#define RAISE(offset, a, b, c) \
	VMAXPS  b, a, a;          \
	VMAXPS  offset(DI), c, c; \
	VMAXPS  c, a, a;          \
	VMOVUPS a, offset(DI)

// func foldAVX2(best *[32]float32, panel, rows []float32, width int, ahead []byte)
//
// A tile is 3 rows by 32 query tokens, summed in Y0 to Y11. Where rows run out the
// last one is repeated, which leaves a maximum as it is.
TEXT ·foldAVX2(SB), NOSPLIT, $0-88
	MOVQ best+0(FP), DI
	MOVQ rows_base+32(FP), R8
	MOVQ rows_len+40(FP), DX
	MOVQ width+56(FP), CX
	MOVQ ahead_base+64(FP), SI
	SUBQ CX, DX
	LEAQ (R8)(DX*4), DX // the last row

tile:
	LEAQ    (R8)(CX*4), R9
	CMPQ    R9, DX
	CMOVQHI DX, R9
	LEAQ    (R9)(CX*4), R10
	CMPQ    R10, DX
	CMOVQHI DX, R10
	CLEAR(Y0, Y1, Y2)
	CLEAR(Y3, Y4, Y5)
	CLEAR(Y6, Y7, Y8)
	CLEAR(Y9, Y10, Y11)
	MOVQ    panel_base+8(FP), BX
	XORQ    AX, AX
	PCALIGN $32

component:
	PREFETCHT1   (SI)
	ADDQ         $6, SI // an fp16 for each row
	VBROADCASTSS (R8)(AX*4), Y12
	VBROADCASTSS (R9)(AX*4), Y13
	VBROADCASTSS (R10)(AX*4), Y14
	STEP(0, Y0, Y1, Y2)
	STEP(32, Y3, Y4, Y5)
	STEP(64, Y6, Y7, Y8)
	STEP(96, Y9, Y10, Y11)
	ADDQ         $128, BX
	INCQ         AX
	CMPQ         AX, CX
	JB           component

	RAISE(0, Y0, Y1, Y2)
	RAISE(32, Y3, Y4, Y5)
	RAISE(64, Y6, Y7, Y8)
	RAISE(96, Y9, Y10, Y11)
	LEAQ (R10)(CX*4), R8
	CMPQ R8, DX
	JLS  tile
	VZEROUPPER
	RET
