// The constants of the cost model, fitted to kernels timed on an H100. Times are in cycles.
#pragma once

namespace fusec::tiling {

constexpr double kCyclesPerMicrosecond = 1755;
/// What one more kernel adds.
constexpr double kLaunchCycles = 4000;

// Memory.

/// Of the whole GPU.
constexpr double kMemoryBytesPerCycle = 1700;
/// Each run of adjacent bytes that a block reads or writes costs as much as this many more.
constexpr double kReadRunBytes = 16;
constexpr double kWriteRunBytes = 64;
constexpr double kRaggedRunBytes = 64;
/// Scales the bytes that are read again after they have left L2.
constexpr double kLostScale = 1;
/// The same for each run that one of a warp's stores writes.
constexpr double kStoreRunBytes = 8;
/// Of one multiprocessor.
constexpr double kLevel2BytesPerCycle = 30;
/// What a store adds to its bytes in L2: for each sector that it leaves partly unwritten, and for
/// each line.
constexpr double kPartialSectorBytes = 64;
constexpr double kStoredLineBytes = 12;
/// What stays in a multiprocessor's cache, and in the GPU's.
constexpr double kLevel1Bytes = 98304;
constexpr double kLevel2Bytes = 25165824;
/// The packed rows that stay in a multiprocessor's cache beside no shared memory.
constexpr double kCachedRowBytes = 200000;
constexpr double kWavefrontCycles = 1;
/// What each separate piece of a staging load adds.
constexpr double kScatteredWavefronts = 0.3;

// Waits.

constexpr double kLevel1Wait = 60;
constexpr double kLevel2Wait = 400;
constexpr double kMemoryWait = 1000;
/// For packed rows from L2, and for each of their words.
constexpr double kRowsWait = 400;
constexpr double kRowWordWait = 4;
/// For each staging load, and the least share of its wait that fetching ahead leaves.
constexpr double kLoadWait = 5;
constexpr double kAheadShare = 0.3;
constexpr double kBarrierWait = 80;
constexpr double kShuffleWait = 30;
/// From the end of a block to the first instruction of the next.
constexpr double kBlockWait = 1000;
/// From the first of a batch of matrix instructions to its end, beyond the products themselves.
constexpr double kBatchWait = 130;
/// For a matrix instruction under a condition that is known only at run time.
constexpr double kBranchWait = 150;
/// For each round of stores after a relayout, and for one that also loads.
constexpr double kRelayWait = 100;
constexpr double kRelayLoadWait = 200;
/// For each store of a warp.
constexpr double kStoreWait = 10;

// Instructions.

/// Of a scheduler, and of a warp on its own.
constexpr double kIssueCycles = 1;
constexpr double kAloneCycles = 1.5;
/// The instructions that a scalar function takes for each that its table row counts.
constexpr double kMapScale = 1;
constexpr double kGuardInstructions = 1;
constexpr double kStagedInstructions = 2;
constexpr double kRelaidInstructions = 2.5;
/// A longer kernel outgrows the instruction cache, and slows by up to this share.
constexpr double kCachedCode = 2500;
constexpr double kUncachedShare = 0.25;
/// A matrix instruction takes half a cycle for each column times this, and at least the second.
constexpr double kTensorScale = 1.1;
constexpr double kNarrowestInstruction = 16;

/// Resources that are nearly as busy as the busiest still get in its way: their times combine in
/// the norm of this order.
constexpr double kOverlap = 3;
/// The share of a block's time that a kernel loses at its end.
constexpr double kTailShare = 0.1;

} // namespace fusec::tiling
