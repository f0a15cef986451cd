// The sketch's kernels. They multiply integers, and round floats as package sketch does on the host,
// with no operation fused. So both devices give the same bits.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr u32 ALL = ~0u;
constexpr int THREADS = 256;
constexpr int LANES = 32;           // query tokens in a panel
constexpr int SCORE_OFFSET = 128;   // the byte that stands for a score of 0
constexpr int CELLS_SEARCHED = 4;   // for each token
constexpr u32 NUMBER_MASK = 0xFFF;  // the bits of a distance that a key replaces by a row's number
constexpr int DOCUMENT_THREADS = 8; // each has four of a panel's scores

struct Term {
  int offset; // only the host needs it
  float scale, squares;
};

// Codebook has a row for each centroid, and then one for the mean of each cell. A row is words of eight
// bytes. Word k of every row comes before word k + 1 of any, so neighbouring threads read neighbouring words.
struct Codebook {
  const int2 *words;
  const Term *terms;
  const int *cell_ends;
  int centroids, cells, row_words, code_bytes;

  __device__ int2 word(int row, int k) const { return __ldg(words + k * (centroids + cells) + row); }
};

__device__ int add_dot(int2 a, int2 b, int sum) { return __dp4a(a.x, b.x, __dp4a(a.y, b.y, sum)); }

__device__ float product(int dot, float scale, float factor) { return __fmul_rn(__fmul_rn(dot, scale), factor); }

// distance_bits returns the leading bits of a token's squared distance from a row. They sort as it does.
__device__ u32 distance_bits(const Codebook &book, int row, const int2 *token, Term own) {
  int dot = 0;
#pragma unroll 4
  for (int k = 0; k < book.row_words; k++) dot = add_dot(__ldg(token + k), book.word(row, k), dot);
  const Term term = book.terms[row];
  const float distance = __fsub_rn(__fadd_rn(own.squares, term.squares), product(dot, term.scale, 2 * own.scale));
  return __float_as_uint(fmaxf(distance, 0)) & ~NUMBER_MASK;
}

template <typename T> __device__ T warp_min(T value) {
  for (int step = 16; step > 0; step /= 2) value = min(value, __shfl_xor_sync(ALL, value, step));
  return value;
}

// nearest finds each token's nearest centroid within the cells that are nearest to it. A warp takes a
// token, and each of its threads takes every 32nd row.
extern "C" __global__ void __launch_bounds__(THREADS)
nearest(const Codebook *codebook, const int2 *tokens, const Term *terms, i64 count, uint2 *matches) {
  const i64 index = ((i64)blockIdx.x * THREADS + threadIdx.x) / 32;
  if (index >= count) return;
  const Codebook book = *codebook;
  const int lane = threadIdx.x % 32;
  const int2 *token = tokens + index * book.row_words;
  const Term own = terms[index];

  u32 keys[CELLS_SEARCHED] = {ALL, ALL, ALL, ALL}; // of this thread's nearest cells, ascending
  for (int cell = lane; cell < book.cells; cell += 32) {
    u32 key = distance_bits(book, book.centroids + cell, token, own) | cell;
#pragma unroll
    for (int rank = 0; rank < CELLS_SEARCHED; rank++) {
      const u32 lower = min(keys[rank], key);
      key = max(keys[rank], key);
      keys[rank] = lower;
    }
  }

  u64 best = ~0ull; // a distance and then a centroid, so the first of equally near ones wins
#pragma unroll 1
  for (int round = 0; round < min(CELLS_SEARCHED, book.cells); round++) {
    const u32 key = warp_min(keys[0]);
    if (keys[0] == key) {
#pragma unroll
      for (int rank = 0; rank < CELLS_SEARCHED; rank++) keys[rank] = rank + 1 < CELLS_SEARCHED ? keys[rank + 1] : ALL;
    }
    const int cell = key & NUMBER_MASK, first = cell > 0 ? book.cell_ends[cell - 1] : 0, end = book.cell_ends[cell];
    for (int row = first + lane; row < end; row += 32) best = min(best, (u64)distance_bits(book, row, token, own) << 32 | row);
  }
  best = warp_min(best);
  if (lane == 0) matches[index] = {(u32)best, (u32)(best >> 32)};
}

// Query is followed by its CLSWords, and then by its panels. A panel is a factor for each lane, and
// then the lanes' first words, their second words, and so on.
struct Query {
  int panels, cls_words, cls_magnitudes;
  float cls_step, step, empty;
  int padding[2]; // to 16 bytes, for the loads of what follows

  struct CLSWord {
    u64 signs, ones, twos, fours;
  };

  __device__ const CLSWord *cls() const { return (const CLSWord *)(this + 1); }
  __device__ const float *panel(int i, int row_words) const { return (const float *)(cls() + cls_words) + i * LANES * (1 + 2 * row_words); }
};

// score_centroids gives each centroid a byte for each of the query's tokens, a panel after another.
// A thread takes one centroid and one panel.
extern "C" __global__ void __launch_bounds__(THREADS) score_centroids(const Codebook *codebook, const Query *query, uint4 *scores) {
  const Codebook book = *codebook;
  const int panel_blocks = (book.centroids + THREADS - 1) / THREADS;
  const int panel = blockIdx.x / panel_blocks, row = blockIdx.x % panel_blocks * THREADS + threadIdx.x;
  if (row >= book.centroids) return;
  const float *factors = query->panel(panel, book.row_words);
  const int4 *pairs = (const int4 *)(factors + LANES); // the words of two lanes

  int dots[LANES] = {};
#pragma unroll 4
  for (int k = 0; k < book.row_words; k++) {
    const int2 word = book.word(row, k);
#pragma unroll
    for (int lane = 0; lane < LANES; lane += 2) {
      const int4 pair = __ldg(pairs + (k * LANES + lane) / 2);
      dots[lane] = add_dot({pair.x, pair.y}, word, dots[lane]);
      dots[lane + 1] = add_dot({pair.z, pair.w}, word, dots[lane + 1]);
    }
  }

  const float scale = book.terms[row].scale;
  u32 bytes[LANES / 4] = {};
#pragma unroll
  for (int lane = 0; lane < LANES; lane++) {
    const int score = __float2int_rn(product(dots[lane], scale, __ldg(factors + lane)));
    bytes[lane / 4] |= (u32)(min(max(score, -128), 127) + SCORE_OFFSET) << lane % 4 * 8;
  }
  uint4 *out = scores + 2 * (panel * book.centroids + row);
  out[0] = {bytes[0], bytes[1], bytes[2], bytes[3]};
  out[1] = {bytes[4], bytes[5], bytes[6], bytes[7]};
}

// Block is part of a segment's sketch.
struct Block {
  i64 first; // the ordinal of its first document
  const u32 *ends, *cls;
  const u8 *codes;
};

__device__ Block find_block(const Block *blocks, int count, i64 ordinal) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (blocks[middle].first <= ordinal) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return blocks[low];
}

__device__ int document_sum(int value) {
  for (int step = DOCUMENT_THREADS / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL, value, step);
  return value;
}

// cls_estimate multiplies the query by a code, which is a scale and then words of signs.
__device__ float cls_estimate(const Query *query, const u32 *code) {
  int against = 0;
  for (int k = threadIdx.x % DOCUMENT_THREADS; k < query->cls_words; k += DOCUMENT_THREADS) {
    const Query::CLSWord word = query->cls()[k];
    const u64 differ = ((u64)code[2 + 2 * k] << 32 | code[1 + 2 * k]) ^ word.signs;
    against += __popcll(differ & word.ones) + 2 * __popcll(differ & word.twos) + 4 * __popcll(differ & word.fours);
  }
  const int dot = query->cls_magnitudes - 2 * document_sum(against);
  return __fmul_rn(__fmul_rn(__uint_as_float(code[0]), query->cls_step), dot);
}

// max_sum returns the sum of each lane's greatest score in one panel, among so many codes' centroids.
// The document's threads read a code each, and pass them round. A document that is shorter than the
// warp's longest repeats its last code, which changes nothing and keeps the warp in step.
__device__ int max_sum(const Codebook &book, const u32 *scores, const u8 *codes, int count, int longest) {
  const int part = threadIdx.x % DOCUMENT_THREADS;
  u32 best = 0;
  for (int first = 0; first < longest; first += DOCUMENT_THREADS) {
    int centroid = 0;
    if (count > 0) {
      const u8 *code = codes + min(first + part, count - 1) * book.code_bytes;
      centroid = code[0] | code[1] << 8 | (book.code_bytes > 2 ? code[2] << 16 : 0);
    }
    centroid = min(centroid, book.centroids - 1); // only a forged file has a greater one
#pragma unroll
    for (int i = 0; i < DOCUMENT_THREADS; i++) {
      best = __vmaxu4(best, __ldg(scores + __shfl_sync(ALL, centroid, i, DOCUMENT_THREADS) * DOCUMENT_THREADS + part));
    }
  }
  return document_sum(__vsadu4(best, 0)) - LANES * SCORE_OFFSET;
}

// estimate scores documents as if their tokens were their centroids: those with the given ordinals, or
// without any, those from first on. A block takes 32 of them, and also writes their greatest estimate.
extern "C" __global__ void __launch_bounds__(THREADS)
estimate(const Codebook *codebook, const Query *query, const u32 *scores, const Block *blocks, i64 block_count,
         const i64 *ordinals, i64 first, i64 count, float *estimates, float *peaks) {
  constexpr int DOCUMENTS = THREADS / DOCUMENT_THREADS;
  const Codebook book = *codebook;
  const int own = threadIdx.x / DOCUMENT_THREADS;
  const i64 start = (i64)blockIdx.x * DOCUMENTS, index = min(start + own, count - 1);
  const i64 ordinal = ordinals ? ordinals[index] : first + index;
  const Block block = find_block(blocks, block_count, ordinal);
  const int doc = ordinal - block.first;

  float result = 0;
  if (query->cls_words > 0) result = __fadd_rn(result, cls_estimate(query, block.cls + doc * (1 + 2 * query->cls_words)));
  if (query->panels > 0) {
    const u32 begin = doc > 0 ? block.ends[doc - 1] : 0;
    const int codes = (block.ends[doc] - begin) / book.code_bytes, longest = -warp_min(-codes);
    int sum = 0;
    for (int panel = 0; panel < query->panels; panel++) {
      sum += max_sum(book, scores + panel * book.centroids * DOCUMENT_THREADS, block.codes + begin, codes, longest);
    }
    result = __fadd_rn(result, codes > 0 ? __fmul_rn(query->step, sum) : query->empty);
  }

  // The estimates are across PCIe, so they are written in one go.
  __shared__ float results[DOCUMENTS];
  if (threadIdx.x % DOCUMENT_THREADS == 0) results[own] = result;
  __syncthreads();
  if (threadIdx.x >= DOCUMENTS) return;
  result = results[threadIdx.x];
  if (start + threadIdx.x < count) estimates[start + threadIdx.x] = result;
  const float peak = -warp_min(-result);
  if (threadIdx.x == 0) peaks[blockIdx.x] = peak;
}
