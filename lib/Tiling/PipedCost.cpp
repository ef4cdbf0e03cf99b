// What the piped loop costs.

#include "Tiling/Estimator.h"

namespace fusec::tiling {

/// What a copy of the columns should take of the workspace, at most.
static constexpr double kMaxCopyBytes = 48 << 20;

/// The cycles of shared memory that it takes to write a row of this alignment.
static double linesOf(int64_t alignment) {
  if (alignment == kTileRowBytes)
    return 1;
  return alignment > kUnitBytes ? kSectorRowLines : kUnitRowLines;
}

Estimator::Stage Estimator::warpgroupStage(const Step &rows, double batch, double rowBytes,
                                           double columnBytes) const {
  const RowFeed from = work.feed(schedule.pack);
  const auto planes = static_cast<double>(planesOf(work.form));
  const auto columns = static_cast<double>(schedule.columns);
  // Shared memory takes in each stage, and feeds each instruction its columns and its rows.
  const int64_t rowAlignment = from.isRagged() ? from.slack : work.rowAlignment;
  const double written = (rowBytes * (from.padsRows ? 1 : linesOf(rowAlignment)) +
                          columnBytes * (schedule.split != 0 ? 2 : 0) +
                          columnBytes * (schedule.split != 0 ? 1 : planes) *
                              (from.padsColumns ? 1 : linesOf(work.rowAlignment))) /
                         kLineBytes;
  const double rowLines = from.isRagged() && work.rowAlignment == 2 ? 32 : 16;
  const double feed =
      (batch * (columns / 4 + rowLines / planes) + written / (threads / kWarpgroup)) * kFeedCycles;
  const double busy = std::max(batch * columns / 2, feed);
  if (planes == 1 && !from.isRagged())
    return {busy, 0, 0};
  const double words = size(rows.axes, kThread) * 8, sums = batch / planes * columns / 8;
  return {busy,
          planes > 1 ? words * 13.5 + sums * 1.5 / 4 + kSplitWait : words * 5 + kSplitWait / 2,
          words * planes};
}

Estimator::Stage Estimator::warpStage(const Step &rows, double batch) const {
  const auto planes = static_cast<double>(planesOf(work.form));
  const double rowWords = size(rows.axes, kThread) * 8;
  const double products = batch * static_cast<double>(schedule.columns) / 8;
  const double columnWords = products * 2 / (rowWords / 16);
  const double feed =
      (4 * (rowWords * (work.feed(schedule.pack).isRagged() ? 2 : 1) + columnWords) +
       stageBytes / kLineBytes / (threads / kWarpgroup)) *
      kFeedCycles;
  const double converted = work.form == WordForm::Exact ? 0
                           : planes > 1                 ? rowWords * 10
                                                        : (rowWords + columnWords) * 2;
  const double copies = stageBytes / kUnitBytes / threads * 4;
  const double issued =
      (products + (rowWords + columnWords) / 4 + converted + copies) * kAloneCycles;
  return {std::max({batch * instructionCycles(), feed, issued}), kStageWait,
          rowWords / 2 * planes + 24};
}

Estimator::Need Estimator::piped(const Step &product, unsigned loop) {
  const Step &rows = work.steps[product.operands[schedule.swap != 0 ? 1 : 0]];
  const Step &columns = work.steps[product.operands[schedule.swap != 0 ? 0 : 1]];
  const RowFeed from = work.feed(schedule.pack);
  const unsigned inner = enter(loop, product.folded);
  const auto planes = static_cast<double>(planesOf(work.form));
  const double fetched = schedule.split != 0 ? 1 : planes;
  const double sums = size(product.axes, kThread), warpgroups = threads / kWarpgroup;
  const double rowBytes =
      size(rows.axes & product.axes, kBlock) * static_cast<double>(from.pitch());
  const double columnBytes = size(columns.axes & product.axes, kBlock) * kTileRowBytes;
  const double batch = sums * 2 / static_cast<double>(schedule.columns) * 4 * planes;
  const double stages = loops[inner].trips;
  stageBytes = rowBytes + columnBytes * planes;
  level2Bytes += stages * kCopiedShare *
                 (rowBytes + columnBytes * fetched / static_cast<double>(schedule.cluster));

  const auto [busy, alone, registers] = work.target.warpgroups
                                            ? warpgroupStage(rows, batch, rowBytes, columnBytes)
                                            : warpStage(rows, batch);
  tensorCycles += stages * busy * warpgroups;
  // One warpgroup multiplies while the other is on its own, unless a barrier keeps them in step.
  double cycles = busy * warpgroups + alone;
  if (work.target.warpgroups)
    cycles = std::max(
        std::cbrt(std::pow(busy * warpgroups, 3) + (alone > 0 ? std::pow(busy + alone, 3) / 4 : 0)),
        busy + alone + 30);
  pipeCycles += stages * cycles;
  code += batch * 3 + registers * 4.5;
  // What a wave of tiles reads stays in L2 only for that wave.
  const double waves =
      size(work.all, levels(Level::Grid)) / static_cast<double>(work.target.multiprocessors);
  memoryBytes += std::max(rows.stream.bytes + columns.stream.bytes * fetched,
                          waves * stages * 11 * (rowBytes + columnBytes * fetched) * 0.5);
  memoryBytes *= schedule.cluster > 1 && planes == 1 ? kClusterScale : 1;
  const double copies = fetched - (from.padsColumns ? 0 : 1);
  if (copies > 0)
    extraCycles += kLaunchCycles + (1 + copies) * columns.stream.bytes / kMemoryBytesPerCycle;
  if (from.padsRows)
    extraCycles += kLaunchCycles + 2 * rows.stream.bytes / kMemoryBytesPerCycle;
  // Doing without a large copy is worth some time.
  if (copies * columns.stream.bytes + (from.padsRows ? rows.stream.bytes : 0) > kMaxCopyBytes)
    reluctance = work.rowAlignment == kTileRowBytes ? 1.5 : 1.03;
  const bool flushes = work.flushes && loops[inner].parent != loop && inner != loop;
  pipeRegisters = sums * (flushes ? 2 : 1) + registers;
  // Beside more sums than these, a reduction makes the assembler spill within the loop.
  if (llvm::count_if(work.steps, [](const Step &step) { return step.folds(); }) > 1)
    feasible &= sums <= (work.summary ? 96 : 128);
  return {sums, pipeRegisters};
}

} // namespace fusec::tiling
