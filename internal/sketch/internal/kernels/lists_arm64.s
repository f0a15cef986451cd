#include "textflag.h"
#include "go_asm.h"

// func raiseNEON(rows *Gains, lists []List, floors *[32]uint8, end int)
//
// R1 walks the lists, and R2 counts those that are left. R5 is a list's entries, R6 the offset of its next
// entry, and R7 the offset of its last byte.
TEXT ·raiseNEON(SB), NOSPLIT, $0-48
	MOVD rows+0(FP), R0
	MOVD lists_base+8(FP), R1
	MOVD lists_len+16(FP), R2
	MOVD floors+32(FP), R3
	MOVD end+40(FP), R4
	VLD1 (R3), [V4.B16, V5.B16]
	B    moreLists

list:
	MOVD  List_Entries(R1), R5
	MOVD  (List_Entries+8)(R1), R7
	SUB   $1, R7
	MOVD  List_Taken(R1), R6
	ADD   $List_Scores, R1, R3
	VLD1  (R3), [V0.B16, V1.B16]
	VUMAX V4.B16, V0.B16, V0.B16
	VUMAX V5.B16, V1.B16, V1.B16
	VSUB  V4.B16, V0.B16, V0.B16
	VSUB  V5.B16, V1.B16, V1.B16
	B     moreEntries

entry:
	MOVHU (R5)(R6), R3
	CMP   R4, R3
	BGE   taken
	AND   $(const_Stretch-1), R3
	ADD   R3<<5, R0, R3
	VLD1  (R3), [V2.B16, V3.B16]
	VUMAX V0.B16, V2.B16, V2.B16
	VUMAX V1.B16, V3.B16, V3.B16
	VST1  [V2.B16, V3.B16], (R3)
	ADD   $2, R6

moreEntries:
	CMP R7, R6
	BLT entry

taken:
	MOVD R6, List_Taken(R1)
	ADD  $List__size, R1

moreLists:
	SUBS $1, R2
	BGE  list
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
