#include "Support/Files.h"

#include "Support/Failure.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Path.h"

#include <array>

using namespace llvm;
namespace fs = llvm::sys::fs;

namespace fusec {

Expected<std::string> readFile(StringRef path, size_t limit) {
  auto refuse = [&](Error error) {
    return fail(Fault::Input, "cannot read '{0}': {1}", path, toString(std::move(error)));
  };
  Expected<fs::file_t> file = path == "-" ? fs::getStdinHandle() : fs::openNativeFileForRead(path);
  if (!file)
    return refuse(file.takeError());
  scope_exit close([&] {
    if (path != "-")
      fs::closeFile(*file);
  });
  std::string bytes;
  std::array<char, 1 << 14> chunk;
  while (bytes.size() < limit) {
    size_t wanted = std::min(chunk.size(), limit - bytes.size());
    Expected<size_t> count = fs::readNativeFile(*file, {chunk.data(), wanted});
    if (!count)
      return refuse(count.takeError());
    if (*count == 0)
      break;
    bytes.append(chunk.data(), *count);
  }
  return bytes;
}

static Error cannotWrite(StringRef path, StringRef cause) {
  if (path == "-")
    return fail(Fault::Input, "cannot write to standard output: {0}", cause);
  return fail(Fault::Input, "cannot write '{0}': {1}", path, cause);
}

static Error writeAll(raw_fd_ostream &os, StringRef path, function_ref<void(raw_ostream &)> write) {
  write(os);
  os.flush();
  std::error_code code = os.error();
  os.clear_error();
  return code ? cannotWrite(path, code.message()) : Error::success();
}

OutputFiles::~OutputFiles() {
  for (Pending &output : pending)
    consumeError(output.file.discard());
}

Error OutputFiles::add(StringRef path, function_ref<void(raw_ostream &)> write) {
  if (path == "-")
    return writeAll(outs(), path, write);
  fs::file_status status;
  bool exists = !fs::status(path, status);
  if (exists && !fs::is_regular_file(status)) {
    std::error_code code;
    raw_fd_ostream os(path, code);
    return code ? cannotWrite(path, code.message()) : writeAll(os, path, write);
  }

  // Renaming over a symbolic link would replace the link instead of its file.
  SmallString<256> target(path);
  if (exists) {
    if (std::error_code code = fs::access(path, fs::AccessMode::Write))
      return cannotWrite(path, code.message());
    if (std::error_code code = fs::real_path(path, target))
      return cannotWrite(path, code.message());
  }
  // TempFile takes each '%' for a random digit, in the folder's name too.
  SmallString<256> model(sys::path::parent_path(target));
  while (model.str().contains('%'))
    sys::path::remove_filename(model);
  sys::path::append(model, ".fusec-%%%%%%%%.tmp");
  Expected<fs::TempFile> file = fs::TempFile::create(model);
  if (!file)
    return cannotWrite(path, toString(file.takeError()));
  int descriptor = file->FD;
  pending.push_back({std::move(*file), target.str().str()});
  if (exists)
    fs::setPermissions(descriptor, status.permissions());
  raw_fd_ostream os(descriptor, /*shouldClose=*/false);
  return writeAll(os, path, write);
}

Error OutputFiles::add(StringRef path, StringRef text) {
  return add(path, [&](raw_ostream &os) { os << text; });
}

Error OutputFiles::commit() {
  while (!pending.empty()) {
    Pending output = std::move(pending.back());
    pending.pop_back();
    if (Error error = output.file.keep(output.path))
      return cannotWrite(output.path, toString(std::move(error)));
  }
  return Error::success();
}

} // namespace fusec
