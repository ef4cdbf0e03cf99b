// Any bytes are either refused, or give entries that print cleanly and choose only what is offered.

#include "Driver/TuningFile.h"
#include "Fuzzing.h"

#include "llvm/ADT/StringExtras.h"

using namespace fusec;
using llvm::StringRef;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const auto warn = [](StringRef message) { require(!message.empty(), "a warning has a text"); };
  llvm::Expected<TuningFile> file = TuningFile::parse(llvm::toStringRef({data, size}), "f", warn);
  if (refused(file))
    return 0;

  const TuningFile again = cantFail(TuningFile::parse(
      file->print(), "again", [](StringRef) { require(false, "a printed file is undamaged"); }));
  require(again.entries.size() == file->entries.size(), "printing keeps every entry");

  const std::string offered[] = {"first", "second"};
  for (const TuningFile::Entry &entry : file->entries) {
    TunedChoices choices(&*file, entry.key, warn);
    require(choices.choose("sum", offered) < std::size(offered), "the choice was offered");
    choices.reportUnused();
  }
  return 0;
}
