#include "Fuse/Schedule.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace fusec::fuse {

llvm::SmallVector<unsigned> Schedule::at(Level level) const {
  llvm::SmallVector<unsigned> positions;
  for (auto [position, digit] : llvm::enumerate(digits))
    if (digit.level == level)
      positions.push_back(position);
  return positions;
}

int64_t Schedule::sizeOf(Level level) const {
  int64_t size = 1;
  for (const Digit &digit : digits)
    if (digit.level == level)
      size *= digit.size;
  return size;
}

std::string Schedule::findFlaw() const {
  constexpr double kMaxAxis = 1LL << 40;
  double levels[std::size(kLevelNames)] = {};
  for (const Digit &digit : digits) {
    double size = static_cast<double>(std::max<int64_t>(digit.size, 1));
    double &bits = levels[static_cast<size_t>(digit.level)] +=
        isLoop(digit.level) ? 0 : std::log2(size);
    if (bits > std::log2(Digit::kMaxPoints) || size * static_cast<double>(digit.weight) > kMaxAxis)
      return llvm::formatv("axis {0} has a digit that is too large", digit.axis);
  }
  auto sorted = digits;
  llvm::stable_sort(sorted, [](const Digit &a, const Digit &b) {
    return std::tie(a.axis, a.weight) < std::tie(b.axis, b.weight);
  });
  const Digit *below = nullptr;
  for (const Digit &digit : sorted) {
    if (below && below->axis != digit.axis)
      below = nullptr;
    if (below && below->size == Digit::kRest)
      return llvm::formatv("axis {0} has a digit above its rest", digit.axis);
    int64_t weight = below ? below->weight * below->size : 1;
    if (digit.weight != weight)
      return llvm::formatv("axis {0} has a digit of weight {1}, expected {2}", digit.axis,
                           digit.weight, weight);
    if (digit.size == Digit::kRest ? digit.level < Level::Serial : digit.size < 2)
      return llvm::formatv("axis {0} has a {1} digit without a constant size above 1", digit.axis,
                           kLevelNames[static_cast<size_t>(digit.level)]);
    below = &digit;
  }
  if (sizeOf(Level::Lane) != 32)
    return llvm::formatv("the lane digits count {0} lanes, expected 32", sizeOf(Level::Lane));
  if (threads() > 1024)
    return llvm::formatv("a block has {0} threads, expected at most 1024", threads());
  return "";
}

std::string Schedule::text() const {
  std::string text = kMainLoopNames[static_cast<size_t>(loop)].str();
  for (auto [name, setting] : kScheduleSettings)
    if (this->*setting != Schedule().*setting)
      text += llvm::formatv(" {0} {1}", name, this->*setting);
  for (auto [level, name] : llvm::enumerate(kLevelNames)) {
    llvm::SmallVector<std::string> parts;
    for (unsigned position : at(static_cast<Level>(level))) {
      const Digit &digit = digits[position];
      std::string size = digit.size == Digit::kRest ? "rest" : std::to_string(digit.size);
      parts.push_back(llvm::formatv("d{0} {1} by {2}", digit.axis, size, digit.weight));
    }
    if (!parts.empty())
      text += llvm::formatv(" {0} [{1}]", name, llvm::make_range(parts.begin(), parts.end()));
  }
  return text;
}

llvm::Expected<Schedule> Schedule::parse(llvm::StringRef text) {
  auto take = [&](llvm::StringRef word) { return (text = text.ltrim()).consume_front(word); };
  auto number = [&](auto &value) { return !(text = text.ltrim()).consumeInteger(10, value); };
  const auto *loop = llvm::find_if(kMainLoopNames, take);
  if (loop == std::end(kMainLoopNames))
    return llvm::createStringError("expected a main loop: direct, staged, piped or chained");
  Schedule schedule{.loop = static_cast<MainLoop>(loop - kMainLoopNames)};
  bool reads = true;
  for (auto [name, setting] : kScheduleSettings)
    reads = reads && (!take(name) || number(schedule.*setting));
  for (auto [level, name] : llvm::enumerate(kLevelNames)) {
    if (!reads || !take(name))
      continue;
    for (bool more = reads = take("["); more; more = reads && take(",")) {
      Digit &digit =
          schedule.digits.emplace_back(Digit{static_cast<Level>(level), 0, Digit::kRest, 1});
      reads = take("d") && number(digit.axis) && (take("rest") || number(digit.size)) &&
              take("by") && number(digit.weight);
    }
    reads = reads && take("]");
  }
  if (!reads || !text.trim().empty())
    return llvm::createStringError("cannot read the schedule from '" + text.take_front(20) +
                                   "' on");
  if (std::string flaw = schedule.findFlaw(); !flaw.empty())
    return llvm::createStringError(flaw);
  return schedule;
}

llvm::hash_code hash_value(const Schedule &schedule) { return llvm::hash_value(schedule.text()); }

} // namespace fusec::fuse
