// Limits that the lowering keeps to, and that the cost model counts on.
#pragma once

#include <cstdint>

namespace fusec {

/// The most registers that a value may hold across a loop in which it does not change.
constexpr int64_t kMaxHoisted = 8;
/// The same for an operand of a product, which is worth more. Where some terms do not exist, their
/// elements count but take no registers.
constexpr int64_t maxHoistedOperand(bool hasDeadTerms) { return hasDeadTerms ? 256 : 96; }
/// The most results of one thread that cross shared memory at a time.
constexpr int64_t kMaxRelaid = 64;
/// The most slots that a thread stages at a time, where it does not fetch ahead, if each of a
/// slot's words takes `loads` loads.
constexpr int64_t maxStaged(int64_t loads) { return loads <= 4 ? 12 / loads : 1; }
/// The four words of one column at one depth.
constexpr int64_t kSlotBytes = 16;
/// Each array in shared memory starts at a multiple of this.
constexpr int64_t kSharedAlignment = 128;
/// The bytes of one row of a tile of the piped loop, and of the aligned units that it is copied in.
constexpr int64_t kTileRowBytes = 128, kUnitBytes = 16;
/// What the copy engine moves at full speed only if it is aligned.
constexpr int64_t kSectorBytes = 32;
/// Where a multiprocessor has two consumer warpgroups, the piped loop's producers give them most of
/// their registers. The two are in one block, or each in its own.
constexpr int64_t kProducerRegisters = 40;
constexpr int64_t consumerRegisters(int64_t residency) { return residency > 1 ? 216 : 232; }
/// The copy engine takes an `int` for each coordinate, and a tile may start a band beyond the end.
constexpr int64_t kMaxCopiedExtent = INT32_MAX - (1 << 16);
/// The registers that each may have, if a multiprocessor holds this many threads.
constexpr int64_t registersOfEach(int64_t threads) { return threads > 256 ? 65536 / threads : 255; }
/// The threads that run one matrix instruction together.
constexpr int64_t kWarpgroup = 128;
/// What a producing warpgroup has beside the warp that drives the copy engine.
constexpr int64_t kSpareWarps = 3;

/// The longest scans that a kernel with other work takes: on a warp, and in one thread.
constexpr int64_t kMaxWarpScan = 512, kMaxLoneScan = 16;

} // namespace fusec
