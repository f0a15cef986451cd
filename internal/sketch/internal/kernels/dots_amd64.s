#include "textflag.h"
#include "scores_amd64.h"

// In both dots kernels DI is the output, DX the rows that are left, R8 a tile's first row, CX a row's
// bytes, and BX walks the panel up to R11.
#define DOTS_ARGUMENTS \
	MOVQ out_base+0(FP), DI;    \
	MOVQ out_len+8(FP), DX;     \
	MOVQ panel_len+32(FP), CX;  \
	MOVQ panel_base+24(FP), R11; \
	ADDQ CX, R11;               \
	SHRQ $5, CX;                \
	MOVQ rows_base+48(FP), R8

#define CLEAR(operation, a, b, c, d) \
	operation a, a, a; \
	operation b, b, b; \
	operation c, c, c; \
	operation d, d, d

// PRODUCTS adds four components of eight lanes, times those of both rows. Y14 is 16-bit ones.
#define PRODUCTS(offset, first, second) \
	VMOVDQU    offset(BX), Y10;   \
	VPMADDUBSW Y8, Y10, Y11;      \
	VPMADDUBSW Y9, Y10, Y12;      \
	VPMADDWD   Y14, Y11, Y11;     \
	VPMADDWD   Y14, Y12, Y12;     \
	VPADDD     Y11, first, first; \
	VPADDD     Y12, second, second

#define STORE(operation, offset, size, a, b, c, d) \
	operation a, (offset)(DI);          \
	operation b, (offset+size)(DI);     \
	operation c, (offset+2*size)(DI);   \
	operation d, (offset+3*size)(DI)

// func dotsAVX2(out [][32]int32, panel []uint8, rows []int8)
//
// A tile is 2 rows, summed in Y0 to Y7.
TEXT ·dotsAVX2(SB), NOSPLIT, $0-72
	DOTS_ARGUMENTS
	VPCMPEQW Y14, Y14, Y14
	VPSRLW   $15, Y14, Y14

tile:
	MOVQ panel_base+24(FP), BX
	CLEAR(VPXOR, Y0, Y1, Y2, Y3)
	CLEAR(VPXOR, Y4, Y5, Y6, Y7)
	PCALIGN $32

four:
	VPBROADCASTD (R8), Y8
	VPBROADCASTD (R8)(CX*1), Y9
	PRODUCTS(0, Y0, Y4)
	PRODUCTS(32, Y1, Y5)
	PRODUCTS(64, Y2, Y6)
	PRODUCTS(96, Y3, Y7)
	ADDQ         $4, R8
	ADDQ         $128, BX
	CMPQ         BX, R11
	JB           four

	STORE(VMOVDQU, 0, 32, Y0, Y1, Y2, Y3)
	STORE(VMOVDQU, 128, 32, Y4, Y5, Y6, Y7)
	ADDQ $256, DI
	ADDQ CX, R8
	SUBQ $2, DX
	JA   tile
	VZEROUPPER
	RET

// ROW adds four components of all lanes, which are in Z16 and Z17, times those of a row.
#define ROW(address, low, high) \
	VPBROADCASTD address, Z18;  \
	VPDPBUSD     Z18, Z16, low; \
	VPDPBUSD     Z18, Z17, high

// TILE_DOTS multiplies the panel at BX by the 8 rows at R8, into Z0 to Z15, and moves R8 past those rows. R9 is three
// rows' bytes. R12 runs four tiles ahead, because the processor cannot foresee eight slow streams.
#define TILE_DOTS \
	LEAQ (R8)(CX*4), R10;              \
	MOVQ CX, R12;                      \
	SHLQ $5, R12;                      \
	ADDQ R8, R12;                      \
	CLEAR(VPXORD, Z0, Z1, Z2, Z3);     \
	CLEAR(VPXORD, Z4, Z5, Z6, Z7);     \
	CLEAR(VPXORD, Z8, Z9, Z10, Z11);   \
	CLEAR(VPXORD, Z12, Z13, Z14, Z15); \
	PCALIGN $32;                       \
four:                                  \
	PREFETCHT1 (R12);                  \
	ADDQ       $32, R12;               \
	VMOVDQU32  (BX), Z16;              \
	VMOVDQU32  64(BX), Z17;            \
	ROW((R8), Z0, Z1);                 \
	ROW((R8)(CX*1), Z2, Z3);           \
	ROW((R8)(CX*2), Z4, Z5);           \
	ROW((R8)(R9*1), Z6, Z7);           \
	ROW((R10), Z8, Z9);                \
	ROW((R10)(CX*1), Z10, Z11);        \
	ROW((R10)(CX*2), Z12, Z13);        \
	ROW((R10)(R9*1), Z14, Z15);        \
	ADDQ       $4, R8;                 \
	ADDQ       $4, R10;                \
	ADDQ       $128, BX;               \
	CMPQ       BX, R11;                \
	JB         four;                   \
	LEAQ       (R10)(R9*1), R8

// func dotsVNNI(out [][32]int32, panel []uint8, rows []int8)
TEXT ·dotsVNNI(SB), NOSPLIT, $0-72
	DOTS_ARGUMENTS
	LEAQ (CX)(CX*2), R9

tile:
	MOVQ panel_base+24(FP), BX
	TILE_DOTS
	STORE(VMOVDQU32, 0, 64, Z0, Z1, Z2, Z3)
	STORE(VMOVDQU32, 256, 64, Z4, Z5, Z6, Z7)
	STORE(VMOVDQU32, 512, 64, Z8, Z9, Z10, Z11)
	STORE(VMOVDQU32, 768, 64, Z12, Z13, Z14, Z15)
	ADDQ $1024, DI
	SUBQ $8, DX
	JA   tile
	VZEROUPPER
	RET

// func smallScoresVNNI(out [][32]uint8, panel []uint8, rows []int8, terms []Term, factors *[32]float32)
//
// The dot products never leave their registers.
TEXT ·smallScoresVNNI(SB), NOSPLIT, $0-104
	DOTS_ARGUMENTS
	LEAQ (CX)(CX*2), R9
	SCORE_ARGUMENTS

tile:
	MOVQ panel_base+24(FP), BX
	TILE_DOTS
	TWO_ROWS(Z0, Z1, Z2, Z3)
	TWO_ROWS(Z4, Z5, Z6, Z7)
	TWO_ROWS(Z8, Z9, Z10, Z11)
	TWO_ROWS(Z12, Z13, Z14, Z15)
	SUBQ $8, DX
	JA   tile
	VZEROUPPER
	RET
