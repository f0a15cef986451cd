// The score kernels compute, for one query and one document in each block, the dot product of
// their CLS vectors and the MaxSim of their tokens, on tensor cores with fp32 accumulation.
//
// A warp multiplies 32 query tokens by a tile of 8 document tokens, 32 columns (a slice) at a
// time. A dot product does not care about the order of its columns, so lane (g, c) simply loads
// columns 8c to 8c + 7 of row g of both, 16 bytes straight into the registers that mma reads.
// Nothing passes through shared memory, and no similarity is stored.
//
// Nothing needs a mask either: a tile that runs past the document repeats its last token, and the
// query is padded with zero tokens, whose best similarity is 0.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;

constexpr int WARPS = 2;
constexpr u32 ALL = ~0u;

struct Row {
  i64 cls, bow;   // the document's offsets in their buffers
  i64 query;      // the offset of the query: fp32 CLS, then fp16 tokens padded to 32 × 32
  int tokens;     // the document's
  int groups;     // of 32 query tokens
  float dot, sum; // written here
};

struct Tile {
  float low[4], high[4]; // query rows g and g + 8, and g + 16 and g + 24, by two tokens
};

__device__ void mma(float (&d)[4], u32 upper, u32 lower, u32 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(upper), "r"(lower), "r"(b));
}

__device__ void multiply(float (&d)[4], uint4 upper, uint4 lower, uint4 b) {
  mma(d, upper.x, lower.x, b.x);
  mma(d, upper.y, lower.y, b.y);
  mma(d, upper.z, lower.z, b.z);
  mma(d, upper.w, lower.w, b.w);
}

// Slice is one lane's share of 32 query tokens by 32 columns.
struct Slice {
  uint4 rows[4];

  __device__ void load(const u16 *lane_start, int padded_width) {
#pragma unroll
    for (int i = 0; i < 4; i++) rows[i] = __ldg((const uint4 *)(lane_start + 8 * i * padded_width));
  }

  __device__ void accumulate(Tile &tile, uint4 document) const {
    multiply(tile.low, rows[0], rows[1], document);
    multiply(tile.high, rows[2], rows[3], document);
  }
};

__device__ void keep_best(float (&best)[4], const Tile &tile) {
  best[0] = fmaxf(best[0], fmaxf(tile.low[0], tile.low[1]));
  best[1] = fmaxf(best[1], fmaxf(tile.low[2], tile.low[3]));
  best[2] = fmaxf(best[2], fmaxf(tile.high[0], tile.high[1]));
  best[3] = fmaxf(best[3], fmaxf(tile.high[2], tile.high[3]));
}

// stream loads 16 bytes that nobody will read again, and has L2 fetch the rest of their line.
__device__ uint4 stream(const u16 *from) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from));
  return v;
}

// prefetch starts the tile at token first on its way to L2. The query leaves no registers to load
// it into, and one tile in flight for each warp would not keep the memory busy.
__device__ void prefetch(const u16 *bow, int first, int tokens, int width) {
  const int line = first * width + threadIdx.x % 32 * 64;
  if (line < min(first + 8, tokens) * width) asm volatile("prefetch.global.L2 [%0];" ::"l"(bow + line));
}

// load_columns returns 8 columns of a token, with zeros beyond its width.
template <bool ALIGNED> __device__ uint4 load_columns(const u16 *token, int column, int width) {
  if (ALIGNED) return column < width ? stream(token + column) : uint4{};
  u32 words[4] = {};
#pragma unroll
  for (int i = 0; i < 8; i++) {
    if (column + i < width) words[i / 2] |= (u32)token[column + i] << 16 * (i % 2);
  }
  return uint4{words[0], words[1], words[2], words[3]};
}

// best_narrow is for aligned tokens of at most SLICES slices, and keeps the query in registers.
template <int SLICES>
__device__ void best_narrow(float (&best)[4], const u16 *query, const u16 *bow, int tokens, int width, int padded_width) {
  constexpr int STEP = 8 * WARPS;
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 8;
  if (8 * warp >= tokens) return;
  uint4 loaded[SLICES];
  const auto load_tile = [&](int first) {
    const u16 *token = bow + min(first + g, tokens - 1) * width;
#pragma unroll
    for (int s = 0; s < SLICES; s++) loaded[s] = load_columns<true>(token, 32 * s + column, width);
  };
  load_tile(8 * warp);
  prefetch(bow, 8 * warp + STEP, tokens, width);
  Slice slices[SLICES] = {};
#pragma unroll
  for (int s = 0; s < SLICES; s++) {
    if (32 * s < width) slices[s].load(query + g * padded_width + 32 * s + column, padded_width);
  }
#pragma unroll 1
  for (int first = 8 * warp; first < tokens; first += STEP) {
    prefetch(bow, first + 2 * STEP, tokens, width);
    Tile tile = {};
#pragma unroll
    for (int s = 0; s < SLICES; s++) slices[s].accumulate(tile, loaded[s]);
    keep_best(best, tile);
    if (first + STEP < tokens) load_tile(first + STEP);
  }
}

// best_any is for any width and alignment, and fetches the query again for each tile.
template <bool ALIGNED>
__device__ void best_any(float (&best)[4], const u16 *query, const u16 *bow, int tokens, int width, int padded_width) {
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 8;
  for (int first = 8 * warp; first < tokens; first += 8 * WARPS) {
    const u16 *token = bow + min(first + g, tokens - 1) * width;
    Tile tile = {};
#pragma unroll 2
    for (int start = 0; start < width; start += 32) {
      Slice slice;
      slice.load(query + g * padded_width + start + column, padded_width);
      slice.accumulate(tile, load_columns<ALIGNED>(token, start + column, width));
    }
    keep_best(best, tile);
  }
}

__device__ float warp_sum(float value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(ALL, value, step);
  return value;
}

__device__ float cls_dot(const float *query, const u16 *cls, int width) {
  float dot = 0;
  for (int i = threadIdx.x % 32; i < width; i += 32) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(cls[i]));
    dot += query[i] * value;
  }
  return warp_sum(dot);
}

// With SLICES = 0, score takes any width and alignment.
template <int SLICES>
__device__ void score(Row *rows, const u8 *queries, const u8 *cls, const u8 *bow, int cls_width, int width) {
  __shared__ Row row;
  __shared__ float bests[WARPS][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (threadIdx.x < sizeof(Row) / 8) ((i64 *)&row)[threadIdx.x] = ((const i64 *)&rows[blockIdx.x])[threadIdx.x];
  __syncthreads();

  const float *query_cls = (const float *)(queries + row.query);
  if (warp == WARPS - 1) { // the warp with less to do
    const float dot = cls_dot(query_cls, (const u16 *)(cls + row.cls), cls_width);
    if (lane == 0) rows[blockIdx.x].dot = dot;
  }

  const int padded_width = (width + 31) / 32 * 32, tokens = row.tokens;
  const u16 *query = (const u16 *)(query_cls + (cls_width + 3) / 4 * 4), *document = (const u16 *)(bow + row.bow);
  float sum = 0;
  for (int group = 0; tokens > 0 && group < row.groups; group++, query += 32 * padded_width) {
    const float lowest = __int_as_float(0xFF800000);
    float best[4] = {lowest, lowest, lowest, lowest};
    if constexpr (SLICES > 0) {
      best_narrow<SLICES>(best, query, document, tokens, width, padded_width);
    } else if (((i64)document | 2 * width) % 16 == 0) {
      best_any<true>(best, query, document, tokens, width, padded_width);
    } else {
      best_any<false>(best, query, document, tokens, width, padded_width);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      best[i] = fmaxf(best[i], __shfl_xor_sync(ALL, best[i], 1));
      best[i] = fmaxf(best[i], __shfl_xor_sync(ALL, best[i], 2));
      if (lane % 4 == 0) bests[warp][8 * i + lane / 4] = best[i];
    }
    __syncthreads();
    sum += fmaxf(bests[0][lane], bests[1][lane]);
    __syncthreads();
  }
  if (warp == 0) {
    sum = warp_sum(sum);
    if (lane == 0) rows[blockIdx.x].sum = sum;
  }
}

#define KERNEL(name, slices)                                                                       \
  extern "C" __global__ void __launch_bounds__(32 * WARPS, 8)                                      \
      name(Row *rows, const u8 *queries, const u8 *cls, const u8 *bow, i64 cls_width, i64 width) { \
    score<slices>(rows, queries, cls, bow, cls_width, width);                                      \
  }

KERNEL(score_32, 1)
KERNEL(score_64, 2)
KERNEL(score_128, 4)
KERNEL(score_any, 0)
