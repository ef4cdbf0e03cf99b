// Thin wrappers of single GPU instructions. The emulator has a host version of each.
//
// Like every file of the device library, this includes nothing, and an emitted file holds only the
// pieces that it uses. A piece is a declaration with its comment, between blank lines. Words that
// go to the tensor cores are held as floats, whatever their bits mean.

struct Half {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

// The copy engine's description of a tensor with five sides, which the launcher fills in.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

__device__ inline float toFloat(Half value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

__device__ inline Half toHalf(float value) {
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}

__device__ inline float toFloat(BFloat16 value) { return __uint_as_float(value.bits * 0x10000u); }

__device__ inline BFloat16 toBFloat16(float value) {
  BFloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}

// Unlike fmaxf, this keeps a NaN.
__device__ inline float maxNaN(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// Unlike fminf, this keeps a NaN.
__device__ inline float minNaN(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// 2^x to 2 ulp. A subnormal result is 0.
__device__ inline float exp2Approx(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// 1/x to 1 ulp. A subnormal x or result counts as 0.
__device__ inline float reciprocalApprox(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// tanh(x) to 2^-11, relative.
__device__ inline float tanhApprox(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// The nearest TF32 value, ties to even.
__device__ inline float nearestTf32(float value) {
  unsigned result;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(result) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result) : "f"(value)); // ties away from zero
#endif
  return __uint_as_float(result);
}

// The nearest two bfloat16 in one word, `first` in the low half.
__device__ inline float nearestBFloat16s(float first, float second) {
  unsigned result;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(second), "f"(first));
  return __uint_as_float(result);
}

// The nearest two float16 in one word, `first` in the low half.
__device__ inline float nearestHalves(float first, float second) {
  unsigned result;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(second), "f"(first));
  return __uint_as_float(result);
}

// A device-side assertion, which NDEBUG does not remove. Only the emulator shows the numbers.
__device__ inline void failIndex(const char *place, long long, long long, long long) {
#ifdef __CUDACC_RTC__
  __assertfail(place, "fusec", 0, "", 1);
#elif defined(__CUDA_ARCH__)
  __assert_fail(place, "fusec", 0, "");
#endif
  __builtin_unreachable();
}

// `Count` elements that are aligned to their total size, and move in one instruction.
template <class T, int Count>
struct alignas(sizeof(T) * Count) Vector {
  T elements[Count];
};

template <int Count, class T>
__device__ inline Vector<T, Count> readVector(const T *from) {
  return *reinterpret_cast<const Vector<T, Count> *>(from);
}

// Read-only elements if `wanted`, and else zeros. Unlike an `if`, this never becomes a branch,
// which would make each load wait for the one before.
template <int Count, class T>
__device__ inline Vector<T, Count> readVectorIf(const T *from, bool wanted) {
  Vector<T, Count> vector;
  unsigned short half = 0;
  unsigned w[4] = {};
  if constexpr (sizeof vector == 1)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.nc.u8 %0, [%1]; }"
                 : "+r"(w[0])
                 : "l"(from), "r"(int{wanted}));
  else if constexpr (sizeof vector == 2)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.nc.b16 %0, [%1]; }"
                 : "+h"(half)
                 : "l"(from), "r"(int{wanted}));
  else if constexpr (sizeof vector == 4)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.nc.b32 %0, [%1]; }"
                 : "+r"(w[0])
                 : "l"(from), "r"(int{wanted}));
  else if constexpr (sizeof vector == 8)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.nc.v2.b32 {%0, %1}, [%2]; }"
                 : "+r"(w[0]), "+r"(w[1])
                 : "l"(from), "r"(int{wanted}));
  else
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
        : "l"(from), "r"(int{wanted}));
  memcpy(&vector, sizeof vector == 2 ? static_cast<void *>(&half) : w, sizeof vector);
  return vector;
}

template <int Count, class T>
__device__ inline void writeVector(T *to, Vector<T, Count> vector) {
  *reinterpret_cast<Vector<T, Count> *>(to) = vector;
}

// Writes to global memory if `wanted`. Unlike an assignment under an `if`, this never becomes a
// branch, and the compiler cannot take the vector apart.
template <int Count, class T>
__device__ inline void writeVectorIf(T *to, Vector<T, Count> vector, bool wanted) {
  unsigned short half = 0;
  unsigned w[4] = {};
  memcpy(sizeof vector == 2 ? static_cast<void *>(&half) : w, &vector, sizeof vector);
  if constexpr (sizeof vector == 1)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.u8 [%0], %1; }" ::"l"(to),
                 "r"(w[0]), "r"(int{wanted})
                 : "memory");
  else if constexpr (sizeof vector == 2)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.b16 [%0], %1; }" ::"l"(to),
                 "h"(half), "r"(int{wanted})
                 : "memory");
  else if constexpr (sizeof vector == 4)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.b32 [%0], %1; }" ::"l"(to),
                 "r"(w[0]), "r"(int{wanted})
                 : "memory");
  else if constexpr (sizeof vector == 8)
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.b32 [%0], {%1, %2}; }" ::"l"(to),
        "r"(w[0]), "r"(w[1]), "r"(int{wanted})
        : "memory");
  else
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1, %2, %3, %4}; }" ::"l"(
            to),
        "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(int{wanted})
        : "memory");
}

// Makes the loads before it start before anything after it. Beside matrix instructions, the
// assembler may else put each load next to its use; it moves nothing across a profiler event.
__device__ inline void startLoads() { asm volatile("pmevent 0;" ::: "memory"); }

// From sm_90 on, a kernel may be started before those ahead of it on its stream have finished, and
// waits for them here. The compiler may move a load of read-only memory across the wait, but not
// across a trap. This one depends on a time after the wait, and is never taken.
__device__ inline void awaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  long long time;
  asm volatile("griddepcontrol.wait; mov.u64 %0, %%clock64;" : "=l"(time)::"memory");
  if (time == -1)
    __trap();
#endif
}

// The start of the block's shared memory.
__device__ inline unsigned char *sharedMemory() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return bytes;
}

__device__ inline unsigned sharedAddress(const void *pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// A barrier for the block's first `Threads` threads.
template <int Threads>
__device__ inline void syncFirstThreads() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

// Describes a depth-major matrix in shared memory. A row is 16 bytes, and 8 rows are contiguous.
// The next 8 rows lie `GroupBytes` on, and the second half of the depth `DepthBytes` on.
template <int DepthBytes, int GroupBytes>
__device__ inline unsigned long long plainDescriptor(const void *start) {
  return (sharedAddress(start) & 0x3ffff) >> 4 | (DepthBytes >> 4) << 16 |
         static_cast<unsigned long long>(GroupBytes >> 4) << 32;
}

// Describes a depth-major matrix of 128-byte rows with the copy engine's 128-byte swizzle.
__device__ inline unsigned long long swizzledDescriptor(const void *start) {
  return (sharedAddress(start) & 0x3ffff) >> 4 | 1 << 16 | 64ull << 32 | 1ull << 62;
}

// The same where each line holds 64 rows at one depth. The next 64 rows lie `Lines` on.
template <int Lines = 64>
__device__ inline unsigned long long transposedDescriptor(const void *start) {
  return (sharedAddress(start) & 0x3ffff) >> 4 | Lines << 19 | 64ull << 32 | 1ull << 62;
}

// The same matrix, starting `units` times 16 bytes further on.
__device__ inline unsigned long long advance(unsigned long long descriptor, int units) {
  return (descriptor & 0xffffffff00000000) | (static_cast<unsigned>(descriptor) + units);
}

// Makes this thread's stores to shared memory visible to the tensor cores and the copy engine.
__device__ inline void publishShared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Orders earlier writes to registers before the matrix instructions that follow.
__device__ inline void wgmmaFence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a batch of matrix instructions.
__device__ inline void wgmmaCommit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `Pending` batches are still running.
template <int Pending>
__device__ inline void wgmmaWait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// A copy that the assembler cannot tell from its source, nor from one with another `tag`. Where one
// register serves in several fragments, it would copy those anew for each matrix instruction, and
// soon run out. This flips the bits that the tag shares with `blockIdx.y`, which is always 0.
__device__ inline float copyApart(float word, int tag) {
  unsigned copy;
  asm("lop3.b32 %0, %1, %2, %3, 0x78;"
      : "=r"(copy)
      : "r"(__float_as_uint(word)), "r"(blockIdx.y), "r"(tag));
  return __uint_as_float(copy);
}

// Keeps the compiler from moving uses of these registers across the point of the call.
__device__ inline void pinRegisters(float &value) { asm volatile("" : "+f"(value)::"memory"); }

template <class T, int Count>
__device__ inline void pinRegisters(T (&values)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    pinRegisters(values[i]);
}

// Lane `8i + r` names row r of matrix i, 16 bytes; lane `4r + t` gets word t of row r of each.
__device__ inline void loadMatrices(float (&words)[4], const void *row) {
  unsigned bits[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])
               : "r"(sharedAddress(row))
               : "memory");
#pragma unroll
  for (int i = 0; i < 4; ++i)
    words[i] = __uint_as_float(bits[i]);
}

// The same for 16-bit elements, where each matrix is transposed on its way.
__device__ inline void loadTransposed(float (&words)[4], const void *row) {
  unsigned bits[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])
               : "r"(sharedAddress(row))
               : "memory");
#pragma unroll
  for (int i = 0; i < 4; ++i)
    words[i] = __uint_as_float(bits[i]);
}

// One warp's d += a * b on 16 rows, 8 columns and a depth of 8 TF32 values.
__device__ inline void mmaTf32(float *d, const float *a, const float *b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

// One warp's d += a * b on 16 rows, 8 columns and a depth of 16 bfloat16, two to a word.
__device__ inline void mmaBf16(float *d, const float *a, const float *b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

// The same on float16.
__device__ inline void mmaF16(float *d, const float *a, const float *b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

// Starts copying 16 bytes to shared memory. Those past the first `bytes` become zeros.
__device__ inline void copyAsync(void *to, const void *from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(to)), "l"(from),
               "r"(bytes)
               : "memory");
}

// Closes a batch of `copyAsync` calls.
__device__ inline void copyCommit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most `Pending` of this thread's batches of copies are still running.
template <int Pending>
__device__ inline void copyWait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// A phase of the barrier ends after `arrivals` arrivals, once all the bytes it expects are in.
__device__ inline void barrierInit(unsigned long long &barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(sharedAddress(&barrier)),
               "r"(arrivals)
               : "memory");
}

__device__ inline void barrierArrive(unsigned long long &barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(sharedAddress(&barrier))
               : "memory");
}

// Arrives at this barrier's twin in block `rank` of the cluster.
__device__ inline void barrierArriveAt(unsigned long long &barrier, int rank) {
  asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;\n"
               "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(sharedAddress(&barrier)),
               "r"(rank)
               : "memory");
}

// Arrives, and makes the phase wait for `bytes` more bytes.
__device__ inline void barrierExpect(unsigned long long &barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(sharedAddress(&barrier)),
      "r"(bytes)
      : "memory");
}

// Reports `bytes` bytes as in, as the copy engine would. It orders no earlier store.
__device__ inline void barrierDeliver(unsigned long long &barrier, int bytes) {
  asm volatile(
      "mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(sharedAddress(&barrier)),
      "r"(bytes)
      : "memory");
}

// The same for bytes that were stored: a thread whose wait this ends will see them.
__device__ inline void barrierDeliverStored(unsigned long long &barrier, int bytes) {
  asm volatile("fence.acq_rel.cta;" ::: "memory");
  barrierDeliver(barrier, bytes);
}

// Waits for the end of the phase with this parity. A new barrier counts phase 1 as over.
__device__ inline void barrierWait(unsigned long long &barrier, int parity) {
  asm volatile(
      "{ .reg .pred over; retry: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
      "  @!over bra retry; }" ::"r"(sharedAddress(&barrier)),
      "r"(parity)
      : "memory");
}

// The same, after which this thread also sees what other blocks of the cluster sent.
__device__ inline void barrierWaitForBlocks(unsigned long long &barrier, int parity) {
  asm volatile("{ .reg .pred over;\n"
               "  retry: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 over, [%0], %1;\n"
               "  @!over bra retry; }" ::"r"(sharedAddress(&barrier)),
               "r"(parity)
               : "memory");
}

// A barrier for every thread of the cluster.
__device__ inline void syncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same, but far cheaper: of earlier writes, it orders only those of `barrierInit`.
__device__ inline void publishBarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\n"
               "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                   : "memory");
}

// Starts writing to the twin of `to` in block `rank`, and counts the bytes on the barrier's twin.
__device__ inline void sendToBlock(float &to, float value, unsigned long long &barrier, int rank) {
  asm volatile(
      "{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %3;\n"
      "  mapa.shared::cluster.u32 barrier, %2, %3;\n"
      "  st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [to], %1, [barrier]; }" ::"r"(
          sharedAddress(&to)),
      "f"(value), "r"(sharedAddress(&barrier)), "r"(rank)
      : "memory");
}

// Starts copying the box with this corner, and counts its bytes on `barrier`.
__device__ inline void copyBoxAsync(void *to, const TensorMap &map, const int (&corner)[5],
                                    unsigned long long &barrier) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(sharedAddress(to)),
               "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]),
               "r"(corner[4]), "r"(sharedAddress(&barrier))
               : "memory");
}

// The same, to the same place and barrier in each of the cluster's `Blocks` blocks.
template <int Blocks>
__device__ inline void broadcastBoxAsync(void *to, const TensorMap &map, const int (&corner)[5],
                                         unsigned long long &barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(sharedAddress(to)),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]),
      "r"(sharedAddress(&barrier)), "h"(static_cast<unsigned short>((1 << Blocks) - 1))
      : "memory");
}

// Starts copying a box from shared memory to its tensor, as a batch of its own.
__device__ inline void storeBoxAsync(const TensorMap &map, const int (&corner)[5],
                                     const void *from) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group "
               "[%0, {%1, %2, %3, %4, %5}], [%6]; cp.async.bulk.commit_group;" ::"l"(&map),
               "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]),
               "r"(sharedAddress(from))
               : "memory");
}

// Waits until at most `Pending` of this thread's boxes are still being read.
template <int Pending>
__device__ inline void storeWait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// The warpgroup keeps `Registers` registers a thread, and gives up the rest.
template <int Registers>
__device__ inline void releaseRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

// The warpgroup waits until it can have `Registers` registers a thread.
template <int Registers>
__device__ inline void claimRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}
