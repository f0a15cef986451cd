#include "textflag.h"
#include "go_asm.h"
#include "neon_arm64.h"

// NIBBLE adds the row that four bits of R7 select from the table at R6, and moves R6 to the next table.
// A row has 32 bytes.
#define NIBBLE(bit) \
	UBFX $bit, R7, $4, R13;       \
	ADD  R13<<5, R6, R13;         \
	VLD1 (R13), [V2.B16, V3.B16]; \
	VADD V2.B16, V4.B16, V4.B16;  \
	VADD V3.B16, V5.B16, V5.B16;  \
	ADD  $512, R6

// RAISE finishes eight lanes. widen takes their scores from the low or the high half of a register.
// V4 and V5 are the weights of the centroid and of the signs, and V28 is the score that stands for 0.
#define RAISE(widen, scores, agreeing, magnitudes, low, high) \
	widen scores, V6.H8;                   \
	VSUB  V28.H8, V6.H8, V6.H8;            \
	VADD  agreeing.H8, agreeing.H8, V7.H8; \
	VSUB  magnitudes.H8, V7.H8, V7.H8;     \
	SMULL(4, 6, 12);                       \
	SMULL2(4, 6, 13);                      \
	SMLAL(5, 7, 12);                       \
	SMLAL2(5, 7, 13);                      \
	SMAX(12, low, low);                    \
	SMAX(13, high, high)

// func refineNEON(scores [][32]uint8, panel *SignPanel, tokens []byte) (best [32]int32, saturated bool)
//
// V16 to V23 have the maxima, V0 and V1 the greatest scores, V8 to V11 a token's agreeing magnitudes, and
// V24 to V27 the panel's magnitudes.
TEXT ·refineNEON(SB), NOSPLIT, $0-185
	MOVD  scores_base+0(FP), R0
	MOVD  scores_len+8(FP), R3
	SUB   $1, R3           // the last row of scores
	MOVD  panel+24(FP), R8
	ADD   $SignPanel_Magnitudes, R8, R4
	VLD1  (R4), [V24.H8, V25.H8, V26.H8, V27.H8]
	MOVD  SignPanel_Tables(R8), R9
	MOVD  (SignPanel_Tables+8)(R8), R10
	ADD   R10<<9, R9, R10  // the end of the tables
	ADD   $SignPanel_Weights, R8
	MOVD  tokens_base+32(FP), R1
	MOVD  tokens_len+40(FP), R11
	ADD   R1, R11          // the end of the tokens
	MOVD  $const_ScoreOffset, R4
	VDUP  R4, V28.H8
	MOVD  $0x80000000, R4
	VDUP  R4, V16.S4
	VDUP  R4, V17.S4
	VDUP  R4, V18.S4
	VDUP  R4, V19.S4
	VDUP  R4, V20.S4
	VDUP  R4, V21.S4
	VDUP  R4, V22.S4
	VDUP  R4, V23.S4
	CLEAR(V0, V1, V2, V3)

token:
	MOVWU.P const_HeadBytes(R1), R12
	MOVD    R9, R6
	CLEAR(V8, V9, V10, V11)

// A group's sums are bytes, in V4 and V5. Its tables end at R5.
group:
	ADD   $(const_GroupBytes*1024), R6, R5
	CMP   R10, R5
	CSEL  HI, R10, R5, R5
	VMOVI $0, V4.B16
	VMOVI $0, V5.B16

signs:
	MOVHU.P 2(R1), R7
	NIBBLE(0)
	NIBBLE(4)
	NIBBLE(8)
	NIBBLE(12)
	CMP     R5, R6
	BLO     signs

	VUADDW  V4.B8, V8.H8, V8.H8
	VUADDW2 V4.B16, V9.H8, V9.H8
	VUADDW  V5.B8, V10.H8, V10.H8
	VUADDW2 V5.B16, V11.H8, V11.H8
	CMP     R10, R6
	BLO     group

	UBFX  $0, R12, $const_CentroidBits, R4
	CMP   R3, R4
	CSEL  HI, R3, R4, R4
	ADD   R4<<5, R0, R4
	VLD1  (R4), [V2.B16, V3.B16]
	VUMAX V2.B16, V0.B16, V0.B16
	VUMAX V3.B16, V1.B16, V1.B16
	UBFX  $const_CentroidBits, R12, $const_WeightBits, R4
	LSL   $4, R4 // Unit / CentroidWeightUnit
	VDUP  R4, V4.H8
	LSR   $(const_CentroidBits+const_WeightBits), R12
	MOVHU (R8)(R12<<1), R4
	VDUP  R4, V5.H8
	RAISE(VUXTL, V2.B8, V8, V24, 16, 17)
	RAISE(VUXTL2, V2.B16, V9, V25, 18, 19)
	RAISE(VUXTL, V3.B8, V10, V26, 20, 21)
	RAISE(VUXTL2, V3.B16, V11, V27, 22, 23)
	CMP   R11, R1
	BLO   token

	MOVD   $best+56(FP), R0
	VST1.P [V16.S4, V17.S4, V18.S4, V19.S4], 64(R0)
	VST1   [V20.S4, V21.S4, V22.S4, V23.S4], (R0)
	SATURATED
	MOVB   R0, saturated+184(FP)
	RET
