#include "textflag.h"
#include "go_asm.h"

// In both kernels DI has the centroids' scores and DX their last row. R8 is the panel, and R9 and R10
// are the start and end of its tables. SI walks the tokens up to R11.
#define ARGUMENTS \
	MOVQ scores_base+0(FP), DI;       \
	MOVQ scores_len+8(FP), DX;        \
	DECQ DX;                          \
	MOVQ panel+24(FP), R8;            \
	MOVQ SignPanel_Tables(R8), R9;    \
	MOVQ SignPanel_Tables+8(R8), R10; \
	SHLQ $9, R10;                     \
	ADDQ R9, R10;                     \
	MOVQ tokens_base+32(FP), SI;      \
	MOVQ tokens_len+40(FP), R11;      \
	ADDQ SI, R11

// HEAD reads a token's head. It leaves the offset of the centroid's scores in R12, and the two weights
// in AX as a pair of 16-bit numbers. BX starts on the tables.
#define HEAD \
	MOVL    (SI), AX;                         \
	ADDQ    $4, SI;                           \
	MOVL    AX, R12;                          \
	ANDL    $0x3FFFF, R12;                    \
	CMPQ    R12, DX;                          \
	CMOVQHI DX, R12;                          \
	SHLQ    $5, R12;                          \
	MOVL    AX, BX;                           \
	SHRL    $25, BX;                          \
	MOVWLZX SignPanel_Weights(R8)(BX*2), BX;  \
	SHLL    $16, BX;                          \
	SHRL    $14, AX;                          \
	ANDL    $0x7F0, AX;                       \
	ORL     BX, AX;                           \
	MOVQ    R9, BX

// NIBBLE adds the row of table n that the nth four bits of CX select. A row has 32 bytes.
#define NIBBLE(n, sum) \
	RORXL  $((4*n+27)%32), CX, R13; \
	ANDL   $0x1E0, R13;             \
	VPADDB (512*n)(BX)(R13*1), sum, sum

// SIGN_WORD adds 32 signs to the byte sums in Y0 and Y1, and compares BX with the end of the tables.
#define SIGN_WORD \
	MOVL (SI), CX;   \
	NIBBLE(0, Y0);   \
	NIBBLE(1, Y1);   \
	NIBBLE(2, Y0);   \
	NIBBLE(3, Y1);   \
	NIBBLE(4, Y0);   \
	NIBBLE(5, Y1);   \
	NIBBLE(6, Y0);   \
	NIBBLE(7, Y1);   \
	ADDQ $4, SI;     \
	ADDQ $4096, BX;  \
	CMPQ BX, R10

// GROUP leaves the byte sums of up to four words in Y0.
#define GROUP \
	VPXOR  Y0, Y0, Y0; \
	VPXOR  Y1, Y1, Y1; \
	SIGN_WORD;         \
	JAE    summed;     \
	SIGN_WORD;         \
	JAE    summed;     \
	SIGN_WORD;         \
	JAE    summed;     \
	SIGN_WORD;         \
summed:                \
	VPADDB Y1, Y0, Y0

// RAISE multiplies 16-bit scores and dot products by the pair of weights, into two registers of maxima.
#define RAISE(scores, dots, weights, spare, low, high) \
	VPUNPCKLWD dots, scores, spare;     \
	VPUNPCKHWD dots, scores, scores;    \
	VPMADDWD   weights, spare, spare;   \
	VPMADDWD   weights, scores, scores; \
	VPMAXSD    spare, low, low;         \
	VPMAXSD    scores, high, high

// SATURATED clears the zero flag if any byte of Y7 is 255.
#define SATURATED \
	VPCMPEQB  Y0, Y0, Y0; \
	VPCMPEQB  Y0, Y7, Y7; \
	VPMOVMSKB Y7, AX;     \
	TESTL     AX, AX

// func refineAVX2(scores [][32]uint8, panel *SignPanel, tokens []byte) (best [32]int32, saturated bool)
//
// Y8 to Y11 have the maxima, Y7 the greatest scores, and Y2 and Y3 a token's agreeing magnitudes.
TEXT ·refineAVX2(SB), NOSPLIT, $0-185
	ARGUMENTS
	VPCMPEQD Y8, Y8, Y8
	VPSLLW   $15, Y8, Y12
	VPSRLW   $8, Y12, Y12 // the score that stands for 0
	VPSLLD   $31, Y8, Y8
	VMOVDQA  Y8, Y9
	VMOVDQA  Y8, Y10
	VMOVDQA  Y8, Y11
	VPXOR    Y7, Y7, Y7

token:
	HEAD
	VPXOR Y2, Y2, Y2
	VPXOR Y3, Y3, Y3

group:
	GROUP
	VEXTRACTI128 $1, Y0, X1
	VPMOVZXBW    X0, Y0
	VPMOVZXBW    X1, Y1
	VPADDW       Y0, Y2, Y2
	VPADDW       Y1, Y3, Y3
	CMPQ         BX, R10
	JB           group

	VPADDW       Y2, Y2, Y2
	VPADDW       Y3, Y3, Y3
	VPSUBW       SignPanel_Magnitudes(R8), Y2, Y2
	VPSUBW       SignPanel_Magnitudes+32(R8), Y3, Y3
	VPMAXUB      (DI)(R12*1), Y7, Y7
	VPMOVZXBW    (DI)(R12*1), Y0
	VPMOVZXBW    16(DI)(R12*1), Y1
	VPSUBW       Y12, Y0, Y0
	VPSUBW       Y12, Y1, Y1
	VMOVD        AX, X4
	VPBROADCASTD X4, Y4
	RAISE(Y0, Y2, Y4, Y5, Y8, Y9)
	RAISE(Y1, Y3, Y4, Y5, Y10, Y11)
	CMPQ         SI, R11
	JB           token

	LEAQ    best+56(FP), DI
	VMOVDQU Y8, (DI)
	VMOVDQU Y9, 32(DI)
	VMOVDQU Y10, 64(DI)
	VMOVDQU Y11, 96(DI)
	SATURATED
	SETNE saturated+184(FP)
	VZEROUPPER
	RET

// func refineAVX512(scores [][32]uint8, panel *SignPanel, tokens []byte) (best [32]int32, saturated bool)
//
// It is refineAVX2 with all 32 lanes of 16 bits in one register.
TEXT ·refineAVX512(SB), NOSPLIT, $0-185
	ARGUMENTS
	MOVL         $128, AX
	VPBROADCASTW AX, Z12
	MOVL         $0x80000000, AX
	VPBROADCASTD AX, Z8
	VPBROADCASTD AX, Z9
	VMOVDQU64    SignPanel_Magnitudes(R8), Z13
	VPXOR        Y7, Y7, Y7

token:
	HEAD
	VPXORD Z2, Z2, Z2

group:
	GROUP
	VPMOVZXBW Y0, Z0
	VPADDW    Z0, Z2, Z2
	CMPQ      BX, R10
	JB        group

	VPADDW       Z2, Z2, Z2
	VPSUBW       Z13, Z2, Z2
	VPMAXUB      (DI)(R12*1), Y7, Y7
	VPMOVZXBW    (DI)(R12*1), Z0
	VPSUBW       Z12, Z0, Z0
	VPBROADCASTD AX, Z4
	RAISE(Z0, Z2, Z4, Z5, Z8, Z9)
	CMPQ         SI, R11
	JB           token

	LEAQ      best+56(FP), DI
	VMOVDQU32 Z8, (DI)
	VMOVDQU32 Z9, 64(DI)
	SATURATED
	SETNE saturated+184(FP)
	VZEROUPPER
	RET

// func signsAVX2(bits []byte, signs, token, near []float32, along float32)
TEXT ·signsAVX2(SB), NOSPLIT, $0-100
	MOVQ         bits_base+0(FP), R8
	MOVQ         signs_base+24(FP), DI
	MOVQ         signs_len+32(FP), CX
	MOVQ         token_base+48(FP), SI
	MOVQ         near_base+72(FP), DX
	VBROADCASTSS along+96(FP), Y2
	VPCMPEQD     Y3, Y3, Y3
	VPABSD       Y3, Y4
	VCVTDQ2PS    Y4, Y4      // 1
	VPSLLD       $31, Y3, Y3 // the sign bit
	XORQ         AX, AX

eight:
	VMOVUPS   (SI)(AX*4), Y0
	VMULPS    (DX)(AX*4), Y2, Y1
	VSUBPS    Y1, Y0, Y0
	VMOVMSKPS Y0, BX
	NOTL      BX
	MOVB      BX, (R8)
	VPAND     Y3, Y0, Y0
	VPOR      Y4, Y0, Y0
	VMOVUPS   Y0, (DI)(AX*4)
	INCQ      R8
	ADDQ      $8, AX
	CMPQ      AX, CX
	JB        eight

	VZEROUPPER
	RET
