// What the sketch's kernels share. They multiply integers, and round floats as package sketch does on the host,
// with no operation fused. So both devices give the same bits.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr u32 ALL = ~0u;
constexpr int THREADS = 256;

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
  int anywhere; // the centroid that stands for any token
  float far;    // the squared distance beyond which a token looks in more cells

  __device__ int2 word(int row, int k) const { return __ldg(words + k * (centroids + cells) + row); }
};

__device__ int add_dot(int2 a, int2 b, int sum) { return __dp4a(a.x, b.x, __dp4a(a.y, b.y, sum)); }

__device__ float product(int dot, float scale, float factor) { return __fmul_rn(__fmul_rn(dot, scale), factor); }

template <typename T> __device__ T warp_min(T value) {
  for (int step = 16; step > 0; step /= 2) value = min(value, __shfl_xor_sync(ALL, value, step));
  return value;
}
