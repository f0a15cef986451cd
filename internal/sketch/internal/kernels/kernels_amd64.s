#include "textflag.h"

// REDUCE combines the eight values of a register into its first, through X15.
#define REDUCE(operation, wide, narrow) \
	VEXTRACTI128 $1, wide, X15;       \
	operation    X15, narrow, narrow; \
	VPSHUFD      $0x4E, narrow, X15;  \
	operation    X15, narrow, narrow; \
	VPSHUFD      $0xB1, narrow, X15;  \
	operation    X15, narrow, narrow

// func subtractAVX2(values, centre []float32) float32
TEXT ·subtractAVX2(SB), NOSPLIT, $0-52
	MOVQ     values_base+0(FP), DI
	MOVQ     values_len+8(FP), CX
	MOVQ     centre_base+24(FP), SI
	VPCMPEQD Y2, Y2, Y2
	VPSRLD   $1, Y2, Y2 // all but the sign bit
	VPXOR    Y0, Y0, Y0
	XORQ     AX, AX

eight:
	VMOVUPS (DI)(AX*4), Y1
	VSUBPS  (SI)(AX*4), Y1, Y1
	VMOVUPS Y1, (DI)(AX*4)
	VPAND   Y2, Y1, Y1
	VPMAXUD Y1, Y0, Y0 // the bits of magnitudes are in their order
	ADDQ    $8, AX
	CMPQ    AX, CX
	JB      eight

	REDUCE(VPMAXUD, Y0, X0)
	VMOVSS X0, ret+48(FP)
	VZEROUPPER
	RET

// ROUND_EIGHT rounds the values at AX, times the factor in Y4. It stores them as bytes, and leaves them in Y2.
#define ROUND_EIGHT \
	VMULPS       (SI)(AX*4), Y4, Y2; \
	VCVTPS2DQ    Y2, Y2;             \
	VEXTRACTI128 $1, Y2, X3;         \
	VPACKSSDW    X3, X2, X3;         \
	VPACKSSWB    X3, X3, X3;         \
	VMOVQ        X3, (DI)(AX*1)

// func roundAVX2(bytes []int8, values []float32, factor float32) (sum, squares int32)
TEXT ·roundAVX2(SB), NOSPLIT, $0-64
	MOVQ         bytes_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), CX
	VBROADCASTSS factor+48(FP), Y4
	VPXOR        Y0, Y0, Y0
	VPXOR        Y1, Y1, Y1
	XORQ         AX, AX

eight:
	ROUND_EIGHT
	VPADDD  Y2, Y0, Y0
	VPMULLD Y2, Y2, Y3
	VPADDD  Y3, Y1, Y1
	ADDQ    $8, AX
	CMPQ    AX, CX
	JB      eight

	REDUCE(VPADDD, Y0, X0)
	REDUCE(VPADDD, Y1, X1)
	VMOVSS X0, sum+56(FP)
	VMOVSS X1, squares+60(FP)
	VZEROUPPER
	RET

// func magnitudesAVX2(values []float32) (sum, largest float32)
TEXT ·magnitudesAVX2(SB), NOSPLIT, $0-32
	MOVQ     values_base+0(FP), SI
	MOVQ     values_len+8(FP), CX
	VPCMPEQD Y3, Y3, Y3
	VPSRLD   $1, Y3, Y3 // all but the sign bit
	VPXOR    Y0, Y0, Y0
	VPXOR    Y1, Y1, Y1
	XORQ     AX, AX

eight:
	VPAND   (SI)(AX*4), Y3, Y2
	VADDPS  Y2, Y0, Y0
	VPMAXUD Y2, Y1, Y1
	ADDQ    $8, AX
	CMPQ    AX, CX
	JB      eight

	REDUCE(VADDPS, Y0, X0)
	REDUCE(VPMAXUD, Y1, X1)
	VMOVSS X0, sum+24(FP)
	VMOVSS X1, largest+28(FP)
	VZEROUPPER
	RET

// func roundMagnitudesAVX2(bytes []int8, values []float32, factor float32) int32
TEXT ·roundMagnitudesAVX2(SB), NOSPLIT, $0-60
	MOVQ         bytes_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), CX
	VBROADCASTSS factor+48(FP), Y4
	VPXOR        Y0, Y0, Y0
	XORQ         AX, AX

eight:
	ROUND_EIGHT
	VPABSD Y2, Y2
	VPADDD Y2, Y0, Y0
	ADDQ   $8, AX
	CMPQ   AX, CX
	JB     eight

	REDUCE(VPADDD, Y0, X0)
	VMOVSS X0, ret+56(FP)
	VZEROUPPER
	RET

// func dotAVX2(a, b []float32) float32
TEXT ·dotAVX2(SB), NOSPLIT, $0-52
	MOVQ  a_base+0(FP), DI
	MOVQ  a_len+8(FP), CX
	MOVQ  b_base+24(FP), SI
	VPXOR Y0, Y0, Y0
	XORQ  AX, AX

eight:
	VMOVUPS (DI)(AX*4), Y1
	VMULPS  (SI)(AX*4), Y1, Y1
	VADDPS  Y1, Y0, Y0
	ADDQ    $8, AX
	CMPQ    AX, CX
	JB      eight

	REDUCE(VADDPS, Y0, X0)
	VMOVSS X0, ret+48(FP)
	VZEROUPPER
	RET

// func addScaledAVX2(sums []float32, bytes []int8, scale float32)
TEXT ·addScaledAVX2(SB), NOSPLIT, $0-52
	MOVQ         sums_base+0(FP), DI
	MOVQ         bytes_base+24(FP), SI
	MOVQ         bytes_len+32(FP), CX
	VBROADCASTSS scale+48(FP), Y1
	XORQ         AX, AX

eight:
	VPMOVSXBD (SI)(AX*1), Y0
	VCVTDQ2PS Y0, Y0
	VMULPS    Y1, Y0, Y0
	VADDPS    (DI)(AX*4), Y0, Y0
	VMOVUPS   Y0, (DI)(AX*4)
	ADDQ      $8, AX
	CMPQ      AX, CX
	JB        eight

	VZEROUPPER
	RET

// TERM loads the offset and the scale of the row at DX into Y8 and Y9.
#define TERM \
	VPBROADCASTD (DX), Y8; \
	VBROADCASTSS 4(DX), Y9

// PRODUCT turns eight dot products at an offset from SI into their real values, times factors.
#define PRODUCT(offset, factors, result) \
	VMOVDQU   offset(SI), result;  \
	VPSUBD    Y8, result, result;  \
	VCVTDQ2PS result, result;      \
	VMULPS    Y9, result, result;  \
	VMULPS    factors, result, result

#define SCORE(offset, factors, result) \
	PRODUCT(offset, factors, result); \
	VCVTPS2DQ result, result

// PACK_CONSTANTS sets Y14 to the order that undoes two packings within halves, and Y15 to the score of 0.
#define PACK_CONSTANTS \
	MOVQ         $0x0703060205010400, AX; \
	VMOVQ        AX, X14;                 \
	VPMOVZXBD    X14, Y14;                \
	MOVQ         $0x80, AX;               \
	VMOVQ        AX, X15;                 \
	VPBROADCASTB X15, Y15

// PACK stores a row's scores as bytes at DI, and moves DI and DX on to the next row.
#define PACK(a, b, c, d) \
	VPACKSSDW b, a, a;   \
	VPACKSSDW d, c, c;   \
	VPACKSSWB c, a, a;   \
	VPERMD    a, Y14, a; \
	VPXOR     Y15, a, a; \
	VMOVDQU   a, (DI);   \
	ADDQ      $32, DI;   \
	ADDQ      $12, DX

// func scoresAVX2(out [][32]uint8, dots [][32]int32, terms []Term, factors *[32]float32)
TEXT ·scoresAVX2(SB), NOSPLIT, $0-80
	MOVQ         out_base+0(FP), DI
	MOVQ         out_len+8(FP), CX
	MOVQ         dots_base+24(FP), SI
	MOVQ         terms_base+48(FP), DX
	MOVQ         factors+72(FP), BX
	PACK_CONSTANTS

row:
	TERM
	SCORE(0, (BX), Y0)
	SCORE(32, 32(BX), Y1)
	SCORE(64, 64(BX), Y2)
	SCORE(96, 96(BX), Y3)
	PACK(Y0, Y1, Y2, Y3)
	ADDQ $128, SI
	DECQ CX
	JNZ  row
	VZEROUPPER
	RET

// SMALL_PRODUCTS adds four components of eight lanes, times those of both rows, to pairs of 16-bit sums.
#define SMALL_PRODUCTS(offset, first, second) \
	VMOVDQU    offset(AX), Y10;   \
	VPMADDUBSW Y8, Y10, Y11;      \
	VPMADDUBSW Y9, Y10, Y12;      \
	VPADDW     Y11, first, first; \
	VPADDW     Y12, second, second

// SMALL_SCORE adds up each pair of sums, less the offset in the high halves of Y8, and scales the result.
#define SMALL_SCORE(offset, sums) \
	VPSLLD    $16, sums, Y10;         \
	VPSUBW    Y8, sums, sums;         \
	VPADDW    Y10, sums, sums;        \
	VPSRAD    $16, sums, sums;        \
	VCVTDQ2PS sums, sums;             \
	VMULPS    Y9, sums, sums;         \
	VMULPS    offset(BX), sums, sums; \
	VCVTPS2DQ sums, sums

#define SMALL_ROW(a, b, c, d) \
	TERM;               \
	VPSLLD $16, Y8, Y8; \
	SMALL_SCORE(0, a);  \
	SMALL_SCORE(32, b); \
	SMALL_SCORE(64, c); \
	SMALL_SCORE(96, d); \
	PACK(a, b, c, d)

// func smallScoresAVX2(out [][32]uint8, panel []uint8, rows []int8, terms []Term, factors *[32]float32)
//
// It needs half the multiplications of dotsAVX2, because it never widens a sum. A sum may wrap around
// on the way, and is still right at the end if the dot product fits 16 bits.
//
// Two rows are summed at a time, in Y0 to Y7. SI walks the first of them, R8 is a row's bytes, and
// AX walks the panel up to R11.
TEXT ·smallScoresAVX2(SB), NOSPLIT, $0-104
	MOVQ out_base+0(FP), DI
	MOVQ out_len+8(FP), CX
	MOVQ panel_base+24(FP), R11
	MOVQ panel_len+32(FP), R8
	ADDQ R8, R11
	SHRQ $5, R8
	MOVQ rows_base+48(FP), SI
	MOVQ terms_base+72(FP), DX
	MOVQ factors+96(FP), BX
	PACK_CONSTANTS

twoRows:
	MOVQ    panel_base+24(FP), AX
	LEAQ    (SI)(R8*8), R12
	VPXOR   Y0, Y0, Y0
	VPXOR   Y1, Y1, Y1
	VPXOR   Y2, Y2, Y2
	VPXOR   Y3, Y3, Y3
	VPXOR   Y4, Y4, Y4
	VPXOR   Y5, Y5, Y5
	VPXOR   Y6, Y6, Y6
	VPXOR   Y7, Y7, Y7
	PCALIGN $64

eight:
	PREFETCHT0   (R12)
	VPBROADCASTD (SI), Y8
	VPBROADCASTD (SI)(R8*1), Y9
	SMALL_PRODUCTS(0, Y0, Y4)
	SMALL_PRODUCTS(32, Y1, Y5)
	SMALL_PRODUCTS(64, Y2, Y6)
	SMALL_PRODUCTS(96, Y3, Y7)
	VPBROADCASTD 4(SI), Y8
	VPBROADCASTD 4(SI)(R8*1), Y9
	SMALL_PRODUCTS(128, Y0, Y4)
	SMALL_PRODUCTS(160, Y1, Y5)
	SMALL_PRODUCTS(192, Y2, Y6)
	SMALL_PRODUCTS(224, Y3, Y7)
	ADDQ         $16, R12
	ADDQ         $8, SI
	ADDQ         $256, AX
	CMPQ         AX, R11
	JB           eight

	SMALL_ROW(Y0, Y1, Y2, Y3)
	SMALL_ROW(Y4, Y5, Y6, Y7)
	ADDQ R8, SI
	SUBQ $2, CX
	JA   twoRows
	VZEROUPPER
	RET

// KEEP leaves the lesser of two keys in kept, and passes the greater on.
#define KEEP(kept, key, next) \
	VPMAXUD kept, key, next; \
	VPMINUD kept, key, kept

// func nearestAVX2(keys *[4][32]uint32, dots [][32]int32, terms []Term, lanes *LaneTerms, first int)
//
// It takes eight lanes at a time through all the rows. Their keys are in Y0 to Y3, and the row's
// number is in Y6.
TEXT ·nearestAVX2(SB), NOSPLIT, $0-72
	MOVQ     keys+0(FP), DI
	MOVQ     dots_base+8(FP), R8
	MOVQ     lanes+56(FP), BX
	MOVQ     $4, R9
	VPCMPEQD Y12, Y12, Y12 // -1
	VPSLLD   $12, Y12, Y13 // all but the bits of the row's number
	VPXOR    Y14, Y14, Y14

eightLanes:
	MOVQ         R8, SI
	MOVQ         dots_len+16(FP), CX
	MOVQ         terms_base+32(FP), DX
	MOVQ         first+64(FP), AX
	VMOVQ        AX, X6
	VPBROADCASTD X6, Y6
	VMOVDQU      (DI), Y0
	VMOVDQU      128(DI), Y1
	VMOVDQU      256(DI), Y2
	VMOVDQU      384(DI), Y3
	VMOVUPS      (BX), Y4
	VMOVUPS      128(BX), Y5

row:
	TERM
	PRODUCT(0, Y4, Y10)
	VBROADCASTSS 8(DX), Y11
	VADDPS       Y5, Y11, Y11
	VSUBPS       Y10, Y11, Y10
	VMAXPS       Y14, Y10, Y10
	VPAND        Y13, Y10, Y10
	VPOR         Y6, Y10, Y10
	KEEP(Y0, Y10, Y11)
	KEEP(Y1, Y11, Y10)
	KEEP(Y2, Y10, Y11)
	VPMINUD      Y3, Y11, Y3
	VPSUBD       Y12, Y6, Y6
	ADDQ         $128, SI
	ADDQ         $12, DX
	DECQ         CX
	JNZ          row

	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 128(DI)
	VMOVDQU Y2, 256(DI)
	VMOVDQU Y3, 384(DI)
	ADDQ    $32, DI
	ADDQ    $32, R8
	ADDQ    $32, BX
	DECQ    R9
	JNZ     eightLanes
	VZEROUPPER
	RET

// func peaksAVX2(peaks, scores [][32]uint8) (greatest [32]uint8)
TEXT ·peaksAVX2(SB), NOSPLIT, $0-80
	MOVQ  peaks_base+0(FP), DI
	MOVQ  scores_base+24(FP), SI
	MOVQ  scores_len+32(FP), CX
	VPXOR Y1, Y1, Y1

row:
	VMOVDQU (SI), Y0
	VPMAXUB Y0, Y1, Y1
	VPMAXUB (DI), Y0, Y0
	VMOVDQU Y0, (DI)
	ADDQ    $32, SI
	ADDQ    $32, DI
	DECQ    CX
	JNZ     row

	LEAQ    greatest+48(FP), DI
	VMOVDQU Y1, (DI)
	VZEROUPPER
	RET

// func nextAboveAVX2(scores [][32]uint8, floors *[32]uint8) (row int, lanes uint32)
TEXT ·nextAboveAVX2(SB), NOSPLIT, $0-44
	MOVQ    scores_base+0(FP), SI
	MOVQ    scores_len+8(FP), CX
	MOVQ    floors+24(FP), BX
	VMOVDQU (BX), Y0
	XORQ    AX, AX
	XORL    DX, DX
	JMP     more

row:
	VPMAXUB   (SI), Y0, Y1
	VPCMPEQB  Y0, Y1, Y1
	VPMOVMSKB Y1, DX
	XORL      $-1, DX
	JNZ       done
	ADDQ      $32, SI
	INCQ      AX

more:
	CMPQ AX, CX
	JB   row

done:
	MOVQ AX, row+32(FP)
	MOVL DX, lanes+40(FP)
	VZEROUPPER
	RET

// RAISE takes the row that AX names, or the last one, DX, into the maxima in Y0.
#define RAISE \
	CMPQ    AX, DX; \
	CMOVQHI DX, AX; \
	SHLQ    $5, AX; \
	VPMAXUB (DI)(AX*1), Y0, Y0

// func maxSumAVX2(scores [][32]uint8, codes []byte, codeBytes int) (sum int, saturated bool)
TEXT ·maxSumAVX2(SB), NOSPLIT, $0-65
	MOVQ  scores_base+0(FP), DI
	MOVQ  scores_len+8(FP), DX
	DECQ  DX
	MOVQ  codes_base+24(FP), SI
	MOVQ  codes_len+32(FP), CX
	MOVQ  codeBytes+48(FP), BX
	VPXOR Y0, Y0, Y0
	SUBQ  BX, CX
	JB    sum
	CMPQ  BX, $2
	JA    threeBytes

twoBytes:
	MOVWLZX (SI), AX
	RAISE
	ADDQ    $2, SI
	SUBQ    $2, CX
	JAE     twoBytes
	JMP     sum

threeBytes:
	MOVBLZX 2(SI), AX
	SHLL    $16, AX
	MOVWLZX (SI), BX
	ORL     BX, AX
	RAISE
	ADDQ    $3, SI
	SUBQ    $3, CX
	JAE     threeBytes

sum:
	VPCMPEQB  Y1, Y1, Y1
	VPCMPEQB  Y0, Y1, Y1
	VPMOVMSKB Y1, AX
	TESTL     AX, AX
	SETNE     saturated+64(FP)

	VPXOR   Y1, Y1, Y1
	VPSADBW Y1, Y0, Y0
	REDUCE(VPADDD, Y0, X0)
	VMOVD   X0, AX
	MOVQ    AX, sum+56(FP)
	VZEROUPPER
	RET
