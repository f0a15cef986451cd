#include "textflag.h"

// The foldIntegers kernels share a form. DI is best, DX the centre's dot products, R8 a tile's first row,
// R11 the end of the rows, SI the tile's scales, CX a row's bytes, and BX walks the query's pairs.
#define ARGUMENTS \
	MOVQ best+0(FP), DI;       \
	MOVQ centreDots+8(FP), DX; \
	MOVQ pairs_len+24(FP), CX; \
	SHRQ $4, CX;               \
	MOVQ rows_base+40(FP), R8; \
	MOVQ rows_len+48(FP), R11; \
	LEAQ (R8)(R11*2), R11;     \
	MOVQ scales+64(FP), SI

// PRODUCTS multiplies a pair of components of eight query tokens by the same pair of both rows, and adds
// the products.
#define PRODUCTS(offset, first, second) \
	VMOVDQU  offset(BX), Y10;   \
	VPMADDWD Y10, Y8, Y11;      \
	VPMADDWD Y10, Y9, Y12;      \
	VPADDD   Y11, first, first; \
	VPADDD   Y12, second, second

// SCALE splits a row's scale into its size, in Y8, and a mask of whether the row is centred, in Y9.
#define SCALE(offset) \
	VPBROADCASTW offset(SI), X8; \
	VCVTPH2PS    X8, Y8;         \
	VPSRAD       $31, Y8, Y9;    \
	VPAND        Y15, Y8, Y8

#define RAISE(offset, sums) \
	VCVTDQ2PS   sums, sums;             \
	VPAND       offset(DX), Y9, Y10;    \
	VFMADD213PS Y10, Y8, sums;          \
	VMAXPS      offset(DI), sums, sums; \
	VMOVUPS     sums, offset(DI)

#define RAISE_ROW(offset, a, b, c, d) \
	SCALE(offset); \
	RAISE(0, a);   \
	RAISE(32, b);  \
	RAISE(64, c);  \
	RAISE(96, d)

// func foldIntegersAVX2(best, centreDots *[32]float32, pairs, rows []int16, scales *blockScales)
//
// A tile is 2 rows by 32 query tokens, summed in Y0 to Y7.
TEXT ·foldIntegersAVX2(SB), NOSPLIT, $0-72
	ARGUMENTS
	VPCMPEQD Y15, Y15, Y15
	VPSRLD   $1, Y15, Y15 // all but the sign bit

tile:
	LEAQ  (R8)(CX*1), R9
	MOVQ  pairs_base+16(FP), BX
	XORQ  AX, AX
	VPXOR Y0, Y0, Y0
	VPXOR Y1, Y1, Y1
	VPXOR Y2, Y2, Y2
	VPXOR Y3, Y3, Y3
	VPXOR Y4, Y4, Y4
	VPXOR Y5, Y5, Y5
	VPXOR Y6, Y6, Y6
	VPXOR Y7, Y7, Y7
	PCALIGN $32

pair:
	VPBROADCASTD (R8)(AX*1), Y8
	VPBROADCASTD (R9)(AX*1), Y9
	PRODUCTS(0, Y0, Y4)
	PRODUCTS(32, Y1, Y5)
	PRODUCTS(64, Y2, Y6)
	PRODUCTS(96, Y3, Y7)
	ADDQ         $128, BX
	ADDQ         $4, AX
	CMPQ         AX, CX
	JB           pair

	RAISE_ROW(0, Y0, Y1, Y2, Y3)
	RAISE_ROW(2, Y4, Y5, Y6, Y7)
	ADDQ $4, SI
	LEAQ (R9)(CX*1), R8
	CMPQ R8, R11
	JB   tile
	VZEROUPPER
	RET

// LOOK_UP adds the entry of one nibble of AX, from the table at an offset from BX. An entry is 64
// bytes, so the rotation to the right brings the nibble to bit 6.
#define LOOK_UP(rotation, offset, low, high) \
	RORXL  rotation, AX, R9;          \
	ANDL   $0x3C0, R9;                \
	VPADDW offset(BX)(R9*1), low, low; \
	VPADDW (offset+32)(BX)(R9*1), high, high

#define RAISE_SUMS(offset, sums, best) \
	VPMOVSXWD   sums, Y11;           \
	VCVTDQ2PS   Y11, Y11;            \
	VPAND       offset(DX), Y9, Y10; \
	VFMADD213PS Y10, Y8, Y11;        \
	VMAXPS      Y11, best, best

// func foldSignsAVX2(best, centreDots *[32]float32, table []int16, codes, scales []byte)
//
// A row's sums are in Y0 to Y3, and the best so far in Y4 to Y7.
TEXT ·foldSignsAVX2(SB), NOSPLIT, $0-88
	MOVQ     best+0(FP), DI
	MOVQ     centreDots+8(FP), DX
	MOVQ     table_base+16(FP), R10
	MOVQ     table_len+24(FP), R12
	LEAQ     (R10)(R12*2), R12 // the end of the table
	MOVQ     codes_base+40(FP), R8
	MOVQ     scales_base+64(FP), SI
	MOVQ     scales_len+72(FP), R11
	ADDQ     SI, R11           // the end of the scales
	VPCMPEQD Y15, Y15, Y15
	VPSRLD   $1, Y15, Y15
	VMOVUPS  (DI), Y4
	VMOVUPS  32(DI), Y5
	VMOVUPS  64(DI), Y6
	VMOVUPS  96(DI), Y7

row:
	MOVQ  R10, BX
	VPXOR Y0, Y0, Y0
	VPXOR Y1, Y1, Y1
	VPXOR Y2, Y2, Y2
	VPXOR Y3, Y3, Y3

word:
	MOVWLZX (R8), AX
	LOOK_UP($26, 0, Y0, Y1)
	LOOK_UP($30, 1024, Y2, Y3)
	LOOK_UP($2, 2048, Y0, Y1)
	LOOK_UP($6, 3072, Y2, Y3)
	ADDQ    $2, R8
	ADDQ    $4096, BX
	CMPQ    BX, R12
	JB      word

	VPADDW       Y2, Y0, Y0
	VPADDW       Y3, Y1, Y1
	VEXTRACTI128 $1, Y0, X2
	VEXTRACTI128 $1, Y1, X3
	SCALE(0)
	RAISE_SUMS(0, X0, Y4)
	RAISE_SUMS(32, X2, Y5)
	RAISE_SUMS(64, X1, Y6)
	RAISE_SUMS(96, X3, Y7)
	ADDQ         $2, SI
	CMPQ         SI, R11
	JB           row

	VMOVUPS Y4, (DI)
	VMOVUPS Y5, 32(DI)
	VMOVUPS Y6, 64(DI)
	VMOVUPS Y7, 96(DI)
	VZEROUPPER
	RET

// These add a pair of components of all 32 query tokens, in Z8 and Z9, times a row's.
#define PRODUCTS_VNNI(row, low, high) \
	VPBROADCASTD (row)(AX*1), Z10; \
	VPDPWSSD     Z10, Z8, low;     \
	VPDPWSSD     Z10, Z9, high

#define PRODUCTS_BW(row, low, high) \
	VPBROADCASTD (row)(AX*1), Z10; \
	VPMADDWD     Z10, Z8, Z11;     \
	VPMADDWD     Z10, Z9, Z12;     \
	VPADDD       Z11, low, low;    \
	VPADDD       Z12, high, high

// RAISE_WIDE keeps the best so far in Z16 and Z17. The centre's dot products are in Z18 and Z19.
#define RAISE_WIDE(offset, low, high) \
	VPBROADCASTW offset(SI), Y8; \
	VCVTPH2PS    Y8, Z8;         \
	VPSRAD       $31, Z8, Z9;    \
	VPANDD       Z20, Z8, Z8;    \
	VCVTDQ2PS    low, low;       \
	VCVTDQ2PS    high, high;     \
	VPANDD       Z18, Z9, Z10;   \
	VPANDD       Z19, Z9, Z11;   \
	VFMADD213PS  Z10, Z8, low;   \
	VFMADD213PS  Z11, Z8, high;  \
	VMAXPS       low, Z16, Z16;  \
	VMAXPS       high, Z17, Z17

// FOLD_WIDE is the whole of an AVX-512 kernel. A tile is 4 rows by 32 query tokens, summed in Z0 to Z7.
#define FOLD_WIDE(products) \
	VMOVUPS    (DI), Z16;              \
	VMOVUPS    64(DI), Z17;            \
	VMOVUPS    (DX), Z18;              \
	VMOVUPS    64(DX), Z19;            \
	VPTERNLOGD $0xFF, Z20, Z20, Z20;   \
	VPSRLD     $1, Z20, Z20;           \
tile:                                  \
	LEAQ       (R8)(CX*1), R9;         \
	LEAQ       (R9)(CX*1), R10;        \
	LEAQ       (R10)(CX*1), R12;       \
	MOVQ       R13, BX;                \
	XORQ       AX, AX;                 \
	VPXOR      X0, X0, X0;             \
	VPXOR      X1, X1, X1;             \
	VPXOR      X2, X2, X2;             \
	VPXOR      X3, X3, X3;             \
	VPXOR      X4, X4, X4;             \
	VPXOR      X5, X5, X5;             \
	VPXOR      X6, X6, X6;             \
	VPXOR      X7, X7, X7;             \
	PCALIGN    $32;                    \
pair:                                  \
	VMOVDQU32  (BX), Z8;               \
	VMOVDQU32  64(BX), Z9;             \
	products(R8, Z0, Z1);              \
	products(R9, Z2, Z3);              \
	products(R10, Z4, Z5);             \
	products(R12, Z6, Z7);             \
	ADDQ       $128, BX;               \
	ADDQ       $4, AX;                 \
	CMPQ       AX, CX;                 \
	JB         pair;                   \
	RAISE_WIDE(0, Z0, Z1);             \
	RAISE_WIDE(2, Z2, Z3);             \
	RAISE_WIDE(4, Z4, Z5);             \
	RAISE_WIDE(6, Z6, Z7);             \
	ADDQ       $8, SI;                 \
	LEAQ       (R12)(CX*1), R8;        \
	CMPQ       R8, R11;                \
	JB         tile;                   \
	VMOVUPS    Z16, (DI);              \
	VMOVUPS    Z17, 64(DI);            \
	VZEROUPPER

// func foldIntegersVNNI(best, centreDots *[32]float32, pairs, rows []int16, scales *blockScales)
TEXT ·foldIntegersVNNI(SB), NOSPLIT, $0-72
	ARGUMENTS
	MOVQ pairs_base+16(FP), R13
	FOLD_WIDE(PRODUCTS_VNNI)
	RET

// func foldIntegersAVX512(best, centreDots *[32]float32, pairs, rows []int16, scales *blockScales)
TEXT ·foldIntegersAVX512(SB), NOSPLIT, $0-72
	ARGUMENTS
	MOVQ pairs_base+16(FP), R13
	FOLD_WIDE(PRODUCTS_BW)
	RET
