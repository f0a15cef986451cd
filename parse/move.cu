// move_rows copies strided rows, or zeros, to dense rows. A block takes one move.

typedef unsigned char u8;
typedef unsigned int u32;
typedef long long i64;

constexpr int THREADS = 512;
constexpr int AHEAD = 4; // loads in flight for each thread

struct Move {
  i64 to, from, rows; // from is negative for zeros
};

template <typename Unit>
__device__ void move_units(const Move move, u8 *dst, const u8 *src, u32 width, i64 row_stride, i64 stride) {
  Unit *to = (Unit *)(dst + move.to);
  const u32 count = move.rows * width;
  if (move.from < 0) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < count; i += THREADS) to[i] = Unit{};
    return;
  }
  const u8 *from = src + move.from;
  const bool dense = row_stride == width * stride;
  for (u32 first = threadIdx.x; first < count; first += AHEAD * THREADS) {
    Unit loaded[AHEAD];
#pragma unroll
    for (u32 k = 0; k < AHEAD; k++) {
      const u32 i = first + k * THREADS;
      if (i < count) loaded[k] = *(const Unit *)(from + (dense ? i * stride : i / width * row_stride + i % width * stride));
    }
#pragma unroll
    for (u32 k = 0; k < AHEAD; k++) {
      if (first + k * THREADS < count) to[first + k * THREADS] = loaded[k];
    }
  }
}

// A row has width units of unit bytes. The strides are the source's, in bytes.
extern "C" __global__ void __launch_bounds__(THREADS)
move_rows(const Move *moves, u8 *dst, const u8 *src, i64 unit, i64 width, i64 row_stride, i64 stride) {
  __shared__ Move move;
  if (threadIdx.x < sizeof(Move) / 8) ((i64 *)&move)[threadIdx.x] = ((const i64 *)&moves[blockIdx.x])[threadIdx.x];
  __syncthreads();
  switch (unit) {
  case 16: return move_units<uint4>(move, dst, src, width, row_stride, stride);
  case 8: return move_units<uint2>(move, dst, src, width, row_stride, stride);
  case 4: return move_units<u32>(move, dst, src, width, row_stride, stride);
  default: return move_units<unsigned short>(move, dst, src, width, row_stride, stride);
  }
}
