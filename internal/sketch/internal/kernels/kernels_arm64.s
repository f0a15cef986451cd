#include "textflag.h"
#include "neon_arm64.h"

#define ROUND_ARGUMENTS \
	MOVD  bytes_base+0(FP), R0;   \
	MOVD  values_base+24(FP), R1; \
	MOVD  values_len+32(FP), R2;  \
	FMOVS factor+48(FP), F4;      \
	VDUP  V4.S[0], V4.S4;         \
	CLEAR(V0, V1, V2, V3)

// ROUND_EIGHT rounds the next values, times the factor in V4. It stores them as bytes, and leaves
// them in V2 and V3.
#define ROUND_EIGHT \
	VLD1.P 32(R1), [V2.S4, V3.S4]; \
	FMUL(4, 2, 2);                 \
	FMUL(4, 3, 3);                 \
	FCVTNS(2, 2);                  \
	FCVTNS(3, 3);                  \
	SQXTN_H(2, 5);                 \
	SQXTN2_H(3, 5);                \
	SQXTN_B(5, 5);                 \
	VST1.P [V5.B8], 8(R0)

// func roundNEON(bytes []int8, values []float32, factor float32) (sum, squares int32)
TEXT ·roundNEON(SB), NOSPLIT, $0-64
	ROUND_ARGUMENTS

eight:
	ROUND_EIGHT
	VADD V2.S4, V0.S4, V0.S4
	VADD V3.S4, V0.S4, V0.S4
	MLA(2, 2, 1)
	MLA(3, 3, 1)
	SUBS $8, R2
	BHI  eight

	VADDV V0.S4, V0
	VADDV V1.S4, V1
	FMOVS F0, sum+56(FP)
	FMOVS F1, squares+60(FP)
	RET

// func roundMagnitudesNEON(bytes []int8, values []float32, factor float32) int32
TEXT ·roundMagnitudesNEON(SB), NOSPLIT, $0-60
	ROUND_ARGUMENTS

eight:
	ROUND_EIGHT
	ABS(2, 2)
	ABS(3, 3)
	VADD V2.S4, V0.S4, V0.S4
	VADD V3.S4, V0.S4, V0.S4
	SUBS $8, R2
	BHI  eight

	VADDV V0.S4, V0
	FMOVS F0, ret+56(FP)
	RET

// func subtractNEON(values, centre []float32) float32
TEXT ·subtractNEON(SB), NOSPLIT, $0-52
	MOVD  values_base+0(FP), R0
	MOVD  values_len+8(FP), R2
	MOVD  centre_base+24(FP), R1
	VMOVI $0, V0.B16

four:
	VLD1   (R0), [V1.S4]
	VLD1.P 16(R1), [V2.S4]
	FSUB(2, 1, 1)
	VST1.P [V1.S4], 16(R0)
	FABS(1, 1)
	FMAX(1, 0, 0)
	SUBS   $4, R2
	BHI    four

	FMAXV(0, 0)
	FMOVS F0, ret+48(FP)
	RET

// func magnitudesNEON(values []float32) (sum, largest float32)
//
// The eight sums are in V0 and V1, and the largest magnitudes in V2 and V3.
TEXT ·magnitudesNEON(SB), NOSPLIT, $0-32
	MOVD values_base+0(FP), R1
	MOVD values_len+8(FP), R2
	CLEAR(V0, V1, V2, V3)

eight:
	VLD1.P 32(R1), [V4.S4, V5.S4]
	FABS(4, 4)
	FABS(5, 5)
	FADD(4, 0, 0)
	FADD(5, 1, 1)
	FMAX(4, 2, 2)
	FMAX(5, 3, 3)
	SUBS   $8, R2
	BHI    eight

	FADD(1, 0, 0)
	VEXT  $8, V0.B16, V0.B16, V1.B16
	FADD(1, 0, 0)
	FADDP(0, 0, 0)
	FMAX(3, 2, 2)
	FMAXV(2, 2)
	FMOVS F0, sum+24(FP)
	FMOVS F2, largest+28(FP)
	RET

// func addScaledNEON(sums []float32, bytes []int8, scale float32)
TEXT ·addScaledNEON(SB), NOSPLIT, $0-52
	MOVD  sums_base+0(FP), R0
	MOVD  bytes_base+24(FP), R1
	MOVD  bytes_len+32(FP), R2
	FMOVS scale+48(FP), F4
	VDUP  V4.S[0], V4.S4

eight:
	VLD1   (R0), [V0.S4, V1.S4]
	VLD1.P 8(R1), [V3.B8]
	SXTL_B(3, 3)
	SXTL_H(3, 2)
	SXTL2_H(3, 3)
	SCVTF(2, 2)
	SCVTF(3, 3)
	FMUL(4, 2, 2)
	FMUL(4, 3, 3)
	FADD(2, 0, 0)
	FADD(3, 1, 1)
	VST1.P [V0.S4, V1.S4], 32(R0)
	SUBS   $8, R2
	BHI    eight
	RET

// TERM loads the offset, the scale and the squared length of the row at R3 into V8, V9 and V10.
#define TERM VLD3R.P 12(R3), [V8.S4, V9.S4, V10.S4]

// PRODUCT turns four dot products at an offset from R1 into their real values, times factors, in V11.
#define PRODUCT(offset, factors) \
	FMOVQ offset(R1), F11;       \
	VSUB  V8.S4, V11.S4, V11.S4; \
	SCVTF(11, 11);               \
	FMUL(9, 11, 11);             \
	FMUL(factors, 11, 11)

// SCORE leaves eight scores in V12, as int16.
#define SCORE(offset, factors) \
	PRODUCT(offset, factors);          \
	FCVTNS(11, 11);                    \
	SQXTN_H(11, 12);                   \
	PRODUCT((offset+16), (factors+1)); \
	FCVTNS(11, 11);                    \
	SQXTN2_H(11, 12)

// func scoresNEON(out [][32]uint8, dots [][32]int32, terms []Term, factors *[32]float32)
TEXT ·scoresNEON(SB), NOSPLIT, $0-80
	MOVD   out_base+0(FP), R0
	MOVD   out_len+8(FP), R2
	MOVD   dots_base+24(FP), R1
	MOVD   terms_base+48(FP), R3
	MOVD   factors+72(FP), R4
	VLD1.P 64(R4), [V16.S4, V17.S4, V18.S4, V19.S4]
	VLD1   (R4), [V20.S4, V21.S4, V22.S4, V23.S4]
	VMOVI  $0x80, V2.B16

row:
	TERM
	SCORE(0, 16)
	SQXTN_B(12, 0)
	SCORE(32, 18)
	SQXTN2_B(12, 0)
	SCORE(64, 20)
	SQXTN_B(12, 1)
	SCORE(96, 22)
	SQXTN2_B(12, 1)
	VEOR   V2.B16, V0.B16, V0.B16
	VEOR   V2.B16, V1.B16, V1.B16
	VST1.P [V0.B16, V1.B16], 32(R0)
	ADD    $128, R1
	SUBS   $1, R2
	BNE    row
	RET

// KEEP leaves the lesser of two keys in kept, and passes the greater on.
#define KEEP(kept, key, next) \
	VUMAX kept.S4, key.S4, next.S4; \
	VUMIN kept.S4, key.S4, kept.S4

// func nearestNEON(keys *[4][32]uint32, dots [][32]int32, terms []Term, lanes *LaneTerms, first int)
//
// It takes four lanes at a time through all the rows. Their keys are in V0 to V3, and the row's
// number is in V6.
TEXT ·nearestNEON(SB), NOSPLIT, $0-72
	MOVD  keys+0(FP), R0
	MOVD  dots_base+8(FP), R8
	MOVD  lanes+56(FP), R4
	MOVD  first+64(FP), R5
	MOVD  $8, R9
	VMOVI $0xFF, V12.B16      // -1
	VSHL  $12, V12.S4, V13.S4 // all but the bits of the row's number
	VMOVI $0, V14.B16

fourLanes:
	MOVD  R8, R1
	MOVD  dots_len+16(FP), R2
	MOVD  terms_base+32(FP), R3
	VDUP  R5, V6.S4
	FMOVQ (R0), F0
	FMOVQ 128(R0), F1
	FMOVQ 256(R0), F2
	FMOVQ 384(R0), F3
	FMOVQ (R4), F4
	FMOVQ 128(R4), F5

row:
	TERM
	PRODUCT(0, 4)
	FADD(5, 10, 10)
	FSUB(11, 10, 10)
	FMAX(14, 10, 10)
	VAND  V13.B16, V10.B16, V10.B16
	VORR  V6.B16, V10.B16, V10.B16
	KEEP(V0, V10, V11)
	KEEP(V1, V11, V10)
	KEEP(V2, V10, V11)
	VUMIN V3.S4, V11.S4, V3.S4
	VSUB  V12.S4, V6.S4, V6.S4
	ADD   $128, R1
	SUBS  $1, R2
	BNE   row

	FMOVQ F0, (R0)
	FMOVQ F1, 128(R0)
	FMOVQ F2, 256(R0)
	FMOVQ F3, 384(R0)
	ADD   $16, R0
	ADD   $16, R8
	ADD   $16, R4
	SUBS  $1, R9
	BNE   fourLanes
	RET

// RAISE takes the row at R1 into the maxima in V0 and V1, and moves R1 to the next row.
#define RAISE \
	VLD1.P 32(R1), [V2.B16, V3.B16]; \
	VUMAX  V2.B16, V0.B16, V0.B16;   \
	VUMAX  V3.B16, V1.B16, V1.B16

// func peaksNEON(peaks, scores [][32]uint8) (greatest [32]uint8)
TEXT ·peaksNEON(SB), NOSPLIT, $0-80
	MOVD peaks_base+0(FP), R0
	MOVD scores_base+24(FP), R1
	MOVD scores_len+32(FP), R2
	CLEAR(V4, V5, V6, V7)

row:
	VLD1 (R0), [V0.B16, V1.B16]
	RAISE
	VST1.P [V0.B16, V1.B16], 32(R0)
	VUMAX  V2.B16, V4.B16, V4.B16
	VUMAX  V3.B16, V5.B16, V5.B16
	SUBS   $1, R2
	BNE    row

	MOVD $greatest+48(FP), R0
	VST1 [V4.B16, V5.B16], (R0)
	RET

// func nextAboveNEON(scores [][32]uint8, floors *[32]uint8) (row int, lanes uint32)
TEXT ·nextAboveNEON(SB), NOSPLIT, $0-44
	MOVD scores_base+0(FP), R1
	MOVD scores_len+8(FP), R2
	MOVD floors+24(FP), R3
	VLD1 (R3), [V4.B16, V5.B16]
	MOVD $0, R0
	CLEAR(V0, V1, V2, V3)
	B    more

row:
	VLD1.P 32(R1), [V0.B16, V1.B16]
	CMHI(4, 0, 0)
	CMHI(5, 1, 1)
	VORR   V0.B16, V1.B16, V2.B16
	VADDP  V2.B16, V2.B16, V2.B16 // folds the mask into eight bytes
	VMOV   V2.D[0], R4
	CBNZ   R4, done
	ADD    $1, R0

more:
	CMP R2, R0
	BLO row

// Each byte of the masks keeps its lane's bit, and then each eight bytes are added up.
done:
	MOVD  $0x8040201008040201, R4
	VDUP  R4, V2.D2
	VAND  V2.B16, V0.B16, V0.B16
	VAND  V2.B16, V1.B16, V1.B16
	VADDP V1.B16, V0.B16, V0.B16
	VADDP V0.B16, V0.B16, V0.B16
	VADDP V0.B16, V0.B16, V0.B16
	MOVD  R0, row+32(FP)
	FMOVS F0, lanes+40(FP)
	RET

// RAISE_CODE is RAISE for the row that R1 names, or for the last row, R3.
#define RAISE_CODE \
	CMP  R3, R1;         \
	CSEL HI, R3, R1, R1; \
	ADD  R1<<5, R0, R1;  \
	RAISE

// func maxSumNEON(scores [][32]uint8, codes []byte, codeBytes int) (sum int, saturated bool)
TEXT ·maxSumNEON(SB), NOSPLIT, $0-65
	MOVD scores_base+0(FP), R0
	MOVD scores_len+8(FP), R3
	SUB  $1, R3
	MOVD codes_base+24(FP), R4
	MOVD codes_len+32(FP), R2
	MOVD codeBytes+48(FP), R5
	CLEAR(V0, V1, V2, V3)
	SUBS R5, R2
	BLO  sum
	CMP  $2, R5
	BHI  threeBytes

twoBytes:
	MOVHU.P 2(R4), R1
	RAISE_CODE
	SUBS    $2, R2
	BHS     twoBytes
	B       sum

threeBytes:
	MOVBU   2(R4), R5
	MOVHU.P 3(R4), R1
	ORR     R5<<16, R1
	RAISE_CODE
	SUBS    $3, R2
	BHS     threeBytes

sum:
	SATURATED
	MOVB    R0, saturated+64(FP)
	VUADDLV V0.B16, V0
	VUADDLV V1.B16, V1
	VADD    V1, V0
	FMOVD   F0, sum+56(FP)
	RET
