#include "Messages.h"

#include "Support/Failure.h"

#include <mutex>

using namespace llvm;

namespace fusec {

static void say(const Twine &line) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  errs() << (line + "\n").str();
}

void note(StringRef message) { say("fusec: note: " + message); }
void warn(StringRef message) { say("fusec: warning: " + message); }

int report(Error error) {
  outs().flush();
  if (!error)
    return 0;
  Failure failure = takeFailure(std::move(error));
  if (failure.fault == Fault::Spec)
    say(failure.text);
  else if (failure.fault == Fault::Internal)
    say("fusec: internal error, which is a bug in fusec: " + failure.text);
  else if (!failure.text.empty())
    say("fusec: error: " + failure.text);
  if (failure.fault != Fault::Usage)
    return 1;
  say("Try 'fusec --help'.");
  return 2;
}

void ProgressLine::show(StringRef label, int64_t done, int64_t total) {
  constexpr size_t kWidth = 24;
  constexpr std::chrono::seconds kInterval(5);
  std::string bar(total > 0 ? kWidth * std::min(done, total) / total : 0, '#');
  bar.resize(kWidth, '.');
  std::string line = formatv("[{0}] {1}/{2} {3}", bar, done, total, label);
  auto now = std::chrono::steady_clock::now();
  if (errs().is_displayed()) {
    errs() << "\r\033[K" + line.substr(0, 79);
    visible = true;
  } else if (now - lastPrinted >= kInterval) {
    say(line);
    lastPrinted = now;
  }
}

void ProgressLine::clear() {
  if (std::exchange(visible, false))
    errs() << "\r\033[K";
}

} // namespace fusec
