#include "Tiling/Spread.h"

#include "Loops/Budgets.h"

namespace fusec::tiling {

Spread::Spread(const Stream &stream, llvm::ArrayRef<fuse::Digit> digits, AxisMask outer)
    : stream(stream) {
  for (const fuse::Digit &digit : digits)
    if (int64_t stride = stream.strides[digit.axis])
      strides.push_back({llvm::SaturatingMultiply<uint64_t>(stride, digit.weight) > 1ULL << 48
                             ? int64_t{1} << 48
                             : stride * digit.weight,
                         digit.size, stream.alignments[digit.axis] * (digit.weight & -digit.weight),
                         digit.level == fuse::Level::Serial && has(outer, digit.axis)
                             ? kOuter
                             : levels(digit.level)});
  std::ranges::sort(strides, {}, [](const Stride &s) { return s.step << 8 | s.level; });
}

double Spread::blocks(LevelMask mask, int64_t bytes, int64_t width) const {
  const int64_t block = bytes / stream.elementBytes;
  int64_t span = width, alignment = block, unit = 0;
  if (width == 1 && stream.offset != 0)
    alignment = std::min(alignment, stream.offset & -stream.offset);
  double runs = 1, length = 1;
  for (const Stride &stride : strides) {
    bool inside = (stride.level & mask) != 0;
    if (inside && unit == 0 && (stride.step <= span || stride.step < block)) {
      span += stride.step * (stride.size - 1);
      continue;
    }
    if (stride.step >= width)
      alignment = std::min(alignment, stride.alignment);
    if (!inside)
      continue;
    // Digits that step along the same rows, as a window's do, overlap.
    double multiple =
        unit == 0 ? HUGE_VAL : static_cast<double>(stride.step) / static_cast<double>(unit);
    if (multiple <= length) {
      length += multiple * static_cast<double>(stride.size - 1);
    } else {
      runs *= std::exchange(length, static_cast<double>(stride.size));
      unit = stride.step;
    }
  }
  const int64_t beyond = (span - 1) / alignment * alignment;
  return runs * length * (1 + static_cast<double>(beyond) / static_cast<double>(block));
}

int64_t Spread::run(LevelMask mask, int64_t width) const {
  int64_t span = width;
  for (const Stride &stride : strides)
    if ((stride.level & mask) != 0 && stride.step <= span)
      span += stride.step * (stride.size - 1);
  return span;
}

int64_t Spread::sectorRun(LevelMask mask) const {
  int64_t span = 1;
  for (const Stride &stride : strides)
    if ((stride.level & mask) != 0 && (stride.step - span) * stream.elementBytes < kSectorBytes)
      span += stride.step * (stride.size - 1);
  return span * stream.elementBytes;
}

int64_t Spread::alignment(LevelMask mask) const {
  int64_t span = run(mask), alignment = 64;
  for (const Stride &stride : strides)
    if ((stride.level & mask) == 0 || stride.step > span)
      alignment = std::min(alignment, stride.alignment);
  return alignment;
}

} // namespace fusec::tiling
