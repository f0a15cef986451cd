#include "textflag.h"

// Go's assembler lacks these instructions. Each macro takes the numbers of vector registers, with the
// destination last.
#define FADD(m, n, d)  WORD $(0x4E20D400 | m<<16 | n<<5 | d)
#define FADDP(m, n, d) WORD $(0x6E20D400 | m<<16 | n<<5 | d) // adds neighbouring lanes
#define FMAX(m, n, d)  WORD $(0x4E20F400 | m<<16 | n<<5 | d)
#define FABS(n, d)     WORD $(0x4EA0F800 | n<<5 | d)
#define FCVTL(n, d)    WORD $(0x0E217800 | n<<5 | d)         // the low four fp16 values to fp32
#define FCVTL2(n, d)   WORD $(0x4E217800 | n<<5 | d)         // the high four
#define SCVTF(n, d)    WORD $(0x4E21D800 | n<<5 | d)         // int32 to fp32
#define CMLT(n, d)     WORD $(0x4EA0A800 | n<<5 | d)         // a mask of the negative int32 values
#define SXTL(n, d)     WORD $(0x0F10A400 | n<<5 | d)         // the low four int16 values to int32
#define SXTL2(n, d)    WORD $(0x4F10A400 | n<<5 | d)         // the high four

// These multiply the low or the high four int16 values of n by one lane of m, and add the products to d.
#define SMLAL(m, lane, n, d)  WORD $(0x0F402000 | lane<<20 | m<<16 | n<<5 | d)
#define SMLAL2(m, lane, n, d) WORD $(0x4F402000 | lane<<20 | m<<16 | n<<5 | d)

// CLEAR zeroes eight registers.
#define CLEAR(a, b, c, d, e, f, g, h) \
	VMOVI $0, a.B16; VMOVI $0, b.B16; VMOVI $0, c.B16; VMOVI $0, d.B16; \
	VMOVI $0, e.B16; VMOVI $0, f.B16; VMOVI $0, g.B16; VMOVI $0, h.B16

// func dotEights(a []float32, b []byte) float32
TEXT ·dotEights(SB), NOSPLIT, $0-52
	MOVD  a_base+0(FP), R0
	MOVD  a_len+8(FP), R2
	MOVD  b_base+24(FP), R1
	VMOVI $0, V0.B16
	VMOVI $0, V1.B16
	B     more

next:
	VLD1.P 32(R0), [V2.S4, V3.S4]
	VLD1.P 16(R1), [V5.H8]
	FCVTL(5, 4)
	FCVTL2(5, 5)
	VFMLA  V2.S4, V4.S4, V0.S4
	VFMLA  V3.S4, V5.S4, V1.S4
	SUB    $8, R2

more:
	CBNZ R2, next

	FADD(1, 0, 0)
	FADDP(0, 0, 0)
	FADDP(0, 0, 0)
	FMOVS F0, ret+48(FP)
	RET

// STEP multiplies one component of four query tokens by the same component of each row of the tile.
#define STEP(tokens, a, b, c) \
	VFMLA tokens.S4, V24.S4, a.S4; \
	VFMLA tokens.S4, V25.S4, b.S4; \
	VFMLA tokens.S4, V26.S4, c.S4

// RAISE_TILE raises four values of best, which is R0, to the sums of the tile's three rows.
#define RAISE_TILE(offset, a, b, c) \
	FMOVQ offset(R0), F24; \
	FMAX(a, 24, 24);       \
	FMAX(b, 24, 24);       \
	FMAX(c, 24, 24);       \
	FMOVQ F24, offset(R0)

// func foldNEON(best *[32]float32, panel, rows []float32, width int, ahead []byte)
//
// A tile is 3 rows by 32 query tokens, summed in V0 to V23. Where rows run out the
// last one is repeated, which leaves a maximum as it is.
TEXT ·foldNEON(SB), NOSPLIT, $0-88
	MOVD best+0(FP), R0
	MOVD rows_base+32(FP), R8
	MOVD rows_len+40(FP), R3
	MOVD width+56(FP), R2
	MOVD ahead_base+64(FP), R4
	SUB  R2, R3
	ADD  R3<<2, R8, R3 // the last row

tile:
	ADD  R2<<2, R8, R9
	CMP  R3, R9
	CSEL HI, R3, R9, R9
	ADD  R2<<2, R9, R10
	CMP  R3, R10
	CSEL HI, R3, R10, R10
	CLEAR(V0, V1, V2, V3, V4, V5, V6, V7)
	CLEAR(V8, V9, V10, V11, V12, V13, V14, V15)
	CLEAR(V16, V17, V18, V19, V20, V21, V22, V23)
	MOVD panel_base+8(FP), R1
	MOVD R2, R5

component:
	PRFM    (R4), PLDL2KEEP
	ADD     $6, R4 // an fp16 for each row
	VLD1R.P 4(R8), [V24.S4]
	VLD1R.P 4(R9), [V25.S4]
	VLD1R.P 4(R10), [V26.S4]
	VLD1.P  64(R1), [V28.S4, V29.S4, V30.S4, V31.S4]
	STEP(V28, V0, V1, V2)
	STEP(V29, V3, V4, V5)
	STEP(V30, V6, V7, V8)
	STEP(V31, V9, V10, V11)
	VLD1.P  64(R1), [V28.S4, V29.S4, V30.S4, V31.S4]
	STEP(V28, V12, V13, V14)
	STEP(V29, V15, V16, V17)
	STEP(V30, V18, V19, V20)
	STEP(V31, V21, V22, V23)
	SUBS    $1, R5
	BNE     component

	RAISE_TILE(0, 0, 1, 2)
	RAISE_TILE(16, 3, 4, 5)
	RAISE_TILE(32, 6, 7, 8)
	RAISE_TILE(48, 9, 10, 11)
	RAISE_TILE(64, 12, 13, 14)
	RAISE_TILE(80, 15, 16, 17)
	RAISE_TILE(96, 18, 19, 20)
	RAISE_TILE(112, 21, 22, 23)
	MOVD R10, R8
	CMP  R3, R8
	BLS  tile
	RET

// RAISE_SUMS scales the int32 sums of four query tokens, adds the centre's dot products if the row
// is centred, and raises four values of best to the results.
#define RAISE_SUMS(offset, sums) \
	SCVTF(sums, 4);               \
	FMOVQ offset(R1), F5;         \
	VAND  V3.B16, V5.B16, V5.B16; \
	VFMLA V2.S4, V4.S4, V5.S4;    \
	FMOVQ offset(R0), F4;         \
	FMAX(5, 4, 4);                \
	FMOVQ F4, offset(R0)

// RAISE_ROW finishes a row whose sums are in eight registers, from number first. R0 is best, R1 the
// centre's dot products, and R4 walks the scales. V2 gets the scale's size, and V3 a mask of its sign.
#define RAISE_ROW(first) \
	VLD1R.P 2(R4), [V2.H8];     \
	FCVTL(2, 2);                \
	CMLT(2, 3);                 \
	FABS(2, 2);                 \
	RAISE_SUMS(0, first);       \
	RAISE_SUMS(16, (first+1));  \
	RAISE_SUMS(32, (first+2));  \
	RAISE_SUMS(48, (first+3));  \
	RAISE_SUMS(64, (first+4));  \
	RAISE_SUMS(80, (first+5));  \
	RAISE_SUMS(96, (first+6));  \
	RAISE_SUMS(112, (first+7))

// PRODUCTS adds a row's pair of components, times the pairs of the eight query tokens in V4 and V5.
#define PRODUCTS(row, low, high) \
	SMLAL(row, 0, 4, low);   \
	SMLAL2(row, 0, 4, high); \
	SMLAL(row, 1, 5, low);   \
	SMLAL2(row, 1, 5, high)

#define EIGHT_TOKENS(a, b, c, d) \
	VLD2.P 32(R6), [V4.H8, V5.H8]; \
	PRODUCTS(0, a, b);             \
	PRODUCTS(1, c, d)

// func foldIntegersNEON(best, centreDots *[32]float32, pairs, rows []int16, scales *blockScales)
//
// A tile is 2 rows by 32 query tokens, summed in V16 to V31.
TEXT ·foldIntegersNEON(SB), NOSPLIT, $0-72
	MOVD best+0(FP), R0
	MOVD centreDots+8(FP), R1
	MOVD pairs_len+24(FP), R2
	LSR  $4, R2        // a row's bytes
	MOVD rows_base+40(FP), R8
	MOVD rows_len+48(FP), R3
	ADD  R3<<1, R8, R3 // the end of the rows
	MOVD scales+64(FP), R4

tile:
	ADD  R2, R8, R9
	MOVD pairs_base+16(FP), R6
	MOVD R2, R5
	CLEAR(V16, V17, V18, V19, V20, V21, V22, V23)
	CLEAR(V24, V25, V26, V27, V28, V29, V30, V31)

pair:
	FMOVS.P 4(R8), F0
	FMOVS.P 4(R9), F1
	EIGHT_TOKENS(16, 17, 24, 25)
	EIGHT_TOKENS(18, 19, 26, 27)
	EIGHT_TOKENS(20, 21, 28, 29)
	EIGHT_TOKENS(22, 23, 30, 31)
	SUBS    $4, R5
	BNE     pair

	RAISE_ROW(16)
	RAISE_ROW(24)
	MOVD R9, R8
	CMP  R3, R8
	BLO  tile
	RET

// LOOK_UP adds the table's entry for the nibble of R7 that starts at bit. An entry is 64 bytes, and R6
// walks the table, which has 16 entries for each nibble.
#define LOOK_UP(bit) \
	UBFX $bit, R7, $4, R9;                   \
	ADD  R9<<6, R6, R9;                      \
	VLD1 (R9), [V4.H8, V5.H8, V6.H8, V7.H8]; \
	VADD V4.H8, V8.H8, V8.H8;                \
	VADD V5.H8, V9.H8, V9.H8;                \
	VADD V6.H8, V10.H8, V10.H8;              \
	VADD V7.H8, V11.H8, V11.H8;              \
	ADD  $1024, R6

#define WIDEN(sums, low, high) \
	SXTL(sums, low); \
	SXTL2(sums, high)

// func foldSignsNEON(best, centreDots *[32]float32, table []int16, codes, scales []byte)
//
// A row's sums are in V8 to V11.
TEXT ·foldSignsNEON(SB), NOSPLIT, $0-88
	MOVD best+0(FP), R0
	MOVD centreDots+8(FP), R1
	MOVD table_base+16(FP), R2
	MOVD table_len+24(FP), R3
	ADD  R3<<1, R2, R3 // the end of the table
	MOVD codes_base+40(FP), R8
	MOVD scales_base+64(FP), R4
	MOVD scales_len+72(FP), R5
	ADD  R4, R5        // the end of the scales

row:
	MOVD  R2, R6
	VMOVI $0, V8.B16
	VMOVI $0, V9.B16
	VMOVI $0, V10.B16
	VMOVI $0, V11.B16

codes:
	MOVBU.P 1(R8), R7
	LOOK_UP(0)
	LOOK_UP(4)
	CMP     R3, R6
	BLO     codes

	WIDEN(8, 16, 17)
	WIDEN(9, 18, 19)
	WIDEN(10, 20, 21)
	WIDEN(11, 22, 23)
	RAISE_ROW(16)
	CMP R5, R4
	BLO row
	RET
