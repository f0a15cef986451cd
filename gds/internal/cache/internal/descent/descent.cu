// descend subtracts rate × gradient from records in place. A block takes one record.

typedef long long i64;

constexpr int THREADS = 128;

struct Step {
  i64 record;          // byte offset in the slab
  i64 cls_row, bow_row; // its first rows in the gradients
  i64 tokens;
};

extern "C" __global__ void __launch_bounds__(THREADS)
descend(const Step *steps, unsigned char *slab, const float *cls, const float *bow, i64 cls_width, i64 bow_width, i64 rate_bits) {
  const Step step = steps[blockIdx.x];
  unsigned short *values = (unsigned short *)(slab + step.record);
  const float rate = __int_as_float(rate_bits);
#pragma unroll 1
  for (i64 i = threadIdx.x; i < cls_width + step.tokens * bow_width; i += THREADS) {
    const float gradient = i < cls_width ? cls[step.cls_row * cls_width + i] : bow[step.bow_row * bow_width + i - cls_width];
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(values[i]));
    value = __fsub_rn(value, __fmul_rn(rate, gradient)); // rounded twice, as on the host
    if (isnan(value)) continue;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(values[i]) : "f"(fminf(fmaxf(value, -65504.f), 65504.f)));
  }
}
