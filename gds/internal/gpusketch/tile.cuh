// Products of bytes on tensor cores. They are integers, so they equal the host's.

constexpr int LANES = 32; // query tokens in a panel

// Tile is the dot products of 8 rows with the 32 lanes of a panel, which one warp computes together.
//
// Four neighbouring threads share a row. Each of them gives one part of the row's values, and the same part of a
// lane's values. Each ends up with the row's products for 8 neighbouring lanes.
struct Tile {
  static constexpr int ROWS = 8, PARTS = 4, STEPS = 4, OWN_LANES = LANES / PARTS;
  int dots[OWN_LANES];

  __device__ static int row() { return threadIdx.x % 32 / PARTS; }
  __device__ static int part() { return threadIdx.x % PARTS; }
  __device__ static int first_own_lane() { return part() * OWN_LANES; }
  // One step covers 8 lanes. This is the lane whose values the thread gives in that step.
  __device__ static int lane_to_give(int step) { return row() / 2 * OWN_LANES + 2 * step + row() % 2; }

  // add takes four signed bytes of the thread's row, and the matching four of its lane for the step.
  // Every thread of the warp must call it.
  __device__ void add(int step, int row_bytes, int lane_bytes) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(dots[2 * step]), "+r"(dots[2 * step + 1])
        : "r"(row_bytes), "r"(lane_bytes));
  }
};
