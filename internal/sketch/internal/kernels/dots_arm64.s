#include "textflag.h"
#include "neon_arm64.h"

// ROW adds four components of 16 lanes, which are in V4 to V7, times four components of a row. The
// sums are in four registers, from number sums.
#define ROW(row, second, sums) \
	SDOT(row, second, 4, sums);     \
	SDOT(row, second, 5, (sums+1)); \
	SDOT(row, second, 6, (sums+2)); \
	SDOT(row, second, 7, (sums+3))

#define FOUR_COMPONENTS(second) \
	VLD1.P (R6)(R7), [V4.B16, V5.B16, V6.B16, V7.B16]; \
	ROW(0, second, 16);                                \
	ROW(1, second, 20);                                \
	ROW(2, second, 24);                                \
	ROW(3, second, 28)

// func dotsNEON(out [][32]int32, panel []uint8, rows []int8)
//
// A tile is 4 rows by 16 lanes, summed in V16 to V31. A panel's values are below 128, so they can
// be multiplied as signed bytes.
TEXT ·dotsNEON(SB), NOSPLIT, $0-72
	MOVD out_base+0(FP), R0
	MOVD out_len+8(FP), R3
	MOVD panel_base+24(FP), R1
	MOVD panel_len+32(FP), R2
	LSR  $5, R2   // a row's bytes
	MOVD rows_base+48(FP), R4
	MOVD $128, R7 // the bytes of an output row, and of four components of the panel

fourRows:
	MOVD $0, R12 // the offset of the tile's lanes

tile:
	ADD  R12, R1, R6
	MOVD R4, R8
	ADD  R2, R8, R9
	ADD  R2, R9, R10
	ADD  R2, R10, R11
	MOVD R2, R5
	CLEAR(V16, V17, V18, V19)
	CLEAR(V20, V21, V22, V23)
	CLEAR(V24, V25, V26, V27)
	CLEAR(V28, V29, V30, V31)

eight:
	FMOVD.P 8(R8), F0
	FMOVD.P 8(R9), F1
	FMOVD.P 8(R10), F2
	FMOVD.P 8(R11), F3
	FOUR_COMPONENTS(0)
	FOUR_COMPONENTS(1)
	SUBS    $8, R5
	BNE     eight

	ADD    R12, R0, R6
	VST1.P [V16.S4, V17.S4, V18.S4, V19.S4], (R6)(R7)
	VST1.P [V20.S4, V21.S4, V22.S4, V23.S4], (R6)(R7)
	VST1.P [V24.S4, V25.S4, V26.S4, V27.S4], (R6)(R7)
	VST1   [V28.S4, V29.S4, V30.S4, V31.S4], (R6)
	ADD    $64, R12
	CMP    R7, R12
	BLO    tile

	ADD  $512, R0
	MOVD R11, R4
	SUBS $4, R3
	BHI  fourRows
	RET
