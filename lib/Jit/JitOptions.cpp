#include "Jit/JitOptions.h"

#include "Support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

using namespace llvm;

namespace fusec {

static Error setDevice(JitOptions &options, StringRef value) {
  options.ordinal.reset();
  if (uint16_t ordinal = 0;
      value.starts_with("cuda:") && to_integer(value.split(':').second, ordinal, 10)) {
    options.ordinal = ordinal;
    value = "cuda";
  }
  auto device = StringSwitch<std::optional<Device>>(value)
                    .Case("auto", Device::Any)
                    .Case("cuda", Device::Cuda)
                    .Case("emulator", Device::Emulator)
                    .Case("reference", Device::Reference)
                    .Default(std::nullopt);
  if (!device)
    return fail(Fault::Usage,
                "unknown device '{0}'; expected auto, cuda, cuda:N, emulator or reference", value);
  options.device = *device;
  return Error::success();
}

static Error setTuning(JitOptions &options, StringRef path) {
  options.tuningWarnings.clear();
  // `readFile` takes a dash for the standard input, which is the host program's.
  Expected<TuningFile> file = TuningFile::read(path == "-" ? "./-" : path, [&](StringRef message) {
    options.tuningWarnings += ("warning: " + message + "\n").str();
  });
  if (!file)
    return file.takeError();
  options.compile.tuning = std::make_shared<TuningFile>(std::move(*file));
  return Error::success();
}

static std::vector<std::string> namesIn(StringRef list) {
  std::vector<std::string> names;
  for (StringRef name : split(list, ','))
    names.push_back(name.trim().str());
  return names;
}

static Error assign(JitOptions &options, StringRef name, StringRef value) {
  if (name == "device")
    return setDevice(options, value);
  if (name == "tuning")
    return setTuning(options, value);
  if (name == "kernel") {
    options.compile.kernel = value;
  } else if (name == "precision") {
    options.compile.precision = value;
  } else if (name == "arch") {
    options.compile.arch = value;
    options.archGiven = true;
  } else if (name == "file_name") {
    options.fileName = value;
  } else if (name == "backward") {
    options.compile.part = Direction::Forward;
    options.compile.backward = namesIn(value);
  } else if (name == "scratch") {
    options.compile.scratch = namesIn(value);
  } else if (name == "rewrites" || name == "device_seed" || name == "save") {
    if (value != "true" && value != "false")
      return fail(Fault::Usage, "the option {0} is '{1}'; expected true or false", name, value);
    (name == "rewrites" ? options.compile.rewrites
     : name == "save"   ? options.compile.saves
                        : options.compile.deviceSeed) = value == "true";
  } else {
    return fail(Fault::Usage,
                "unknown option '{0}'; expected kernel, precision, device, arch, rewrites, "
                "device_seed, backward, save, scratch, tuning or file_name",
                name);
  }
  return checkOptions(options.compile);
}

Error JitOptions::set(StringRef name, StringRef value) {
  JitOptions changed = *this;
  if (Error error = assign(changed, name, value))
    return error;
  *this = std::move(changed);
  return Error::success();
}

} // namespace fusec
