// The kernel that finds tokens' nearest centroids for a build.

#include "codebook.cuh"

constexpr int CELLS_SEARCHED = 4;  // in each range of cells
constexpr int FAR_RANGES = 8;      // that a far token searches
constexpr u32 NUMBER_MASK = 0xFFF; // the bits of a distance that a key replaces by a row's number

// distance_bits returns the leading bits of a token's squared distance from a row. They sort as it does.
__device__ u32 distance_bits(const Codebook &book, int row, const int2 *token, Term own) {
  int dot = 0;
#pragma unroll 4
  for (int k = 0; k < book.row_words; k++) dot = add_dot(__ldg(token + k), book.word(row, k), dot);
  const Term term = book.terms[row];
  const float distance = __fsub_rn(__fadd_rn(own.squares, term.squares), product(dot, term.scale, 2 * own.scale));
  return __float_as_uint(fmaxf(distance, 0)) & ~NUMBER_MASK;
}

// search_cells returns a token's nearest centroid within its nearest cells from first up to end. The result is
// a distance and then a centroid, so that the first of equally near centroids is the least.
__device__ u64 search_cells(const Codebook &book, const int2 *token, Term own, int first, int end) {
  const int lane = threadIdx.x % 32;
  u32 keys[CELLS_SEARCHED] = {ALL, ALL, ALL, ALL}; // of this thread's nearest cells, ascending
  for (int cell = first + lane; cell < end; cell += 32) {
    u32 key = distance_bits(book, book.centroids + cell, token, own) | cell;
#pragma unroll
    for (int rank = 0; rank < CELLS_SEARCHED; rank++) {
      const u32 lower = min(keys[rank], key);
      key = max(keys[rank], key);
      keys[rank] = lower;
    }
  }

  u64 best = ~0ull;
#pragma unroll 1
  for (int round = 0; round < min(CELLS_SEARCHED, end - first); round++) {
    const u32 key = warp_min(keys[0]);
    if (keys[0] == key) {
#pragma unroll
      for (int rank = 0; rank < CELLS_SEARCHED; rank++) keys[rank] = rank + 1 < CELLS_SEARCHED ? keys[rank + 1] : ALL;
    }
    const int cell = key & NUMBER_MASK, last = book.cell_ends[cell];
    for (int row = (cell > 0 ? book.cell_ends[cell - 1] : 0) + lane; row < last; row += 32) {
      best = min(best, (u64)distance_bits(book, row, token, own) << 32 | row);
    }
  }
  return warp_min(best);
}

// nearest finds each token's nearest centroid within the cells that are nearest to it. A warp takes a
// token, and each of its threads takes every 32nd row.
extern "C" __global__ void __launch_bounds__(THREADS)
nearest(const Codebook *codebook, const int2 *tokens, const Term *terms, i64 count, uint2 *matches) {
  const i64 index = ((i64)blockIdx.x * THREADS + threadIdx.x) / 32;
  if (index >= count) return;
  const Codebook book = *codebook;
  const int2 *token = tokens + index * book.row_words;
  const Term own = terms[index];

  u64 best = ~0ull;
#pragma unroll 1
  for (int range = -1; range < FAR_RANGES; range++) { // first all cells as one range
    const int first = max(range, 0) * book.cells / FAR_RANGES, end = range < 0 ? book.cells : (range + 1) * book.cells / FAR_RANGES;
    const u64 found = search_cells(book, token, own, first, end);
    if (found >> 32 < best >> 32) best = found;
    if (range < 0 && __uint_as_float(best >> 32) <= book.far) break;
  }
  if (threadIdx.x % 32 == 0) matches[index] = {(u32)best, (u32)(best >> 32)};
}
