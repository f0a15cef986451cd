// The kernels of one pass over a sketch, in the order in which they run:
//
//   score_centroids ─▶ count_scores ─▶ choose_probes ─▶ follow_lists ─▶ count_rough ─▶ gather
//                   ─▶ estimate ─▶ keep ─▶ refine
//
// A launch serves several tasks, each of which is one query, and gives each task the same number of blocks.
// The best few of many values are chosen in two kernels: one counts the values in bins, and the next takes
// every value from some bin up. So what is chosen does not depend on the order in which threads run.

#include "codebook.cuh"
#include "tile.cuh"

constexpr int SCORE_OFFSET = 128;   // the byte that stands for a score of 0
constexpr int SATURATED = 255;      // the byte that stands for any score from 127 up
constexpr int LEVELS = 128;         // of a score that is not negative
constexpr int MOST_PROBES = 1024;   // for one token
constexpr int BINS = 4096;          // the last is for documents that are always taken
constexpr int BLOCK_DOCUMENTS = 1 << 16;
constexpr int STRETCH_DOCUMENTS = 1 << 13;
constexpr int SLICE_DOCUMENTS = 1 << 12;
constexpr int DOCUMENT_THREADS = 8; // each has four of a panel's scores

// Query is followed by its CLSWords, and then by its panels. A panel is a factor for each lane, the lanes'
// first words, their second words and so on, and then the lanes' values for residuals.
struct Query {
  int tokens, panels, cls_words, cls_magnitudes;
  int sign_words; // of a token, or 0 without residuals
  float cls_step, step, empty;
  short sign_weights[128];

  struct CLSWord {
    u64 signs, ones, twos, fours;
  };

  __device__ const CLSWord *cls() const { return (const CLSWord *)(this + 1); }
  __device__ const float *panel(int i, int row_words) const {
    return (const float *)(cls() + cls_words) + i * LANES * (1 + 2 * row_words + 8 * sign_words);
  }
  // For each word of signs, these have 16 bytes of each lane, and then 16 more. Of a lane's 32 bytes, byte
  // 4k + j goes with bit 8j + k.
  __device__ const int4 *sign_values(int i, int row_words) const { return (const int4 *)(panel(i, row_words) + LANES * (1 + 2 * row_words)); }
};

// Block is part of a segment's sketch. An end is in bytes.
struct Block {
  const u32 *code_ends, *list_ends, *residual_ends;
  const u8 *codes, *lists, *residuals;
  const u32 *cls;
  int first; // the ordinal of its first document
  int documents, listed_centroids, padding;
};

struct Candidate {
  i64 ordinal;
  float rough, estimate, refined, padding;
};

// Found is what a task reports, before its candidates.
struct Found {
  int estimated, gathered, kept;
  float middle_rough;
};

// Counts start at zero.
struct Counts {
  u32 rough[BINS], estimates[BINS];
  u32 estimated, kept, padding[2];
};

// PanelCounts start at zero too. They follow the Counts, and are followed by a rough score for each ordinal.
struct PanelCounts {
  u32 scores[LEVELS][LANES];
  u32 probes[LANES];
};

// Gathered is a document to estimate.
struct Gathered {
  u32 ordinal, bin;
  float estimate;
};

// Scale places values in bins.
struct Scale {
  float lowest, bins_per_unit;

  __device__ int bin(float value) const { return (int)fminf(fmaxf(__fmul_rn(__fsub_rn(value, lowest), bins_per_unit), 0), BINS - 2); }
};

struct Task {
  const Codebook *codebook;
  const Block *blocks;
  const Query *query;
  const u32 *allowed; // a bit for each ordinal, or null if all are allowed
  u32 *scores;        // a byte for each lane, for each centroid, for each panel
  Counts *counts;
  u32 *probes; // for each token, MOST_PROBES of a centroid above a byte of gain
  Gathered *gathered, *kept;
  Found *found; // in pinned memory
  int block_count, ordinals;
  int probe_count, gather_count, keep_count; // with no probes, every allowed document is gathered
  int zeroed_words;                          // of 16 bytes, from counts on
  Scale rough_scale, estimate_scale;

  __device__ PanelCounts *panel_counts() const { return (PanelCounts *)(counts + 1); }
  __device__ u32 *rough() const { return (u32 *)(panel_counts() + query->panels); }
};

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

// Each kernel's block is one of the parts of one task.
#define TASK_AND_PART                              \
  const Task &task = tasks[blockIdx.x / (u32)parts]; \
  const int part = blockIdx.x % (u32)parts

// score_centroids gives each centroid a byte for each of the query's tokens. A warp takes 32 centroids and
// one panel. It also zeroes the counts.
KERNEL score_centroids(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  constexpr int TILES = 32 / Tile::ROWS;
  for (i64 i = part * THREADS + threadIdx.x; i < task.zeroed_words; i += parts * THREADS) ((uint4 *)task.counts)[i] = {0, 0, 0, 0};
  const Codebook book = *task.codebook;
  const int panel_parts = max((book.centroids + THREADS - 1) / THREADS, 1);
  const int panel = part / panel_parts, first_row = part % panel_parts * THREADS + threadIdx.x / 32 * 32;
  if (panel >= task.query->panels || first_row >= book.centroids) return;
  const float *factors = task.query->panel(panel, book.row_words);
  const int2 *lane_words = (const int2 *)(factors + LANES);

  Tile tiles[TILES] = {};
#pragma unroll 2
  for (int first = 0; first < book.row_words; first += Tile::PARTS) {
    const int k = min(first + Tile::part(), book.row_words - 1);
    int2 rows[TILES];
#pragma unroll
    for (int i = 0; i < TILES; i++) rows[i] = book.word(min(first_row + i * Tile::ROWS + Tile::row(), book.centroids - 1), k);
#pragma unroll
    for (int step = 0; step < Tile::STEPS; step++) {
      const int2 lane = k == first + Tile::part() ? __ldg(lane_words + k * LANES + Tile::lane_to_give(step)) : int2{0, 0};
#pragma unroll
      for (int i = 0; i < TILES; i++) tiles[i].add(step, rows[i].x, lane.x), tiles[i].add(step, rows[i].y, lane.y);
    }
  }

#pragma unroll
  for (int i = 0; i < TILES; i++) {
    const int row = first_row + i * Tile::ROWS + Tile::row();
    if (row >= book.centroids) return;
    const float scale = book.terms[row].scale;
    const int saturated_lanes = row == book.anywhere ? task.query->tokens - panel * LANES : 0;
    u64 bytes = 0;
#pragma unroll
    for (int own = 0; own < Tile::OWN_LANES; own++) {
      const int lane = Tile::first_own_lane() + own;
      const int score = lane < saturated_lanes ? 127 : __float2int_rn(product(tiles[i].dots[own], scale, __ldg(factors + lane)));
      bytes |= (u64)(min(max(score, -128), 127) + SCORE_OFFSET) << 8 * own;
    }
    ((u64 *)task.scores)[(panel * book.centroids + row) * Tile::PARTS + Tile::part()] = bytes;
  }
}

// ScoreRun is the part of one panel's scores that a block goes through. A thread always has the same four lanes.
struct ScoreRun {
  static constexpr int ROWS = 1024, WORDS_EACH = ROWS * DOCUMENT_THREADS / THREADS;
  int panel, first_row, centroids;

  __device__ ScoreRun(const Task &task, int part) : centroids(task.codebook->centroids) {
    const int panel_parts = max((centroids + ROWS - 1) / ROWS, 1);
    panel = part / panel_parts, first_row = part % panel_parts * ROWS;
  }
  __device__ bool idle(const Task &task) const { return task.probe_count == 0 || panel >= task.query->panels; }
  __device__ int lane(int byte) const { return threadIdx.x % DOCUMENT_THREADS * 4 + byte; }
  __device__ int row(int i) const { return first_row + (i * THREADS + threadIdx.x) / DOCUMENT_THREADS; }
  // load reads all of a thread's words at once, so that their latencies overlap.
  __device__ void load(const Task &task, u32 (&words)[WORDS_EACH]) const {
    const u32 *scores = task.scores + (panel * centroids + first_row) * DOCUMENT_THREADS + threadIdx.x;
#pragma unroll
    for (int i = 0; i < WORDS_EACH; i++) words[i] = row(i) < centroids ? __ldg(scores + i * THREADS) : 0;
  }
};

// count_scores counts each lane's centroids by their scores.
KERNEL count_scores(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  const ScoreRun run(task, part);
  if (run.idle(task)) return;
  __shared__ u32 counts[LEVELS * LANES];
  u32 words[ScoreRun::WORDS_EACH];
  run.load(task, words);
  for (int i = threadIdx.x; i < LEVELS * LANES; i += THREADS) counts[i] = 0;
  __syncthreads();
#pragma unroll
  for (const u32 word : words) {
#pragma unroll
    for (int step = 0; step < 4; step++) {
      const int byte = (step + threadIdx.x / DOCUMENT_THREADS) % 4; // so that a warp's threads use 32 banks
      const int level = (int)(word >> 8 * byte & 255) - SCORE_OFFSET;
      if (level > 0) atomicAdd(&counts[level * LANES + run.lane(byte)], 1);
    }
  }
  __syncthreads();
  u32 *all = task.panel_counts()[run.panel].scores[0];
  for (int i = threadIdx.x; i < LEVELS * LANES; i += THREADS) {
    if (counts[i] > 0) atomicAdd(all + i, counts[i]);
  }
}

// choose_probes lists each token's best centroids. A token's floor is the least score that at most probe_count
// centroids exceed, and a probe's gain is its score above the floor.
KERNEL choose_probes(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  const ScoreRun run(task, part);
  if (run.idle(task)) return;
  PanelCounts &counts = task.panel_counts()[run.panel];
  u32 words[ScoreRun::WORDS_EACH];
  run.load(task, words);

  // Each warp takes a band of levels. A level is above the floor if at most probe_count centroids reach it.
  constexpr int BANDS = THREADS / 32, BAND_LEVELS = LEVELS / BANDS;
  __shared__ u32 band_sums[BANDS][LANES], levels_above[LANES];
  const int band = threadIdx.x / 32, own_lane = threadIdx.x % 32;
  u32 own[BAND_LEVELS], sum = 0;
#pragma unroll
  for (int i = 0; i < BAND_LEVELS; i++) sum += own[i] = counts.scores[LEVELS - 1 - band * BAND_LEVELS - i][own_lane];
  band_sums[band][own_lane] = sum;
  if (band == 0) levels_above[own_lane] = 0;
  __syncthreads();
  u32 reaching = 0, above = 0;
  for (int higher = 0; higher < band; higher++) reaching += band_sums[higher][own_lane];
#pragma unroll
  for (const u32 count : own) above += (reaching += count) <= task.probe_count;
  atomicAdd(&levels_above[own_lane], above);
  __syncthreads();

  u32 floors = 0;
  for (int byte = 0; byte < 4; byte++) floors |= max(SATURATED - (int)levels_above[run.lane(byte)], SCORE_OFFSET) << 8 * byte;
#pragma unroll
  for (int i = 0; i < ScoreRun::WORDS_EACH; i++) {
    for (u32 gains = __vsubus4(words[i], floors); gains != 0;) {
      const int byte = (__ffs(gains) - 1) / 8, lane = run.lane(byte);
      task.probes[(run.panel * LANES + lane) * MOST_PROBES + atomicAdd(&counts.probes[lane], 1)] = run.row(i) << 8 | (gains >> 8 * byte & 255);
      gains &= ~(255u << 8 * byte);
    }
  }
}

// running_sum returns the sum of the values of this thread and of all threads before it. Every thread of the block
// must call it, and the block must synchronize before it calls again.
__device__ u32 running_sum(u32 value) {
  __shared__ u32 warp_sums[THREADS / 32];
  for (int step = 1; step < 32; step *= 2) {
    const u32 before = __shfl_up_sync(ALL, value, step);
    if (threadIdx.x % 32 >= step) value += before;
  }
  if (threadIdx.x % 32 == 31) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / 32; warp++) value += warp_sums[warp];
  return value;
}

// ListRun is the lists of up to THREADS probes, seen as one run of entries. Some lists are a thousand times as long
// as others, so threads share out the entries and not the lists.
struct ListRun {
  u32 ends[THREADS];    // in the run
  u32 offsets[THREADS]; // from a place in the run to a place in the Block's lists
  u8 gains[THREADS];

  __device__ int list_at(u32 place) const {
    int list = 0;
#pragma unroll
    for (int step = THREADS / 2; step > 0; step /= 2) list += ends[list + step - 1] <= place ? step : 0;
    return list;
  }
};

// raise_best makes one of the bytes at least gain, and returns by how much it rose.
__device__ u32 raise_best(u32 *bytes, u32 index, u32 gain) {
  const u32 shift = index % 4 * 8;
  for (u32 seen = 0, was = 0; was < gain; was = seen >> shift & 255) {
    const u32 expected = seen;
    seen = atomicCAS(&bytes[index / 4], expected, expected + ((gain - was) << shift));
    if (seen == expected) return gain - was;
  }
  return 0;
}

// first_reaching returns the first place from begin up to end whose document is at least doc. A list ascends.
__device__ u32 first_reaching(const unsigned short *lists, u32 begin, u32 end, int doc) {
  while (begin < end) {
    const u32 middle = (begin + end) / 2;
    if (__ldg(lists + middle) < doc) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// follow_lists adds to each document's rough score, for each token, the gain of the best probe that lists the
// document. Whenever a best gain rises, the rise is added, so the sum does not depend on the order of the probes.
//
// A block takes one token and a stretch of one Block's documents, whose best gains it keeps in shared memory.
// The lists of a common word name nearly every document, and short stretches spread that work over many blocks.
KERNEL follow_lists(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  constexpr int STRETCHES = BLOCK_DOCUMENTS / STRETCH_DOCUMENTS, LOADS_AT_ONCE = 4;
  const int token = part / (STRETCHES * task.block_count), first_doc = part % STRETCHES * STRETCH_DOCUMENTS;
  const Block block = task.blocks[part / STRETCHES % task.block_count];
  if (task.probe_count == 0 || token >= task.query->tokens || block.listed_centroids == 0 || first_doc >= block.documents) return;
  __shared__ __align__(16) u32 best[STRETCH_DOCUMENTS / 4];
  __shared__ ListRun run;
  for (int i = threadIdx.x; i < STRETCH_DOCUMENTS / 16; i += THREADS) ((uint4 *)best)[i] = {0, 0, 0, 0};
  u32 *rough = task.rough() + block.first + first_doc;
  const unsigned short *lists = (const unsigned short *)block.lists;
  const int probes = task.panel_counts()[token / LANES].probes[token % LANES], documents = min(block.documents - first_doc, STRETCH_DOCUMENTS);
  for (int first = 0; first < probes; first += THREADS) {
    const u32 probe = first + threadIdx.x < probes ? task.probes[token * MOST_PROBES + first + threadIdx.x] : ALL, centroid = probe >> 8;
    u32 begin = 0, end = 0;
    if (centroid < block.listed_centroids) { // else it was added after the block was written
      end = block.list_ends[centroid] / 2;
      begin = first_reaching(lists, centroid > 0 ? block.list_ends[centroid - 1] / 2 : 0, end, first_doc);
      end = first_reaching(lists, begin, min(end, begin + STRETCH_DOCUMENTS), first_doc + STRETCH_DOCUMENTS);
    }
    const u32 run_end = running_sum(end - begin);
    run.ends[threadIdx.x] = run_end, run.offsets[threadIdx.x] = end - run_end, run.gains[threadIdx.x] = probe & 255;
    __syncthreads();
    const u32 entries = run.ends[THREADS - 1];
    for (u32 start = threadIdx.x; start < entries; start += LOADS_AT_ONCE * THREADS) {
      u32 docs[LOADS_AT_ONCE], gains[LOADS_AT_ONCE];
#pragma unroll
      for (int i = 0; i < LOADS_AT_ONCE; i++) {
        const u32 place = start + i * THREADS;
        docs[i] = ALL;
        if (place >= entries) continue;
        const int list = run.list_at(place);
        docs[i] = __ldg(lists + (place + run.offsets[list])) - first_doc, gains[i] = run.gains[list];
      }
#pragma unroll
      for (int i = 0; i < LOADS_AT_ONCE; i++) {
        const u32 rise = docs[i] < documents ? raise_best(best, docs[i], gains[i]) : 0;
        if (rise > 0) atomicAdd(rough + docs[i], rise);
      }
    }
    __syncthreads();
  }
}

// cls_estimate multiplies the query's CLS vector by a document's code, which is a scale and then words of signs.
__device__ float cls_estimate(const Query *query, const Block &block, int doc) {
  if (query->cls_words == 0) return 0;
  const u32 *code = block.cls + doc * (1 + 2 * query->cls_words);
  int against = 0;
  for (int k = 0; k < query->cls_words; k++) {
    const Query::CLSWord word = query->cls()[k];
    const u64 differ = ((u64)code[2 + 2 * k] << 32 | code[1 + 2 * k]) ^ word.signs;
    against += __popcll(differ & word.ones) + 2 * __popcll(differ & word.twos) + 4 * __popcll(differ & word.fours);
  }
  return __fadd_rn(0, __fmul_rn(__fmul_rn(__uint_as_float(code[0]), query->cls_step), query->cls_magnitudes - 2 * against));
}

// Slice is the documents of one Block that a block of threads goes through.
struct Slice {
  static constexpr int EACH = SLICE_DOCUMENTS / THREADS, IN_BLOCK = BLOCK_DOCUMENTS / SLICE_DOCUMENTS;
  Block block;
  int first;
  bool idle;

  __device__ Slice(const Task &task, int part) : block(task.blocks[min(part / IN_BLOCK, task.block_count - 1)]), first(part % IN_BLOCK * SLICE_DOCUMENTS) {
    idle = part / IN_BLOCK >= task.block_count || first >= block.documents;
  }
  __device__ int doc(int i) const { return first + i * THREADS + threadIdx.x; }
  // load reads all of a thread's rough scores at once, so that their latencies overlap.
  __device__ void load(const u32 *rough, u32 (&values)[EACH]) const {
#pragma unroll
    for (int i = 0; i < EACH; i++) values[i] = doc(i) < block.documents ? rough[block.first + doc(i)] : 0;
  }
};

// count_rough counts the allowed documents by their rough scores. It replaces each score by 1 more than its bin,
// or by 0 for a document that is not to be gathered.
KERNEL count_rough(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  const Slice slice(task, part);
  if (slice.idle) return;
  __shared__ u32 counts[BINS];
  const Query *query = task.query;
  const bool always = task.probe_count == 0 || (query->panels > 0 ? slice.block.listed_centroids == 0 : query->cls_words == 0);
  u32 *rough = task.rough(), gains[Slice::EACH];
  slice.load(rough, gains);
  for (int i = threadIdx.x; i < BINS; i += THREADS) counts[i] = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Slice::EACH; i++) {
    const int doc = slice.doc(i), ordinal = slice.block.first + doc;
    if (doc >= slice.block.documents || (!always && gains[i] == 0 && query->cls_words == 0)) continue;
    int bin = -1;
    if (task.allowed == nullptr || task.allowed[ordinal / 32] >> ordinal % 32 & 1) {
      bin = always ? BINS - 1 : task.rough_scale.bin(__fadd_rn(__fmul_rn(query->step, gains[i]), cls_estimate(query, slice.block, doc)));
      if (!always) atomicAdd(&counts[bin], 1);
    }
    rough[ordinal] = bin + 1;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < BINS; i += THREADS) {
    if (counts[i] > 0) atomicAdd(&task.counts->rough[i], counts[i]);
  }
}

// Cut is a bin, and the number of values from that bin up.
struct Cut {
  int bin, count;
};

// find_cut returns the highest cut that has at least the wanted count, or the next higher cut if that has over
// twice as many. Every thread of the block must call it.
__device__ Cut find_cut(const u32 *counts, u32 wanted) {
  constexpr int EACH = BINS / THREADS;
  __shared__ Cut cut;
  const int highest = BINS - 1 - threadIdx.x * EACH;
  u32 own[EACH], sum = 0;
#pragma unroll
  for (int i = 0; i < EACH; i++) sum += own[i] = counts[highest - i];
  const u32 reaching = running_sum(sum); // this thread's lowest bin
  if (threadIdx.x == THREADS - 1 && reaching < wanted) cut = {0, (int)reaching};
  u32 above = reaching - sum;
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    const u32 with = above + own[i];
    if (above < wanted && with >= wanted) cut = with <= 2 * wanted ? Cut{highest - i, (int)with} : Cut{highest - i + 1, (int)above};
    above = with;
  }
  __syncthreads();
  const Cut result = cut;
  __syncthreads(); // before another call changes it
  return result;
}

// reserve returns where a thread's items go in a list that every block appends to. Every thread of the block must call it.
__device__ u32 reserve(u32 *length, u32 items) {
  __shared__ u32 block_items, block_start;
  if (threadIdx.x == 0) block_items = 0;
  __syncthreads();
  const u32 within = items > 0 ? atomicAdd(&block_items, items) : 0;
  __syncthreads();
  if (threadIdx.x == 0 && block_items > 0) block_start = atomicAdd(length, block_items);
  __syncthreads();
  return items > 0 ? block_start + within : 0;
}

// gather lists the documents with the best rough scores, and those that are always taken.
KERNEL gather(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  const Slice slice(task, part);
  if (slice.idle) return;
  u32 bins[Slice::EACH], taken = 0;
  slice.load(task.rough(), bins);
  const Cut cut = find_cut(task.counts->rough, task.gather_count);
#pragma unroll
  for (const u32 bin : bins) taken += bin > cut.bin;
  Gathered *out = task.gathered + reserve(&task.counts->estimated, taken);
#pragma unroll
  for (int i = 0; i < Slice::EACH; i++) {
    if (bins[i] > cut.bin) *out++ = {(u32)(slice.block.first + slice.doc(i)), bins[i] - 1, 0};
  }
  if (part > 0) return;
  const Cut middle = find_cut(task.counts->rough, cut.count / 2 + 1);
  if (threadIdx.x == 0) task.found->gathered = cut.count, task.found->middle_rough = middle.bin;
}

__device__ Block find_block(const Task &task, int ordinal) {
  int low = 0;
  for (int high = task.block_count; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (task.blocks[middle].first <= ordinal) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return task.blocks[low];
}

__device__ int document_sum(int value) {
  for (int step = DOCUMENT_THREADS / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL, value, step);
  return value;
}

// greatest_scores returns the greatest score of each of a thread's four lanes, among the centroids of count codes.
// The document's threads read a code each, and pass them round. A document that is shorter than the
// warp's longest repeats its last code, which changes nothing and keeps the warp in step.
__device__ u32 greatest_scores(const Codebook &book, const u32 *scores, const u8 *codes, int count, int longest) {
  const int own = threadIdx.x % DOCUMENT_THREADS;
  u32 best = 0;
#pragma unroll 2
  for (int first = 0; first < longest; first += DOCUMENT_THREADS) {
    int centroid = 0;
    if (count > 0) {
      const u8 *code = codes + min(first + own, count - 1) * book.code_bytes;
      centroid = __ldg(code) | __ldg(code + 1) << 8 | (book.code_bytes > 2 ? __ldg(code + 2) << 16 : 0);
    }
    centroid = min(centroid, book.centroids - 1); // only a forged file has a greater one
#pragma unroll
    for (int i = 0; i < DOCUMENT_THREADS; i++) {
      best = __vmaxu4(best, __ldg(scores + __shfl_sync(ALL, centroid, i, DOCUMENT_THREADS) * DOCUMENT_THREADS + own));
    }
  }
  return best;
}

__device__ float unsure() { return __uint_as_float(0x7F800000); }

__device__ int estimate_bin(const Task &task, float estimate) { return estimate == unsure() ? BINS - 1 : task.estimate_scale.bin(estimate); }

// estimate scores the gathered documents as if their tokens were their centroids, and counts the estimates.
KERNEL estimate(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  constexpr int DOCUMENTS = THREADS / DOCUMENT_THREADS;
  const Codebook book = *task.codebook;
  const Query *query = task.query;
  const i64 count = task.counts->estimated;
  for (i64 start = part * DOCUMENTS; start < count; start += parts * DOCUMENTS) {
    const i64 index = start + threadIdx.x / DOCUMENT_THREADS;
    Gathered &own = task.gathered[min(index, count - 1)];
    const Block block = find_block(task, own.ordinal);
    const int doc = own.ordinal - block.first;
    const u32 begin = doc > 0 ? block.code_ends[doc - 1] : 0;
    const int codes = (block.code_ends[doc] - begin) / book.code_bytes, longest = -warp_min(-codes);
    int sum = 0, saturated = 0;
    for (int panel = 0; panel < query->panels; panel++) {
      const u32 best = greatest_scores(book, task.scores + panel * book.centroids * DOCUMENT_THREADS, block.codes + begin, codes, longest);
      sum += __vsadu4(best, 0) - 4 * SCORE_OFFSET;
      saturated |= __vcmpeq4(best, ALL) != 0;
    }
    sum = document_sum(sum), saturated = document_sum(saturated);
    if (index >= count || threadIdx.x % DOCUMENT_THREADS > 0) continue;
    float result = cls_estimate(query, block, doc);
    if (query->panels > 0) result = codes == 0 ? __fadd_rn(result, query->empty) : saturated ? unsure() : __fadd_rn(result, __fmul_rn(query->step, sum));
    own.estimate = result;
    atomicAdd(&task.counts->estimates[estimate_bin(task, result)], 1);
  }
}

// keep lists the documents with the best estimates.
KERNEL keep(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  const i64 count = task.counts->estimated;
  if (part > 0 && part * THREADS >= count) return;
  const Cut cut = find_cut(task.counts->estimates, task.keep_count);
  for (i64 index = part * THREADS + threadIdx.x; index < count; index += parts * THREADS) {
    const Gathered own = task.gathered[index];
    if (estimate_bin(task, own.estimate) >= cut.bin) task.kept[atomicAdd(&task.counts->kept, 1)] = own;
  }
  if (part == 0 && threadIdx.x == 0) task.found->estimated = count, task.found->kept = cut.count;
}

// sum_where returns, for each row and lane, the sum of the lane's values whose bits are set in the row's signs.
// Each thread gives the signs of its own row. With no signs, it adds up all values.
__device__ Tile sum_where(const int4 *values, const u32 *signs, int words) {
  constexpr int ONES = 0x01010101;
  Tile sums = {};
  for (int first = 0; first < words; first += Tile::PARTS) {
    const int word = min(first + Tile::part(), words - 1);
    const u32 bits = word < first + Tile::part() ? 0 : signs ? __ldg(signs + word) : ALL;
#pragma unroll
    for (int step = 0; step < Tile::STEPS; step++) {
      const int4 *lane = values + 2 * word * LANES + Tile::lane_to_give(step);
      const int4 low = __ldg(lane), high = __ldg(lane + LANES);
      const int quads[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (int k = 0; k < 8; k++) sums.add(step, bits >> k & ONES, quads[k]);
    }
  }
  return sums;
}

constexpr int REFINED_UNIT = 1024; // a refined score is in steps, times this

// refine_panel returns the sum, over one panel's lanes, of the greatest estimate among some tokens' residuals.
// It sets saturated, in some thread, if a centroid's score was saturated. Every thread of the warp must call it.
__device__ i64 refine_panel(const Task &task, int panel, const u32 *residuals, int tokens, bool &saturated) {
  constexpr int CENTROID_WEIGHT_UNIT = 64, CENTROID_BITS = 18, WEIGHT_BITS = 7, LOWEST = -0x7FFFFFFF;
  const Query *query = task.query;
  const int words = query->sign_words, centroids = task.codebook->centroids;
  const int4 *values = query->sign_values(panel, task.codebook->row_words);
  const u64 *all_scores = (const u64 *)task.scores + (i64)panel * centroids * Tile::PARTS + Tile::part();
  const Tile all_values = sum_where(values, nullptr, words);
  int best[Tile::OWN_LANES];
#pragma unroll
  for (int &value : best) value = LOWEST;
  for (int first = 0; first < tokens; first += Tile::ROWS) { // rows past the end repeat the last token
    const u32 *residual = residuals + min(first + Tile::row(), tokens - 1) * (1 + words), head = __ldg(residual);
    const u64 scores = __ldg(all_scores + min((int)(head % (1 << CENTROID_BITS)), centroids - 1) * Tile::PARTS);
    const int centroid_weight = (head >> CENTROID_BITS) % (1 << WEIGHT_BITS) * (REFINED_UNIT / CENTROID_WEIGHT_UNIT);
    const int sign_weight = query->sign_weights[head >> (CENTROID_BITS + WEIGHT_BITS)];
    const Tile set_values = sum_where(values, residual + 1, words);
#pragma unroll
    for (int own = 0; own < Tile::OWN_LANES; own++) {
      const int score = scores >> 8 * own & 255;
      best[own] = max(best[own], centroid_weight * (score - SCORE_OFFSET) + sign_weight * (2 * set_values.dots[own] - all_values.dots[own]));
      saturated |= score == SATURATED;
    }
  }
  i64 total = 0;
#pragma unroll
  for (int value : best) {
    for (int step = Tile::PARTS; step < 32; step *= 2) value = max(value, __shfl_xor_sync(ALL, value, step));
    total += value;
  }
  for (int step = 1; step < Tile::PARTS; step *= 2) total += __shfl_xor_sync(ALL, total, step);
  return total;
}

// refine scores the kept documents by their residuals, and reports them. A warp takes a document.
KERNEL refine(const Task *tasks, i64 parts) {
  TASK_AND_PART;
  constexpr int WARPS = THREADS / 32;
  const Query *query = task.query;
  for (i64 index = part * WARPS + threadIdx.x / 32; index < task.counts->kept; index += parts * WARPS) {
    const Gathered own = task.kept[index];
    float result = __uint_as_float(0x7FC00000); // NaN, without residuals
    if (query->sign_words > 0) {
      const Block block = find_block(task, own.ordinal);
      const int doc = own.ordinal - block.first;
      const u32 begin = doc > 0 ? block.residual_ends[doc - 1] : 0;
      const int tokens = (block.residual_ends[doc] - begin) / (4 + 4 * query->sign_words);
      i64 total = 0;
      bool saturated = false;
      for (int panel = 0; panel < query->panels && tokens > 0; panel++) {
        total += refine_panel(task, panel, (const u32 *)block.residuals + begin / 4, tokens, saturated);
      }
      result = __fadd_rn(cls_estimate(query, block, doc), tokens == 0 ? query->empty : __fmul_rn(query->step / REFINED_UNIT, __ll2float_rn(total)));
      if (warp_min(-(int)saturated) < 0) result = unsure();
    }
    if (threadIdx.x % 32 == 0) ((Candidate *)(task.found + 1))[index] = {own.ordinal, own.bin == BINS - 1 ? unsure() : own.bin, own.estimate, result, 0};
  }
}
