// The score kernels compute, for one query and one document in each block, the dot product of
// their CLS vectors and the MaxSim of their tokens, on tensor cores with fp32 accumulation. This
// file is compiled once for each encoding, and BITS is that encoding's bits for each value.
//
// A block is one warp, so that a long document holds up no other.
// The warp multiplies 32 query tokens by a tile of 8 document tokens, 32 columns (a slice) at a
// time. A dot product does not care about the order of its columns, so lane (g, c) simply takes
// columns 8c to 8c + 7 of token g, and the host lays the query out to match. Codes become fp16 in
// registers, on their way into the multiplication. Neither they nor a similarity is ever stored.
//
// Nothing needs a mask either: a tile that runs past the document repeats its last token, and the
// query is padded with zeros, whose best similarity is 0.

#include "../codec/levels.cuh"

constexpr bool ENCODED = BITS != 16;
constexpr u32 ALL = ~0u;
constexpr int STAGE_BYTES = 4096;
// Blocks that should fit on a multiprocessor. This caps the registers, and decoding needs more of them.
constexpr int BLOCKS = ENCODED ? 12 : 16;

struct Row {
  i64 cls, bow;       // the document's offsets in their buffers
  u32 query;          // the query's offset, in units of 16 bytes
  u16 tokens, groups; // the document's tokens, and the query's groups of 32 tokens
  float2 result;      // the dot product and the MaxSim, written here
};

// A query is its CLS vector in fp32, and then its groups. A group is its slices, followed by
// this struct if the documents are encoded.
struct GroupTail {
  float centre_dots[32]; // what a centred token adds to a similarity
  float factors[32];     // these scale a token's best similarity back to its true size
};

// Tile is the similarities of query rows g and g + 8, and g + 16 and g + 24, with tokens 2c and 2c + 1.
struct Tile {
  float low[4], high[4];
};

__device__ void mma(float (&d)[4], uint4 a, u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#endif
}

__device__ int lane() { return threadIdx.x % 32; }

// Slice is one lane's share of 32 query tokens by 32 columns.
struct Slice {
  uint4 parts[4];
  static constexpr int WORDS = 4 * 32; // of 16 bytes, for all lanes

  __device__ void load(const uint4 *slice) {
#pragma unroll
    for (int i = 0; i < 4; i++) parts[i] = __ldg(slice + 32 * i + lane());
  }

  __device__ void accumulate(Tile &tile, uint4 document) const {
    mma(tile.low, parts[0], document.x, document.y);
    mma(tile.high, parts[1], document.x, document.y);
    mma(tile.low, parts[2], document.z, document.w);
    mma(tile.high, parts[3], document.z, document.w);
  }
};

// Best is the best similarities so far of query rows g, g + 8, g + 16 and g + 24.
struct Best {
  float values[4], centre_dots[4], factor; // of row g + 8c

  __device__ explicit Best(const GroupTail *tail) {
    factor = ENCODED ? __ldg(&tail->factors[lane() % 4 * 8 + lane() / 4]) : 1;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      values[i] = __int_as_float(0xFF800000);
      if (ENCODED) centre_dots[i] = __ldg(&tail->centre_dots[8 * i + lane() / 4]);
    }
  }

  // raise takes in the tile that starts at token first. The scales cover the tokens up to last.
  __device__ void raise(const Tile &tile, const u16 *scales, int first, int last) {
#pragma unroll
    for (int t = 0; t < 2; t++) {
      float similarities[4] = {tile.low[t], tile.low[2 + t], tile.high[t], tile.high[2 + t]};
      if (ENCODED) {
        const u16 scale = scales[min(first + lane() % 4 * 2 + t, last)];
        const float size = fabsf(widen(scale)), centred = scale & CENTRED ? 1 : 0;
#pragma unroll
        for (int i = 0; i < 4; i++) similarities[i] = fmaf(similarities[i], size, centred * centre_dots[i]);
      }
#pragma unroll
      for (int i = 0; i < 4; i++) values[i] = fmaxf(values[i], similarities[i]);
    }
  }

  // share returns this lane's part of the sum of the group's best similarities.
  __device__ float share() {
    float mine = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      values[i] = fmaxf(values[i], __shfl_xor_sync(ALL, values[i], 1));
      values[i] = fmaxf(values[i], __shfl_xor_sync(ALL, values[i], 2));
      if (lane() % 4 == i) mine = values[i];
    }
    return mine * factor;
  }
};

// Document is a record's tokens.
struct Document {
  const u8 *codes;
  int tokens, width, row_bytes;

  __device__ const u16 *scales() const { return (const u16 *)(codes + tokens * row_bytes); }
};

// From sm_80 on, copies to shared memory run in the background and need no registers, so a warp
// can keep several stages in flight. That is what keeps a fast memory busy.
#if __CUDA_ARCH__ >= 800
constexpr int STAGES = ENCODED ? 3 : 2;
__device__ void start_copy(uint4 *to, const uint4 *from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(to)), "l"(from) : "memory");
}
__device__ void end_stage() { asm volatile("cp.async.commit_group;" ::: "memory"); }
__device__ void await_oldest_stage() { asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory"); }
#else
constexpr int STAGES = 1;
__device__ void start_copy(uint4 *to, const uint4 *from) { *to = __ldg(from); }
__device__ void end_stage() {}
__device__ void await_oldest_stage() {}
#endif

// Stage is a run of a document's tokens in shared memory.
template <int SLICES> struct Stage {
  static constexpr int ROW_BYTES = SLICES * 4 * BITS; // at most
  static constexpr int TOKENS = STAGE_BYTES / ROW_BYTES < 128 ? STAGE_BYTES / ROW_BYTES : 128;
  static constexpr int CODE_WORDS = TOKENS * ROW_BYTES / 16;

  uint4 codes[CODE_WORDS];
  uint4 scale_words[ENCODED ? TOKENS / 8 + 1 : 1]; // from the 16-byte boundary before the first scale

  // fill starts copying the tokens from first on, if there are any. It reads whole 16-byte words.
  __device__ void fill(const Document &d, int first) {
    const int count = min(d.tokens - first, TOKENS);
    const uint4 *from = (const uint4 *)(d.codes + first * d.row_bytes);
#pragma unroll
    for (int i = 0; i < (CODE_WORDS + 31) / 32; i++) {
      const int word = 32 * i + lane();
      if (16 * word < count * d.row_bytes) start_copy(codes + word, from + word);
    }
    if (ENCODED && count > 0 && 8 * lane() < skew(d) + count) {
      start_copy(scale_words + lane(), (const uint4 *)(d.scales() + first - skew(d)) + lane());
    }
    end_stage();
  }

  __device__ static int skew(const Document &d) { return (u32)(i64)d.scales() % 16 / 2; }
  __device__ const u16 *scales(const Document &d) const { return (const u16 *)scale_words + skew(d); }
};

// best_narrow is for aligned tokens of at most SLICES slices. It keeps the query in registers, and
// streams the document through shared memory.
template <int SLICES> __device__ void best_narrow(Best &best, const uint4 *query, const Document &d) {
  constexpr int TOKENS = Stage<SLICES>::TOKENS;
  __shared__ Stage<SLICES> stages[STAGES];
#pragma unroll
  for (int i = 0; i < STAGES - 1; i++) stages[i].fill(d, i * TOKENS);
  Slice slices[SLICES] = {};
#pragma unroll
  for (int s = 0; s < SLICES; s++) {
    if (32 * s < d.width) slices[s].load(query + s * Slice::WORDS);
  }
  const int g = lane() / 4, c = lane() % 4;
#pragma unroll 1
  for (int start = 0, oldest = 0; start < d.tokens; start += TOKENS, oldest = oldest == STAGES - 1 ? 0 : oldest + 1) {
    stages[oldest == 0 ? STAGES - 1 : oldest - 1].fill(d, start + (STAGES - 1) * TOKENS);
    await_oldest_stage();
    __syncwarp();
    const Stage<SLICES> &stage = stages[oldest];
    const int last = min(d.tokens - start, TOKENS) - 1;
#pragma unroll 1
    for (int first = 0; first <= last; first += 16) { // two tiles, whose multiplications overlap
      Tile tiles[2] = {};
#pragma unroll
      for (int s = 0; s < SLICES; s++) {
#pragma unroll
        for (int t = 0; t < 2; t++) {
          // Columns beyond the width repeat the last ones, which the query multiplies by zero.
          const int eighth = min(4 * s + c, d.width / 8 - 1);
          const u8 *row = (const u8 *)stage.codes + min(first + 8 * t + g, last) * d.row_bytes;
          slices[s].accumulate(tiles[t], levels<BITS>(row + eighth * BITS));
        }
      }
#pragma unroll
      for (int t = 0; t < 2; t++) best.raise(tiles[t], stage.scales(d), first + 8 * t, last);
    }
    __syncwarp();
  }
}

// levels_anywhere is levels for a row at any even address, with zero codes beyond its end.
__device__ uint4 levels_anywhere(const u8 *row, int eighth, int row_bytes) {
  const int start = eighth * BITS;
  if (start + BITS <= row_bytes && (i64)(row + start) % BITS == 0) return levels<BITS>(row + start);
  uint4 copy = {};
#pragma unroll
  for (int i = 0; i < BITS / 2; i++) {
    if (start + 2 * i < row_bytes) ((u16 *)&copy)[i] = ((const u16 *)(row + start))[i];
  }
  return levels<BITS>((const u8 *)&copy);
}

// best_any is for any width and alignment, and fetches the query again for each tile.
__device__ void best_any(Best &best, const uint4 *query, const Document &d) {
  for (int first = 0; first < d.tokens; first += 16) {
    Tile tiles[2] = {};
#pragma unroll 2
    for (int s = 0; 32 * s < d.width; s++) {
      Slice slice;
      slice.load(query + s * Slice::WORDS);
#pragma unroll
      for (int t = 0; t < 2; t++) {
        const u8 *row = d.codes + min(first + 8 * t + lane() / 4, d.tokens - 1) * d.row_bytes;
        slice.accumulate(tiles[t], levels_anywhere(row, 4 * s + lane() % 4, d.row_bytes));
      }
    }
#pragma unroll
    for (int t = 0; t < 2; t++) best.raise(tiles[t], d.scales(), first + 8 * t, d.tokens - 1);
  }
}

__device__ float warp_sum(float value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(ALL, value, step);
  return value;
}

// With SLICES = 0, score takes any width and alignment.
template <int SLICES>
__device__ void score(Row *rows, const uint4 *queries, const u8 *cls, const u8 *bow, int cls_width, int width, int row_bytes) {
  // The table is across PCIe, so the warp reads its row in one go.
  __shared__ Row row;
  if (lane() < sizeof(Row) / 8) ((i64 *)&row)[lane()] = ((const i64 *)&rows[blockIdx.x])[lane()];
  __syncwarp();

  const float *query_cls = (const float *)(queries + row.query);
  float dot = 0;
#pragma unroll 4
  for (int i = lane(); i < cls_width; i += 32) dot += query_cls[i] * widen(((const u16 *)(cls + row.cls))[i]);

  const Document document = {bow + row.bow, row.tokens, width, row_bytes};
  const uint4 *query = queries + row.query + (cls_width + 3) / 4;
  float sum = 0;
  for (int group = 0; document.tokens > 0 && group < row.groups; group++) {
    const GroupTail *tail = (const GroupTail *)(query + (width + 31) / 32 * Slice::WORDS);
    Best best(tail);
    if constexpr (SLICES > 0) {
      best_narrow<SLICES>(best, query, document);
    } else {
      best_any(best, query, document);
    }
    sum += best.share();
    query = (const uint4 *)(tail + ENCODED);
  }
  const float2 result = {warp_sum(dot), warp_sum(sum)};
  if (lane() == 0) rows[blockIdx.x].result = result;
}

#define KERNEL(name, slices)                                                                                     \
  extern "C" __global__ void __launch_bounds__(32, BLOCKS)                                                       \
      name(Row *rows, const uint4 *queries, const u8 *cls, const u8 *bow, i64 cls_width, i64 width,              \
           i64 row_bytes) {                                                                                      \
    score<slices>(rows, queries, cls, bow, cls_width, width, row_bytes);                                         \
  }

KERNEL(score_32, 1)
KERNEL(score_64, 2)
KERNEL(score_128, 4)
KERNEL(score_any, 0)
