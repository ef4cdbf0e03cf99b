// How much of a tensor the digits of some levels reach: elements, sectors or cache lines.
#pragma once

#include "Tiling/Workload.h"

namespace fusec::tiling {

/// Bit `i` stands for level `i`.
using LevelMask = unsigned;

template <class... Levels>
constexpr LevelMask levels(Levels... members) {
  return ((1U << static_cast<unsigned>(members)) | ...);
}

class Spread {
public:
  /// Stands for the serial digits of the axes `outer`.
  static constexpr LevelMask kOuter = levels(fuse::Level::Grid) << 1;

  /// No digit's size is "the rest".
  Spread(const Stream &stream, llvm::ArrayRef<fuse::Digit> digits, AxisMask outer = 0);

  /// The aligned blocks of `bytes` that are touched, on average, if each point reaches `width`
  /// adjacent elements.
  double blocks(LevelMask mask, int64_t bytes, int64_t width = 1) const;
  double elements(LevelMask mask) const { return blocks(mask, stream.elementBytes); }
  /// The length of each run of adjacent elements.
  int64_t run(LevelMask mask, int64_t width = 1) const;
  /// The bytes of each run of adjacent sectors.
  int64_t sectorRun(LevelMask mask) const;
  /// A power of two that divides the start of each such run, but for the stream's offset.
  int64_t alignment(LevelMask mask) const;

private:
  struct Stride {
    int64_t step, size, alignment;
    LevelMask level;
  };

  const Stream &stream;
  llvm::SmallVector<Stride, 24> strides;
};

} // namespace fusec::tiling
