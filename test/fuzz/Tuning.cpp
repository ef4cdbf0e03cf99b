// Any bytes are either refused, or give entries that print cleanly, and whose schedules are
// refused or read back as they print.

#include "Driver/TuningFile.h"
#include "Fuse/Schedule.h"
#include "Fuzzing.h"

#include "llvm/ADT/StringExtras.h"

using namespace fusec;
using fuse::Schedule;
using llvm::StringRef;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const auto warn = [](StringRef message) { require(!message.empty(), "a warning has a text"); };
  llvm::Expected<TuningFile> file = TuningFile::parse(llvm::toStringRef({data, size}), "f", warn);
  if (refused(file))
    return 0;

  const TuningFile again = cantFail(TuningFile::parse(
      file->print(), "again", [](StringRef) { require(false, "a printed file is undamaged"); }));
  require(again.entries.size() == file->entries.size(), "printing keeps every entry");

  for (const TuningFile::Entry &entry : file->entries) {
    TunedChoices choices(&*file, entry.key, warn);
    llvm::Expected<Schedule> schedule = Schedule::parse(choices.scheduleOf("sum"));
    if (!refused(schedule) && schedule->findFlaw().empty())
      require(cantFail(Schedule::parse(schedule->text())).text() == schedule->text(),
              "a schedule reads back as it prints");
    choices.reportUnused();
  }
  return 0;
}
