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
constexpr double kReadRunBytes = 80;
constexpr double kWriteRunBytes = 150;
/// The same where the blocks are short-lived, and their neighbours run at the same time.
constexpr double kDirectRunBytes = 8;
/// Scales the bytes that are read again after they have left L2.
constexpr double kLostScale = 1.1;
/// The same for each run that one of a warp's stores writes.
constexpr double kStoreRunBytes = 3.5;
/// For the sectors that those stores leave partly unwritten; in a direct kernel, for their square.
constexpr double kRaggedShare = 0.84;
constexpr double kDirectRaggedShare = 0.6;
/// For the sectors that a whole block leaves so.
constexpr double kSharedSectors = 0.3;
constexpr double kDirectSharedSectors = 0.1;
/// For a load whose instructions each take half of a sector.
constexpr double kSplitSectorShare = 0.08;
/// What memory's time grows by if the grid is far smaller than one wave.
constexpr double kLastWaveShare = 0.15;
/// For each doubling of what a thread stores, beyond 16 elements.
constexpr double kFrontShare = 0.02;
/// Of one multiprocessor.
constexpr double kLevel2BytesPerCycle = 65;
/// What the copy engine's bytes count for.
constexpr double kCopiedShare = 0.95;
/// For each line that the piped loop moves into or out of shared memory.
constexpr double kFeedCycles = 1.1;
/// What a row of a tile counts for there if it starts on a sector, and if only on a unit.
constexpr double kSectorRowLines = 2;
constexpr double kUnitRowLines = 4.6;
/// What sharing their columns does to the time that blocks wait for memory.
constexpr double kClusterScale = 0.97;
/// What a ring of only three stages adds.
constexpr double kShallowShare = 0.08;
/// What a store adds to its bytes in L2: for each sector that it leaves partly unwritten, and for
/// each line.
constexpr double kPartialSectorBytes = 71;
constexpr double kDirectPartialBytes = 16;
constexpr double kStoredLineBytes = 12;
/// What stays in a multiprocessor's cache, and in the GPU's.
constexpr double kLevel1Bytes = 98304;
constexpr double kLevel2Bytes = 10000000;
/// The packed rows that stay in a multiprocessor's cache beside no shared memory.
constexpr double kCachedRowBytes = 190000;
/// With a cache this small, waits double; traffic to L2 grows by the second times as much.
constexpr double kCrampedBytes = 17000;
constexpr double kCrampedLevel2 = 0.68;
constexpr double kWavefrontCycles = 0.77;
/// For each element that is written to shared memory in a relayout.
constexpr double kRelaidWavefronts = 1.7;
/// What each separate piece of a staging load adds.
constexpr double kScatteredWavefronts = 0.3;

// Waits.

constexpr double kLevel1Wait = 120;
constexpr double kLevel2Wait = 580;
constexpr double kMemoryWait = 600;
/// For packed rows from L2, and for each of their words.
constexpr double kRowsWait = 380;
constexpr double kRowWordWait = 1.1;
/// For each staging load, and the least share of its wait that fetching ahead leaves.
constexpr double kLoadWait = 13;
constexpr double kAheadShare = 0.25;
/// For each load of a product's operand into registers: with FMA, and for each line on tensor
/// cores.
constexpr double kOperandWait = 2.8;
constexpr double kOperandLineWait = 3;
/// For each line that any other kernel loads.
constexpr double kLineWait = 4.5;
/// For each one from memory, if the patch is narrower than 16 elements.
constexpr double kNarrowWait = 30;
constexpr double kBarrierWait = 38;
/// For the blocks of a cluster to join their states.
constexpr double kClusterWait = 800;
constexpr double kShuffleWait = 26;
/// From the end of a block to the first instruction of the next.
constexpr double kBlockWait = 520;
/// From the first of a batch of matrix instructions to its end, beyond the products themselves.
constexpr double kBatchWait = 340;
/// For a stage whose rows are split in registers, and for each register that is spilled.
constexpr double kSplitWait = 440;
constexpr double kSpillWait = 190;
/// For each stage of the piped loop on mma.sync, from its barrier to its first instruction.
constexpr double kStageWait = 250;
/// For a matrix instruction under a condition that is known only at run time.
constexpr double kBranchWait = 100;
/// For each round of stores after a relayout, and for one that also loads.
constexpr double kRelayWait = 48;
constexpr double kRelayLoadWait = 210;
/// For each store of a warp.
constexpr double kStoreWait = 8.8;

// Instructions.

/// Of a scheduler, and of a warp on its own.
constexpr double kIssueCycles = 0.95;
constexpr double kAloneCycles = 1.5;
/// An FMA reads three registers, and the register file gives two a cycle.
constexpr double kFmaCycles = 1.1;
/// The instructions that a scalar function takes for each that its table row counts.
constexpr double kMapScale = 1.7;
constexpr double kGuardInstructions = 1;
constexpr double kStagedInstructions = 4.5;
constexpr double kRelaidInstructions = 1.8;
/// What strides that are known only at run time add.
constexpr double kOpenShare = 0.12;
/// What a thread loses if it needs all the registers that there are.
constexpr double kDirectCrowding = 0.08;
constexpr double kStagedCrowding = 0.05;
/// What a direct kernel loses for each rolled loop, and for meeting other warps.
constexpr double kRolledShare = 0.02;
constexpr double kMeetingShare = 0.015;
/// A longer kernel outgrows the instruction cache, and slows by up to this share.
constexpr double kCachedCode = 2600;
constexpr double kUncachedShare = 0.12;
/// A matrix instruction takes half a cycle for each column times this, and at least the second.
constexpr double kTensorScale = 0.94;
constexpr double kNarrowestInstruction = 16;

/// Resources that are nearly as busy as the busiest still get in its way: their times combine in
/// the norm of this order.
constexpr double kOverlap = 2.7;
/// The same where the copy engine runs far ahead, and where many light threads take turns.
constexpr double kPipedOverlap = 6.9;
constexpr double kFreeOverlap = 5.5;
/// The staged loop keeps so many of them busy that the norm overstates its time.
constexpr double kStagedScale = 0.9;
/// Between barriers a block's warpgroups drift apart, and take turns on the tensor cores.
constexpr double kDriftPower = 0.37;
/// The share of memory's time that overlaps with nothing if a multiprocessor holds one block.
constexpr double kLockstepShare = 0.12;
/// The same where blocks hold rows, as the threads of a multiprocessor fall from 1024 to none.
constexpr double kIdleRowsShare = 0.3;
/// The multiprocessors among which a cluster's blocks are placed.
constexpr double kGroupMultiprocessors = 16;
/// The share of a block's time that a kernel loses at its end.
constexpr double kTailShare = 0.095;

/// What each departure from the plainest schedule adds.
constexpr double kOddityShare = 0.004;

} // namespace fusec::tiling
