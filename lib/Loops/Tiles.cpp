#include "Loops/Tiles.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace fusec {

using fuse::Digit;

SmallVector<std::string> describeTiles(const LoopGraph &graph, const fuse::Schedule &schedule) {
  SmallVector<std::string> lines;
  for (auto [number, axis] : enumerate(graph.axes)) {
    const int64_t extent = graph.usualExtent(number);
    SmallVector<Digit> digits =
        filter_to_vector(schedule.digits, [&](const Digit &digit) { return digit.axis == number; });
    std::ranges::sort(digits, std::greater(), &Digit::weight);
    auto parts = map_to_vector(digits, [&](const Digit &digit) -> std::string {
      int64_t size =
          digit.size == Digit::kRest ? divideCeilSigned(extent, digit.weight) : digit.size;
      return formatv("{0} {1}", size, fuse::kLevelNames[static_cast<size_t>(digit.level)]);
    });
    lines.push_back(formatv("{0} {1}{2} in {3}", axis.name, extent,
                            fuse::asConstant(axis.extent) ? "" : " (open)",
                            parts.empty() ? "1" : join(parts, " x ")));
  }
  return lines;
}

} // namespace fusec
