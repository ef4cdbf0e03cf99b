// What the piped loop costs.

#include "Loops/BoxStore.h"
#include "Tiling/Estimator.h"

namespace fusec::tiling {

double Estimator::linesOf(int64_t alignment) const {
  if (alignment == kTileRowBytes)
    return 1;
  return alignment > kUnitBytes ? rates.sectorRowLines : rates.unitRowLines;
}

Estimator::Stage Estimator::warpgroupStage(const Step &rows, double batch, double rowBytes,
                                           double columnBytes) const {
  const RowFeed from = work.feed(schedule);
  const auto planes = static_cast<double>(columnPlanesOf(work.form));
  const double terms = instructionsPerStep(work.form);
  const auto columns = static_cast<double>(schedule.columns);
  const double splits = schedule.split == 0 ? 0 : 3;
  // Shared memory takes in each stage, and feeds each instruction its columns and its rows.
  const int64_t rowAlignment = from.isRagged() ? from.slack : work.rowAlignment;
  const double written =
      (rowBytes * (from.padsRows ? 1 : linesOf(rowAlignment)) + columnBytes * splits +
       columnBytes * (schedule.split != 0 ? 1 : planes) *
           (from.padsColumns ? 1 : linesOf(work.rowAlignment))) /
      kLineBytes;
  const double rowLines = from.isRagged() && work.rowAlignment == 2 ? 32 : 16;
  const double feed =
      (batch * (columns / 4 + rowLines / terms) + written / (threads / kWarpgroup)) *
      rates.feedCycles;
  const double busy =
      std::max(batch * columns / 2 * (planes > 1 ? rates.pipedSplitScale : rates.pipedTensorScale),
               feed) *
      (schedule.split != 0 ? 1 + rates.landingShare : 1);
  const bool isAcross = work.asRows[schedule.swap] == Major::Across && work.form != WordForm::Exact;
  if (planes == 1 && !from.isRagged() && !isAcross)
    return {busy, 0, 0};
  const double words = size(rows.axes, kThread) * 8, sums = batch / terms * columns / 8;
  return {busy,
          planes > 1 ? words * rates.splitWordCycles + sums * rates.flushCycles + rates.splitWait
                     : words * (isAcross ? 1 : 5) + rates.fragmentWait,
          words * wordsPerElement(work.form) + (planes > 1 ? 8 : 0)};
}

Estimator::Stage Estimator::warpStage(const Step &rows, double batch) const {
  const auto planes = static_cast<double>(columnPlanesOf(work.form));
  const double rowWords = size(rows.axes, kThread) * 8;
  const double products = batch * static_cast<double>(schedule.columns) / 8;
  const double columnWords = products * 2 / (rowWords / 16);
  const double feed = (4 * (rowWords * (work.feed(schedule).isRagged() ? 2 : 1) + columnWords) +
                       stageBytes / kLineBytes / (threads / kWarpgroup)) *
                      rates.feedCycles;
  const double converted = work.form == WordForm::Exact ? 0
                           : planes > 1                 ? rowWords * 10
                                                        : (rowWords + columnWords) * 2;
  const double copies = stageBytes / kUnitBytes / threads * 4;
  const double issued =
      (products + (rowWords + columnWords) / 4 + converted + copies) * rates.aloneCycles;
  return {std::max({batch * instructionCycles(), feed, issued}), rates.stageWait,
          rowWords * (planes > 1 ? wordsPerElement(work.form) : 0.5) + 24};
}

Estimator::Need Estimator::piped(const Step &product, unsigned loop) {
  const Step &rows = work.steps[product.operands[schedule.swap != 0 ? 1 : 0]];
  const Step &columns = work.steps[product.operands[schedule.swap != 0 ? 0 : 1]];
  const RowFeed from = work.feed(schedule);
  const unsigned inner = enter(loop, product.folded);
  const auto planes = static_cast<double>(columnPlanesOf(work.form));
  const double fetched = schedule.split != 0 ? 1 : planes;
  const double sums = size(product.axes, kThread), warpgroups = threads / kWarpgroup;
  const double rowBytes =
      size(rows.axes & product.axes, kBlock) * static_cast<double>(from.pitch());
  const double columnBytes = size(columns.axes & product.axes, kBlock) * kTileRowBytes;
  const double batch =
      sums * 2 / static_cast<double>(schedule.columns) * 4 * instructionsPerStep(work.form);
  const double stages = loops[inner].trips * work.liveShare;
  stageBytes = rowBytes + columnBytes * planes;
  level2Bytes += stages * rates.copiedShare *
                 (rowBytes + columnBytes * fetched / static_cast<double>(schedule.cluster));

  const auto [busy, alone, registers] = work.target.instruction.readsShared
                                            ? warpgroupStage(rows, batch, rowBytes, columnBytes)
                                            : warpStage(rows, batch);
  tensorCycles += stages * busy * warpgroups;
  // One warpgroup multiplies while the other is on its own, unless a barrier keeps them in step.
  double cycles = busy * warpgroups + alone;
  if (work.target.instruction.isAsynchronous)
    cycles = std::max(
        std::cbrt(std::pow(busy * warpgroups, 3) + (alone > 0 ? std::pow(busy + alone, 3) / 4 : 0)),
        busy + alone + rates.turnWait);
  // A box with many short sides is slow to fetch.
  const AxisMask inBox = product.axes & (present[static_cast<size_t>(Level::Register)] |
                                         present[static_cast<size_t>(Level::Lane)] |
                                         present[static_cast<size_t>(Level::Warp)]);
  const int sides = std::max(std::popcount(rows.axes & inBox), std::popcount(columns.axes & inBox));
  cycles *= 1 + rates.sideShare * std::max(0, sides - 1);
  cycles *= warpgroups * static_cast<double>(schedule.residency) == 1 ? 1 + rates.loneShare : 1;
  pipeCycles += stages * cycles + rates.tileWait;
  code += batch * 3 + registers * 4.5;
  // Unless one operand fits there, what a wave of tiles reads stays in L2 only for that wave.
  const double waves =
      size(work.all, levels(Level::Grid)) / static_cast<double>(work.target.multiprocessors);
  const bool stays =
      std::min(rows.stream.bytes, columns.stream.bytes * fetched) <= rates.level2Bytes;
  memoryBytes +=
      std::max(rows.stream.bytes + columns.stream.bytes * fetched,
               stays ? 0 : waves * stages * rates.waveTiles * (rowBytes + columnBytes * fetched));
  memoryBytes *= schedule.cluster > 1 && planes == 1 ? rates.clusterScale : 1;
  const double copies = from.padsColumns || fetched > 1 ? fetched : 0;
  if (copies > 0)
    countCopy(columns, (1 + copies) * columns.stream.bytes);
  if (from.padsRows)
    countCopy(rows, 2 * rows.stream.bytes);
  extraCycles += rates.ringWait;
  copyBytes = copies * columns.stream.bytes + (from.padsRows ? rows.stream.bytes : 0);
  const bool keepsTwo =
      isFlushed(product) && (planes > 1 || !work.target.instruction.isAsynchronous);
  pipeRegisters = sums * (keepsTwo ? 2 : 1) + registers;
  // The small products have sums of their own, in a loop that keeps little else in registers.
  if (keepsTwo && work.target.instruction.isAsynchronous)
    pipeRegisters += sums - 20;
  // Beside more sums than these, a reduction makes the assembler spill within the loop.
  if (llvm::count_if(work.steps, [](const Step &step) { return step.reduces(); }) > 1)
    feasible &= sums <= (work.summaries.empty() ? 128 : 96);
  return {sums, pipeRegisters};
}

void Estimator::storeBoxes(const Stream &stream, unsigned loop) {
  const double elements = size(work.stored, kThread);
  const double bytes = elements * static_cast<double>(stream.elementBytes) * threads;
  const double boxes = bytes / (threads / 32) / BoxStore::kBytes;
  issue(loop, elements + 12 * boxes);
  wavefronts += bytes / threads / 2;
  waits += boxes * rates.boxWait + std::max(0.0, boxes - 2) * rates.bufferWait;
  level2Bytes += bytes;
  memoryBytes += stream.bytes * rates.boxedScale;
  boxBytes = std::min(2.0, boxes) * (threads / 32) * BoxStore::kBytes;
}

} // namespace fusec::tiling
