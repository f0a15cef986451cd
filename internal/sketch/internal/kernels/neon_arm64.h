// Go's assembler lacks these instructions. Each macro takes the numbers of vector registers, with the
// destination last.

// These work on four fp32 values.
#define FADD(m, n, d)  WORD $(0x4E20D400 | m<<16 | n<<5 | d)
#define FADDP(m, n, d) WORD $(0x6E20D400 | m<<16 | n<<5 | d) // adds neighbouring lanes
#define FSUB(m, n, d)  WORD $(0x4EA0D400 | m<<16 | n<<5 | d) // n minus m
#define FMUL(m, n, d)  WORD $(0x6E20DC00 | m<<16 | n<<5 | d)
#define FMAX(m, n, d)  WORD $(0x4E20F400 | m<<16 | n<<5 | d)
#define FMAXV(n, d)    WORD $(0x6E30F800 | n<<5 | d)         // the greatest lane
#define FABS(n, d)     WORD $(0x4EA0F800 | n<<5 | d)
#define FCVTNS(n, d)   WORD $(0x4E21A800 | n<<5 | d)         // to int32, rounding to nearest even

// These work on four int32 values.
#define SCVTF(n, d)   WORD $(0x4E21D800 | n<<5 | d)         // to fp32
#define ABS(n, d)     WORD $(0x4EA0B800 | n<<5 | d)
#define MLA(m, n, d)  WORD $(0x4EA09400 | m<<16 | n<<5 | d) // adds n times m to d
#define SMAX(m, n, d) WORD $(0x4EA06400 | m<<16 | n<<5 | d)

// These work on 16 unsigned bytes.
#define CMHI(m, n, d) WORD $(0x6E203400 | m<<16 | n<<5 | d) // a mask of where n exceeds m
#define UMAXV(n, d)   WORD $(0x6E30A800 | n<<5 | d)         // the greatest lane

// SXTL widens the low half of n, and SQXTN narrows n into the low half of d, with saturation. The forms
// that end in 2 use the high half. The suffix is the narrow type: B for int8 and H for int16.
#define SXTL_B(n, d)   WORD $(0x0F08A400 | n<<5 | d)
#define SXTL_H(n, d)   WORD $(0x0F10A400 | n<<5 | d)
#define SXTL2_H(n, d)  WORD $(0x4F10A400 | n<<5 | d)
#define SQXTN_B(n, d)  WORD $(0x0E214800 | n<<5 | d)
#define SQXTN2_B(n, d) WORD $(0x4E214800 | n<<5 | d)
#define SQXTN_H(n, d)  WORD $(0x0E614800 | n<<5 | d)
#define SQXTN2_H(n, d) WORD $(0x4E614800 | n<<5 | d)

// These multiply the low or the high four int16 values into int32. SMLAL adds the products to d.
#define SMULL(m, n, d)  WORD $(0x0E60C000 | m<<16 | n<<5 | d)
#define SMULL2(m, n, d) WORD $(0x4E60C000 | m<<16 | n<<5 | d)
#define SMLAL(m, n, d)  WORD $(0x0E608000 | m<<16 | n<<5 | d)
#define SMLAL2(m, n, d) WORD $(0x4E608000 | m<<16 | n<<5 | d)

// SDOT adds to each int32 of d the dot product of four int8 values of n with the first or the second four of m.
#define SDOT(m, second, n, d) WORD $(0x4F80E000 | second<<21 | m<<16 | n<<5 | d)

// CLEAR zeroes four registers, which are given by name.
#define CLEAR(a, b, c, d) \
	VMOVI $0, a.B16; \
	VMOVI $0, b.B16; \
	VMOVI $0, c.B16; \
	VMOVI $0, d.B16

// SATURATED sets R0 to whether any byte of V0 and V1 is 255.
#define SATURATED \
	VUMAX V0.B16, V1.B16, V2.B16; \
	UMAXV(2, 2);                  \
	VMOV  V2.B[0], R0;            \
	CMP   $255, R0;               \
	CSET  EQ, R0
