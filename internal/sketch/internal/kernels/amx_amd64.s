#include "textflag.h"
#include "scores_amd64.h"

// Go's assembler has no AMX instructions, so these macros spell out their bytes. AMX has eight matrix registers.
#define AMX(prefix, operation, operands) BYTE $0xC4; BYTE $0xE2; BYTE $(prefix); BYTE $(operation); BYTE $(operands)
#define AT_AX_ROWS_CX_APART BYTE $0x08
#define AT_AX_ROWS_DX_APART BYTE $0x10

#define CONFIGURE_FROM_AX    AMX(0x78, 0x49, 0x00)                // LDTILECFG
#define RELEASE              AMX(0x78, 0x49, 0xC0)                // TILERELEASE
#define ZERO(matrix)         AMX(0x7B, 0x49, 0xC0+8*matrix)       // TILEZERO
#define LOAD(matrix, place)  AMX(0x7B, 0x4B, 8*matrix+4); place   // TILELOADD
#define STORE(matrix, place) AMX(0x7A, 0x4B, 8*matrix+4); place   // TILESTORED
// MULTIPLY is TDPBSUD: it adds the product of signed rows and unsigned lanes to sums.
#define MULTIPLY(rows, lanes, sums) AMX(0x7A-8*lanes, 0x5E, 0xC0+8*sums+rows)

// shapes gives every matrix register 16 rows of 64 bytes.
DATA shapes<>+0(SB)/8, $1
DATA shapes<>+16(SB)/8, $0x0040004000400040
DATA shapes<>+24(SB)/8, $0x0040004000400040
DATA shapes<>+48(SB)/8, $0x1010101010101010
GLOBL shapes<>(SB), RODATA|NOPTR, $64

// func smallScoresByMatrices(out [][32]uint8, panel []uint8, rows []int8, terms []Term, factors *[32]float32)
//
// A block is 32 rows. Matrices 4 and 5 have 64 components of its two halves, 6 and 7 have those of the panel's
// two halves, and 0 to 3 have the dot products, which then pass through the stack at R13.
//
// R8 walks a block's first row, R9 counts the rows that are left, and BX walks the panel up to R11. CX is a row's
// bytes, and DX is 128: the bytes of a row of dot products, and of four components of the panel.
TEXT ·smallScoresByMatrices(SB), 0, $4160-104
	MOVQ out_base+0(FP), DI
	MOVQ out_len+8(FP), R9
	MOVQ panel_len+32(FP), CX
	MOVQ panel_base+24(FP), R11
	ADDQ CX, R11
	SHRQ $5, CX
	MOVQ rows_base+48(FP), R8
	MOVQ $128, DX
	LEAQ 63(SP), R13
	ANDQ $~63, R13
	SCORE_ARGUMENTS
	LEAQ shapes<>(SB), AX
	CONFIGURE_FROM_AX

block:
	MOVQ panel_base+24(FP), BX
	ZERO(0)
	ZERO(1)
	ZERO(2)
	ZERO(3)

sixtyFour:
	MOVQ R8, AX
	LOAD(4, AT_AX_ROWS_CX_APART)
	LEAQ (AX)(CX*8), AX
	LEAQ (AX)(CX*8), AX
	LOAD(5, AT_AX_ROWS_CX_APART)
	MOVQ BX, AX
	LOAD(6, AT_AX_ROWS_DX_APART)
	ADDQ $64, AX
	LOAD(7, AT_AX_ROWS_DX_APART)
	MULTIPLY(4, 6, 0)
	MULTIPLY(4, 7, 1)
	MULTIPLY(5, 6, 2)
	MULTIPLY(5, 7, 3)
	ADDQ $64, R8
	ADDQ $2048, BX
	CMPQ BX, R11
	JB   sixtyFour

	MOVQ R13, AX
	STORE(0, AT_AX_ROWS_DX_APART)
	LEAQ 64(R13), AX
	STORE(1, AT_AX_ROWS_DX_APART)
	LEAQ 2048(R13), AX
	STORE(2, AT_AX_ROWS_DX_APART)
	LEAQ 2112(R13), AX
	STORE(3, AT_AX_ROWS_DX_APART)

	// R8 moves to the next block. R12 prefetches the block after that, at the usual width of 128.
	IMUL3Q $31, CX, AX
	ADDQ   AX, R8
	LEAQ   4096(R8), R12
	XORL   AX, AX

twoRows:
	PREFETCHT1 (R12)(AX*1)
	PREFETCHT1 64(R12)(AX*1)
	PREFETCHT1 128(R12)(AX*1)
	PREFETCHT1 192(R12)(AX*1)
	VMOVDQA32  (R13)(AX*1), Z0
	VMOVDQA32  64(R13)(AX*1), Z1
	VMOVDQA32  128(R13)(AX*1), Z2
	VMOVDQA32  192(R13)(AX*1), Z3
	TWO_ROWS(Z0, Z1, Z2, Z3)
	ADDQ       $256, AX
	CMPQ       AX, $4096
	JB         twoRows

	SUBQ $32, R9
	JA   block
	RELEASE
	VZEROUPPER
	RET
