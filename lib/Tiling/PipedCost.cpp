// What the piped loop costs.

#include "Tiling/Estimator.h"

namespace fusec::tiling {

/// What a copy of the columns should take of the workspace, at most.
static constexpr double kMaxCopyBytes = 48 << 20;

Estimator::Stage Estimator::warpgroupStage(const Step &rows, double batch,
                                           double columnBytes) const {
  const auto planes = static_cast<double>(planesOf(work.form));
  const auto columns = static_cast<double>(schedule.columns);
  // Shared memory takes in each stage, and feeds each instruction its columns and its rows.
  const double rowLines = !work.ragged ? 16 : work.form == WordForm::Exact ? 48 : 28;
  const double moved = stageBytes + (schedule.split != 0 ? columnBytes : 0);
  const double feed =
      (batch * (columns / 4 + rowLines / planes) + moved / kLineBytes / (threads / kWarpgroup)) *
      kFeedCycles;
  const double busy = std::max(batch * columns / 2, feed);
  if (planes == 1 && !work.ragged)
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
  const double feed = (4 * (rowWords * (work.ragged ? 2 : 1) + columnWords) +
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
  const unsigned inner = enter(loop, product.folded);
  const auto planes = static_cast<double>(planesOf(work.form));
  const double fetched = schedule.split != 0 ? 1 : planes;
  const double sums = size(product.axes, kThread), warpgroups = threads / kWarpgroup;
  const double rowBytes =
      size(rows.axes & product.axes, kBlock) * static_cast<double>(pitchOf(work.ragged));
  const double columnBytes = size(columns.axes & product.axes, kBlock) * kTileRowBytes;
  const double batch = sums * 2 / static_cast<double>(schedule.columns) * 4 * planes;
  const double stages = loops[inner].trips;
  stageBytes = rowBytes + columnBytes * planes;
  level2Bytes += stages * kCopiedShare *
                 (rowBytes + columnBytes * fetched / static_cast<double>(schedule.cluster));

  const auto [busy, alone, registers] =
      work.target.warpgroups ? warpgroupStage(rows, batch, columnBytes) : warpStage(rows, batch);
  tensorCycles += stages * busy * warpgroups;
  // One warpgroup multiplies while the other is on its own, unless a barrier keeps them in step.
  double cycles = busy * warpgroups + alone;
  if (work.target.warpgroups)
    cycles = std::max(
        std::cbrt(std::pow(busy * warpgroups, 3) + (alone > 0 ? std::pow(busy + alone, 3) / 4 : 0)),
        busy + alone + 30);
  pipeCycles += stages * cycles * (schedule.split != 0 ? kSplitScale : 1);
  code += batch * 3 + registers * 4.5;
  // What a wave of tiles reads stays in L2 only for that wave.
  const double waves =
      size(work.all, levels(Level::Grid)) / static_cast<double>(work.target.multiprocessors);
  memoryBytes += std::max(rows.stream.bytes + columns.stream.bytes * fetched,
                          waves * stages * 11 * (rowBytes + columnBytes * fetched) * 0.5);
  if (const double copies = fetched - (work.ragged ? 0 : 1); copies > 0) {
    extraCycles += kLaunchCycles + (1 + copies) * columns.stream.bytes / kMemoryBytesPerCycle;
    // The way to do without a large copy is worth some time.
    if (work.target.warpgroups && !work.ragged && columns.stream.bytes > kMaxCopyBytes)
      pipeCycles *= 1.5;
  }
  const bool flushes = work.flushes && loops[inner].parent != loop && inner != loop;
  pipeRegisters = sums * (flushes ? 2 : 1) + registers;
  return {sums, pipeRegisters};
}

} // namespace fusec::tiling
