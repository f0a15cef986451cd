// decode turns encoded records' tokens into rows of an fp16 matrix. A block takes a record, and as
// many of its tokens at a time as fit its shared memory. It is the twin of Codec.Decode, and does the
// same operations in the same order, none of them fused, so that it gives the same bits.

typedef unsigned char u8;
typedef unsigned short u16;
typedef long long i64;

constexpr int THREADS = 256;
constexpr int ROOM = 8192; // values, which is the greatest width
constexpr u16 CENTRED = 0x8000;

struct Record {
  i64 offset, row, tokens; // its codes' offset in the source, its first row in the matrix, and its length
};

// Tables has a level for each code, and then the centre and the rotation's factors.
struct Tables {
  float levels[256];
  float rest[1];
};

// undo_pass undoes one pass of the rotation, on a block of 2^log_block values in each of the rows.
__device__ void undo_pass(float *first, int rows, int width, int log_block, const float *factors) {
  const int block = 1 << log_block, pairs = block / 2;
  for (int distance = 1; distance < block; distance *= 2) {
    for (int i = threadIdx.x; i < rows * pairs; i += THREADS) {
      const int row = i >> (log_block - 1), pair = i & (pairs - 1), within = pair & (distance - 1);
      float *low = first + row * width + 2 * (pair - within) + within;
      const float a = low[0], b = low[distance];
      low[0] = __fadd_rn(a, b);
      low[distance] = __fsub_rn(a, b);
    }
    __syncthreads();
  }
  for (int i = threadIdx.x; i < rows * block; i += THREADS) {
    float *value = first + (i >> log_block) * width + (i & (block - 1));
    *value = __fmul_rn(*value, factors[i & (block - 1)]);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS)
decode(const Record *records, const u8 *source, u16 *matrix, const Tables *tables, i64 bits64, i64 width64, i64 row_bytes64,
       i64 unit_bits, i64 pad_to) {
  __shared__ Record record;
  __shared__ float values[ROOM];
  __shared__ u16 stored[ROOM / 2]; // the codes of those values
  __shared__ u16 scales[THREADS];
  const int t = threadIdx.x, bits = bits64, width = width64, row_bytes = row_bytes64;
  if (t < sizeof(Record) / 8) ((i64 *)&record)[t] = ((const i64 *)&records[blockIdx.x])[t];
  __syncthreads();

  const int tokens = record.tokens, log_block = 31 - __clz(width), block = 1 << log_block;
  const int at_once = min(ROOM / max(width, row_bytes), THREADS);
  const float *centre = tables->rest, *factors = centre + width;
  const u8 *codes = source + record.offset;
  u16 *rows = matrix + record.row * width;
  for (int first = 0; first < tokens; first += at_once) {
    const int count = min(at_once, tokens - first);
#pragma unroll 4
    for (int i = t; i < count * row_bytes / 2; i += THREADS) stored[i] = ((const u16 *)(codes + first * row_bytes))[i];
    if (t < count) scales[t] = ((const u16 *)(codes + tokens * row_bytes))[first + t];
    __syncthreads();
    for (int i = t; i < count * width; i += THREADS) {
      const int bit = i / width * row_bytes * 8 + i % width * bits;
      values[i] = tables->levels[stored[bit / 16] >> bit % 16 & (1 << bits) - 1];
    }
    __syncthreads();
    if (block < width) undo_pass(values + width - block, count, width, log_block, factors + block);
    undo_pass(values, count, width, log_block, factors);
    for (int i = t; i < count * width; i += THREADS) {
      const u16 scale = scales[i / width];
      float size;
      asm("cvt.f32.f16 %0, %1;" : "=f"(size) : "h"((u16)(scale & ~CENTRED)));
      const float scaled = __fmul_rn(values[i], __fmul_rn(size, __int_as_float(unit_bits)));
      const float value = __fadd_rn(scaled, scale & CENTRED ? centre[i % width] : 0.f);
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rows[first * width + i]) : "f"(fminf(fmaxf(value, -65504.f), 65504.f)));
    }
    __syncthreads();
  }
  for (i64 i = (i64)tokens * width + t; i < pad_to * width; i += THREADS) rows[i] = 0;
}
