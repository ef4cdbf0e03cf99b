// All that passes between the emulator and the guest: the emitted text, compiled for the host.
//
// Both sides compile this file, so it includes nothing.
#pragma once

namespace fusec::emulator {

enum class MatrixElement : unsigned char { Tf32, Bf16, F16 };

/// One thread's part in a `wgmma`.
struct WgmmaCall {
  MatrixElement element;
  float *d;
  int accumulators;
  /// Four words, or null if `aDescriptor` is the operand.
  const float *aWords;
  unsigned long long aDescriptor, bDescriptor;
  bool accumulate, transposeA, transposeB;
};

struct LaunchCall {
  const void *function;
  unsigned blocks, threads;
  unsigned long long sharedBytes;
  const void *stream;
  /// Runs one thread.
  void (*body)(void *closure);
  void *closure;
};

/// The arguments of `cuTensorMapEncodeTiled`.
struct EncodeCall {
  void *map;
  int dataType;
  unsigned rank;
  void *address;
  const __UINT64_TYPE__ *sizes, *strides;
  const unsigned *box, *elementStrides;
  int interleave, swizzle, fill;
};

/// The arguments of the launcher.
struct LauncherCall {
  /// Parameters, then results. A by-value scalar is passed by its address.
  void *const *ports;
  const __INT64_TYPE__ *dims;
  __UINT64_TYPE__ seed;
  void *workspace, *stream;
};

struct Index {
  unsigned x, y, z;
};

/// What the emulator does for the guest, mostly under the name of the wrapper that asks for it.
struct Services {
  void (*fail)(const char *message);
  void (*failIndex)(const char *place, long long index, long long element, long long size);
  void (*checkVector)(const void *address, unsigned bytes);
  unsigned (*sharedAddress)(const void *pointer);

  void (*syncThreads)();
  void (*syncFirstThreads)(unsigned threads);
  void (*syncCluster)();
  unsigned (*shuffle)(unsigned mask, unsigned word, unsigned fromLane);
  void (*setRegisters)(int registers);
  void (*barrierInit)(void *barrier, int arrivals);
  void (*barrierUpdate)(void *barrier, int arrivals, int expectedBytes);
  void (*barrierArriveAt)(void *barrier, unsigned rank);
  void (*sendToBlock)(float *to, float value, void *barrier, unsigned rank);
  void (*barrierWait)(void *barrier, int parity);

  void (*publishShared)();
  void (*wgmmaFence)();
  void (*wgmma)(const WgmmaCall &call);
  void (*wgmmaCommit)();
  void (*wgmmaWait)(unsigned pending);
  void (*loadMatrices)(float *words, const void *row, bool transposes);
  void (*mma)(MatrixElement element, float *d, const float *a, const float *b);

  void (*copyAsync)(void *to, const void *from, int bytes);
  void (*copyCommit)();
  void (*copyWait)(unsigned pending);
  /// To the first `blocks` blocks of the cluster, or with 0, to this block.
  void (*copyBox)(void *to, const void *map, const int *corner, void *barrier, unsigned blocks);
  void (*storeBox)(const void *map, const int *corner, const void *from);
  void (*storeWait)(unsigned pending);

  void (*allowSharedBytes)(const void *function, int bytes);
  void (*encodeTensorMap)(const EncodeCall &call);
  void (*launch)(const LaunchCall &call);
};

/// The guest's one variable.
struct Bridge {
  /// The running thread's view of the machine.
  Index thread, block, threads, blocks;
  unsigned char *shared;
  /// Where in the emitted file the running thread last called a wrapper.
  int line;

  Services services;
  unsigned long long (*workspaceBytes)(const LauncherCall &call);
  int (*launcher)(const LauncherCall &call);
};

/// Every guarded buffer ends within `kTailBytes` of a multiple of `kSmallestPage`, or is followed
/// by poison. A vector there may run past its buffer without touching the guard page.
constexpr unsigned kSmallestPage = 4096, kTailBytes = 32;

} // namespace fusec::emulator
