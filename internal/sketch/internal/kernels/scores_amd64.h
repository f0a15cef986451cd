// Macros that turn dot products into scores with AVX-512. DI is the output, and SI walks the terms.

// packingOrder undoes two packings within quarters of a register.
DATA packingOrder<>+0(SB)/8, $0x0D0905010C080400
DATA packingOrder<>+8(SB)/8, $0x0F0B07030E0A0602
GLOBL packingOrder<>(SB), RODATA|NOPTR, $16

// SCORE_ARGUMENTS leaves the factors in Z20 and Z21, and the score of 0 in Z23.
#define SCORE_ARGUMENTS \
	MOVQ         terms_base+72(FP), SI;   \
	MOVQ         factors+96(FP), AX;      \
	VMOVUPS      (AX), Z20;               \
	VMOVUPS      64(AX), Z21;             \
	VPMOVZXBD    packingOrder<>(SB), Z22; \
	MOVL         $0x80, AX;               \
	VPBROADCASTB AX, Z23

// SCORE turns 16 dot products into scores, with the offset and the scale of the term at SI.
#define SCORE(dots, factors) \
	VPSUBD.BCST (SI), dots, dots;    \
	VCVTDQ2PS   dots, dots;          \
	VMULPS.BCST 4(SI), dots, dots;   \
	VMULPS      factors, dots, dots; \
	VCVTPS2DQ   dots, dots

#define ROW_SCORES(low, high) \
	SCORE(low, Z20);           \
	SCORE(high, Z21);          \
	VPACKSSDW high, low, low;  \
	ADDQ      $12, SI

// TWO_ROWS stores the scores of two rows as bytes at DI, and moves SI and DI past them.
#define TWO_ROWS(a, b, c, d) \
	ROW_SCORES(a, b);    \
	ROW_SCORES(c, d);    \
	VPACKSSWB c, a, a;   \
	VPERMD    a, Z22, a; \
	VPXORD    Z23, a, a; \
	VMOVDQU32 a, (DI);   \
	ADDQ      $64, DI
