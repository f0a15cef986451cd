#include "textflag.h"

// func raiseNEON(rows *Gains, list []byte, scores, floors *[32]uint8)
TEXT ·raiseNEON(SB), NOSPLIT, $0-48
	MOVD  rows+0(FP), R0
	MOVD  list_base+8(FP), R1
	MOVD  list_len+16(FP), R2
	MOVD  scores+32(FP), R3
	MOVD  floors+40(FP), R4
	VLD1  (R3), [V0.B16, V1.B16]
	VLD1  (R4), [V2.B16, V3.B16]
	VUMAX V2.B16, V0.B16, V0.B16
	VUMAX V3.B16, V1.B16, V1.B16
	VSUB  V2.B16, V0.B16, V0.B16
	VSUB  V3.B16, V1.B16, V1.B16
	B     more

entry:
	MOVHU.P 2(R1), R3
	ADD     R3<<5, R0, R3
	VLD1    (R3), [V2.B16, V3.B16]
	VUMAX   V0.B16, V2.B16, V2.B16
	VUMAX   V1.B16, V3.B16, V3.B16
	VST1    [V2.B16, V3.B16], (R3)

more:
	SUBS $2, R2
	BHS  entry
	RET

// func drainNEON(sums []uint32, rows *Gains)
TEXT ·drainNEON(SB), NOSPLIT, $0-32
	MOVD  sums_base+0(FP), R0
	MOVD  sums_len+8(FP), R2
	MOVD  rows+24(FP), R1
	VMOVI $0, V2.B16
	VMOVI $0, V3.B16

row:
	VLD1    (R1), [V0.B16, V1.B16]
	VST1.P  [V2.B16, V3.B16], 32(R1)
	VUADDLV V0.B16, V0
	VUADDLV V1.B16, V1
	VADD    V1, V0
	FMOVD   F0, R3
	MOVWU   (R0), R4
	ADD     R3, R4
	MOVW.P  R4, 4(R0)
	SUBS    $1, R2
	BNE     row
	RET

// func prefetch(bytes []byte)
TEXT ·prefetch(SB), NOSPLIT, $0-24
	MOVD bytes_base+0(FP), R0
	MOVD bytes_len+8(FP), R1
	ADD  R0, R1
	AND  $~63, R0

line:
	PRFM (R0), PLDL1KEEP
	ADD  $64, R0
	CMP  R1, R0
	BLO  line
	RET
