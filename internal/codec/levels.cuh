// The GPU's side of the encodings in codec.go: how codes become levels.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;

constexpr u16 CENTRED = 0x8000; // the sign bit of a token's scale

__device__ float widen(u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

// pick returns four of the eight bytes of low and high, chosen by the low four nibbles of selector.
// A nibble's top bit gives that byte's sign, in all eight bits, instead.
__device__ u32 pick(u32 low, u32 high, u32 selector) {
  u32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

// levels returns, as fp16, the levels of the eight codes in the CODE_BITS bytes at an aligned address.
template <int CODE_BITS> __device__ uint4 levels(const u8 *codes);

template <> __device__ uint4 levels<16>(const u8 *codes) { return *(const uint4 *)codes; }

// A byte under the high byte 0x64 is the fp16 1,024 plus that byte.
template <> __device__ uint4 levels<8>(const u8 *codes) {
  const auto pair = [](u32 bytes, u32 selector) {
    constexpr u32 BIAS = 0x64806480; // 1,024 + 128, twice
    u32 halves;
    asm("sub.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(pick(bytes ^ 0x80808080, 0x64, selector)), "r"(BIAS));
    return halves;
  };
  const uint2 words = *(const uint2 *)codes;
  return {pair(words.x, 0x4140), pair(words.x, 0x4342), pair(words.y, 0x4140), pair(words.y, 0x4342)};
}

// Below 8 bits, each level is an fp16 whose low byte is zero, so a table of high bytes holds them.
template <> __device__ uint4 levels<4>(const u8 *codes) {
  const auto high_bytes = [](u32 nibbles) {
    constexpr u32 SMALL = 0x4745423C, LARGE = 0x4D4C4A49; // 1, 3, 5, 7 and 10, 12, 16, 20
    constexpr u32 SIGNS = 0x80808080;
    const u32 negative = pick(SIGNS, SIGNS, nibbles) << 1 & SIGNS; // from bit 6, which only a sign's copies set
    return pick(SMALL, LARGE, nibbles & 0x7777) | negative;
  };
  const u32 word = *(const u32 *)codes, first = high_bytes(word), second = high_bytes(word >> 16);
  return {pick(first, 0, 0x1404), pick(first, 0, 0x3424), pick(second, 0, 0x1404), pick(second, 0, 0x3424)};
}

template <> __device__ uint4 levels<2>(const u8 *codes) {
  constexpr u32 TABLE = 0xC9C24942; // 3, 10, -3, -10
  constexpr u32 HIGH_BYTES = 0xFF00FF00;
  const u32 word = *(const u16 *)codes, even = pick(TABLE, 0, word & 0x3333), odd = pick(TABLE, 0, word >> 2 & 0x3333);
  return {pick(even, odd, 0x4000) & HIGH_BYTES, pick(even, odd, 0x5010) & HIGH_BYTES,
          pick(even, odd, 0x6020) & HIGH_BYTES, pick(even, odd, 0x7030) & HIGH_BYTES};
}

template <> __device__ uint4 levels<1>(const u8 *codes) {
  constexpr u32 SIGNS = 0x80008000, ONES = 0x3C003C00;
  const u32 both = *codes * 0x8001u; // each odd bit is now 16 above the even one before it
  return {both << 15 & SIGNS | ONES, both << 13 & SIGNS | ONES, both << 11 & SIGNS | ONES, both << 9 & SIGNS | ONES};
}
