#include "textflag.h"
#include "go_asm.h"

// func raiseAVX2(rows *Gains, lists []List, floors *[32]uint8, end int)
//
// R8 walks the lists, and R9 counts those that are left. SI is a list's entries, BX the offset of its next
// entry, and CX the offset of its last byte.
TEXT ·raiseAVX2(SB), NOSPLIT, $0-48
	MOVQ    rows+0(FP), DI
	MOVQ    lists_base+8(FP), R8
	MOVQ    lists_len+16(FP), R9
	MOVQ    floors+32(FP), AX
	MOVQ    end+40(FP), DX
	VMOVDQU (AX), Y2
	JMP     moreLists

list:
	MOVQ     List_Entries(R8), SI
	MOVQ     List_Entries+8(R8), CX
	DECQ     CX
	MOVQ     List_Taken(R8), BX
	VMOVDQU  List_Scores(R8), Y0
	VPSUBUSB Y2, Y0, Y0
	JMP      moreEntries

entry:
	MOVWLZX (SI)(BX*1), AX
	CMPQ    AX, DX
	JGE     taken
	ANDL    $(const_Stretch-1), AX
	SHLL    $5, AX
	VPMAXUB (DI)(AX*1), Y0, Y1
	VMOVDQU Y1, (DI)(AX*1)
	ADDQ    $2, BX

moreEntries:
	CMPQ BX, CX
	JLT  entry

taken:
	MOVQ BX, List_Taken(R8)
	ADDQ $List__size, R8

moreLists:
	DECQ R9
	JGE  list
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
