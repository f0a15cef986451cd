#include "textflag.h"

// func raiseAVX2(rows *Gains, list []byte, scores, floors *[32]uint8)
TEXT ·raiseAVX2(SB), NOSPLIT, $0-48
	MOVQ     rows+0(FP), DI
	MOVQ     list_base+8(FP), SI
	MOVQ     list_len+16(FP), CX
	MOVQ     scores+32(FP), AX
	MOVQ     floors+40(FP), BX
	VMOVDQU  (AX), Y0
	VPSUBUSB (BX), Y0, Y0
	JMP      more

entry:
	MOVWLZX (SI), AX
	SHLL    $5, AX
	VPMAXUB (DI)(AX*1), Y0, Y1
	VMOVDQU Y1, (DI)(AX*1)
	ADDQ    $2, SI

more:
	SUBQ $2, CX
	JAE  entry
	VZEROUPPER
	RET

// TAKE leaves the sums of a row's four quarters in a register, and zeroes the row.
#define TAKE(offset, quarters) \
	VPSADBW offset(SI), Y14, quarters; \
	VMOVDQU Y14, offset(SI)

// func drainAVX2(sums []uint32, rows *Gains)
TEXT ·drainAVX2(SB), NOSPLIT, $0-32
	MOVQ     sums_base+0(FP), DI
	MOVQ     sums_len+8(FP), CX
	MOVQ     rows+24(FP), SI
	VPXOR    Y14, Y14, Y14
	VPCMPEQW Y13, Y13, Y13
	VPSRLW   $15, Y13, Y13 // 16-bit ones

fourRows:
	TAKE(0, Y0)
	TAKE(32, Y1)
	TAKE(64, Y2)
	TAKE(96, Y3)
	VPACKUSDW    Y1, Y0, Y0
	VPACKUSDW    Y3, Y2, Y2
	VPACKUSDW    Y2, Y0, Y0
	VPMADDWD     Y13, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPADDD       X1, X0, X0
	VPADDD       (DI), X0, X0
	VMOVDQU      X0, (DI)
	ADDQ         $128, SI
	ADDQ         $16, DI
	SUBQ         $4, CX
	JA           fourRows
	VZEROUPPER
	RET

// func prefetch(bytes []byte)
TEXT ·prefetch(SB), NOSPLIT, $0-24
	MOVQ bytes_base+0(FP), SI
	MOVQ bytes_len+8(FP), CX
	ADDQ SI, CX
	ANDQ $~63, SI

line:
	PREFETCHT0 (SI)
	ADDQ       $64, SI
	CMPQ       SI, CX
	JB         line
	RET
