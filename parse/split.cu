// split verifies records and scatters them into matrices, in one pass over their bytes.
// A block takes a record, and thread t takes its 16-byte chunks t, t + THREADS, and so on.
//
// CRC-32C is linear: a message's remainder is the XOR of its chunks' remainders, each multiplied
// by x to the number of bits that follow it. So each thread sums its own chunks, moves its sum to
// the end of the record, and the block XORs the sums.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;

constexpr int THREADS = 128;
constexpr int AHEAD = 4; // loads in flight for each thread: the source is often across PCIe

struct Record {
  i64 offset, cls_row, bow_row, copy_to;
  int tokens;
  u32 checksum; // written here
};

struct Tables {
  u32 chunk[16][256]; // the remainder of a chunk that has one non-zero byte
  u32 round[4][256];  // one byte of a remainder, moved past THREADS chunks
  u32 power[THREADS]; // x to the bits of n chunks
};

template <int N> __device__ u32 look_up(const u32 (&tables)[N][256], int first, u32 word) {
  return __ldg(&tables[first][word & 255]) ^ __ldg(&tables[first + 1][word >> 8 & 255]) ^
         __ldg(&tables[first + 2][word >> 16 & 255]) ^ __ldg(&tables[first + 3][word >> 24]);
}

// multiply returns a × b modulo the Castagnoli polynomial, all bit-reversed.
__device__ u32 multiply(u32 a, u32 b) {
  u32 product = 0;
#pragma unroll 4
  for (int bit = 31; bit >= 0; bit--) {
    product ^= a >> bit & 1 ? b : 0;
    b = b >> 1 ^ (b & 1 ? 0x82F63B78u : 0);
  }
  return product;
}

// Outputs are the places of one record. Any of them may be null.
struct Outputs {
  u8 *cls, *bow, *copy;
  int cls_bytes;

  template <typename T> __device__ void scatter(int at, T value) const {
    if (at < cls_bytes) {
      if (cls) *(T *)(cls + at) = value;
    } else if (bow) {
      *(T *)(bow + (at - cls_bytes)) = value;
    }
  }

  __device__ void store(int at, uint4 chunk, bool aligned) const {
    if (copy) *(uint4 *)(copy + at) = chunk;
    if (aligned) return scatter(at, chunk);
    const u32 words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
    for (int i = 0; i < 8; i++) scatter(at + 2 * i, (u16)(words[i / 2] >> 16 * (i % 2)));
  }
};

template <typename T> __device__ void zero(u8 *from, int bytes) {
#pragma unroll 1
  for (int i = threadIdx.x; i < bytes / (int)sizeof(T); i += THREADS) ((T *)from)[i] = T{};
}

extern "C" __global__ void __launch_bounds__(THREADS)
split(Record *records, const u8 *source, u8 *cls, u8 *bow, u8 *copy, const Tables *tables,
      i64 cls_bytes, i64 row_bytes, i64 pad_to) {
  __shared__ Record record;
  __shared__ u32 sums[THREADS / 32];
  const int t = threadIdx.x;
  if (t < sizeof(Record) / 8) ((i64 *)&record)[t] = ((const i64 *)&records[blockIdx.x])[t];
  __syncthreads();

  const u8 *from = source + record.offset;
  const int token_bytes = record.tokens * row_bytes, size = cls_bytes + token_bytes, chunks = size / 16;
  const Outputs out = {cls ? cls + record.cls_row * cls_bytes : nullptr, bow ? bow + record.bow_row * row_bytes : nullptr,
                       copy && record.copy_to >= 0 ? copy + record.copy_to : nullptr, (int)cls_bytes};
  const bool aligned = ((i64)cls | (i64)bow | cls_bytes | row_bytes) % 16 == 0;

  u32 sum = 0;
  for (int first = t; first < chunks; first += AHEAD * THREADS) {
    uint4 loaded[AHEAD];
#pragma unroll
    for (int k = 0; k < AHEAD; k++) {
      if (first + k * THREADS < chunks) loaded[k] = ((const uint4 *)from)[first + k * THREADS];
    }
#pragma unroll
    for (int k = 0; k < AHEAD; k++) {
      const int i = first + k * THREADS;
      if (i >= chunks) break;
      const uint4 chunk = loaded[k];
      out.store(16 * i, chunk, aligned);
      if (!tables) continue;
      sum = look_up(tables->round, 0, sum) ^ look_up(tables->chunk, 0, i == 0 ? ~chunk.x : chunk.x) ^
            look_up(tables->chunk, 4, chunk.y) ^ look_up(tables->chunk, 8, chunk.z) ^ look_up(tables->chunk, 12, chunk.w);
    }
  }

  if (out.bow && pad_to > record.tokens) {
    const int bytes = (pad_to - record.tokens) * row_bytes;
    aligned ? zero<uint4>(out.bow + token_bytes, bytes) : zero<u16>(out.bow + token_bytes, bytes);
  }

  if (tables) {
    if (t < chunks) sum = multiply(sum, tables->power[(chunks - 1 - t) % THREADS]);
    for (int step = 16; step > 0; step /= 2) sum ^= __shfl_xor_sync(~0u, sum, step);
    if (t % 32 == 0) sums[t / 32] = sum;
    __syncthreads();
  }
  if (t != 0) return;

  // With odd widths, up to seven values follow the last whole chunk.
  u32 state = chunks ? 0 : ~0u;
  for (int warp = 0; tables && warp < THREADS / 32; warp++) state ^= sums[warp];
#pragma unroll 1
  for (int at = 16 * chunks; at < size; at += 2) {
    const u16 value = *(const u16 *)(from + at);
    out.scatter(at, value);
    if (out.copy) *(u16 *)(out.copy + at) = value;
    if (!tables) continue;
    state ^= value;
    state = tables->chunk[14][state & 255] ^ tables->chunk[15][state >> 8 & 255] ^ state >> 16;
  }
  if (tables) records[blockIdx.x].checksum = ~state;
}
