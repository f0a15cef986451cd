#include "textflag.h"

// FOLLOW points next at the row after row, or at the last row if there is none.
#define FOLLOW(row, next) \
	LEAQ    (row)(CX*4), next; \
	CMPQ    next, DX;          \
	CMOVQHI DX, next

#define CLEAR(a, b, c, d) \
	VPXORD a, a, a; \
	VPXORD b, b, b; \
	VPXORD c, c, c; \
	VPXORD d, d, d

// QUERY loads one component of all 32 query tokens.
#define QUERY \
	VMOVUPS (BX), Z12; \
	VMOVUPS 64(BX), Z13

// STEP multiplies that component by the row's.
#define STEP(row, low, high) \
	VBROADCASTSS (row)(AX*4), Z14; \
	VFMADD231PS  Z14, Z12, low;    \
	VFMADD231PS  Z14, Z13, high

#define RAISE(offset, a, b, c, d) \
	VMAXPS  b, a, a;          \
	VMAXPS  d, c, c;          \
	VMAXPS  offset(DI), a, a; \
	VMAXPS  c, a, a;          \
	VMOVUPS a, offset(DI)

// func foldAVX512(best *[32]float32, panel, rows []float32, width int, ahead []byte)
//
// A tile is 6 rows by 32 query tokens, summed in Z0 to Z11, or 4 rows at the end.
// Eight sums are the fewest that keep two FMA units busy. Where rows run out the
// last one is repeated, which leaves a maximum as it is. Only AVX-512F is used.
TEXT ·foldAVX512(SB), NOSPLIT, $0-88
	MOVQ best+0(FP), DI
	MOVQ rows_base+32(FP), R8
	MOVQ rows_len+40(FP), DX
	MOVQ width+56(FP), CX
	MOVQ ahead_base+64(FP), SI
	SUBQ CX, DX
	LEAQ (R8)(DX*4), DX // the last row

tile:
	FOLLOW(R8, R9)
	FOLLOW(R9, R10)
	FOLLOW(R10, R11)
	CLEAR(Z0, Z1, Z2, Z3)
	CLEAR(Z4, Z5, Z6, Z7)
	MOVQ panel_base+8(FP), BX
	XORQ AX, AX
	CMPQ R11, DX
	JEQ  lastFour
	FOLLOW(R11, R12)
	FOLLOW(R12, R13)
	CLEAR(Z8, Z9, Z10, Z11)
	PCALIGN $32

six:
	PREFETCHT1 (SI)
	ADDQ $12, SI // an fp16 for each row
	QUERY
	STEP(R8, Z0, Z1)
	STEP(R9, Z2, Z3)
	STEP(R10, Z4, Z5)
	STEP(R11, Z6, Z7)
	STEP(R12, Z8, Z9)
	STEP(R13, Z10, Z11)
	ADDQ $128, BX
	INCQ AX
	CMPQ AX, CX
	JB   six

	VMAXPS Z8, Z0, Z0
	VMAXPS Z9, Z1, Z1
	VMAXPS Z10, Z2, Z2
	VMAXPS Z11, Z3, Z3
	RAISE(0, Z0, Z2, Z4, Z6)
	RAISE(64, Z1, Z3, Z5, Z7)
	LEAQ   (R13)(CX*4), R8
	CMPQ   R8, DX
	JLS    tile
	VZEROUPPER
	RET

lastFour:
	QUERY
	STEP(R8, Z0, Z1)
	STEP(R9, Z2, Z3)
	STEP(R10, Z4, Z5)
	STEP(R11, Z6, Z7)
	ADDQ $128, BX
	INCQ AX
	CMPQ AX, CX
	JB   lastFour

	RAISE(0, Z0, Z2, Z4, Z6)
	RAISE(64, Z1, Z3, Z5, Z7)
	VZEROUPPER
	RET
