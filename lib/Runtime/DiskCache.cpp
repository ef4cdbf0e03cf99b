#include "Runtime/DiskCache.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/xxhash.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace llvm;
namespace fs = llvm::sys::fs;

namespace fusec {

/// A file holds this, the key, each part after its length, and a checksum of all that.
constexpr StringLiteral kMagic = "fusec cache 1\n";
constexpr StringLiteral kEntrySuffix = ".fusec-entry", kPartialSuffix = ".fusec-partial";
constexpr uint64_t kDefaultMegabytes = 512;
/// A partial file this old has lost its writer.
constexpr std::chrono::minutes kPartialLifetime(10);

static std::string concatenate(ArrayRef<StringRef> parts) {
  std::string bytes;
  raw_string_ostream os(bytes);
  for (StringRef part : parts) {
    support::endian::write<uint64_t>(os, part.size(), endianness::little);
    os << part;
  }
  return bytes;
}

DiskCache DiskCache::fromEnvironment() {
  uint32_t megabytes = kDefaultMegabytes;
  if (std::optional<std::string> text = sys::Process::GetEnv("FUSEC_CACHE_MB"))
    to_integer(*text, megabytes, 10);
  SmallString<256> folder(sys::Process::GetEnv("FUSEC_CACHE_DIR").value_or(""));
  if (folder.empty() && sys::path::cache_directory(folder))
    sys::path::append(folder, "fusec");
  if (!folder.empty())
    sys::path::append(folder, "kernels");
  return {folder.str().str(), uint64_t{megabytes} << 20};
}

std::string DiskCache::makeKey(ArrayRef<StringRef> parts) {
  return toHex(BLAKE3::hash<20>(arrayRefFromStringRef(concatenate(parts))), /*LowerCase=*/true);
}

std::string DiskCache::pathOf(StringRef key) const {
  return (folder + "/" + key + kEntrySuffix).str();
}

/// Entries are code that will run, so nobody else may be able to put any there.
bool DiskCache::isUsable() const {
  fs::file_status status;
  return capacity > 0 && !fs::status(folder, status) && status.getUser() == geteuid() &&
         !(status.permissions() & (fs::group_write | fs::others_write));
}

std::optional<DiskCache::Entry> DiskCache::load(StringRef key) const {
  if (!isUsable())
    return std::nullopt;
  std::string path = pathOf(key);
  // Not mapped: that would turn a truncation by another process into a signal.
  auto file = MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/true,
                                    /*IsVolatile=*/true);
  if (!file || (*file)->getBufferSize() < sizeof(uint64_t))
    return std::nullopt;
  StringRef body = (*file)->getBuffer().drop_back(sizeof(uint64_t));
  if (xxh3_64bits(body) != support::endian::read64le(body.end()) || !body.consume_front(kMagic) ||
      !body.consume_front(key))
    return std::nullopt;

  Entry entry;
  DataExtractor data(body, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  DataExtractor::Cursor cursor(0);
  while (cursor && !data.eof(cursor))
    entry.emplace_back(data.getBytes(cursor, data.getU64(cursor)));
  if (errorToBool(cursor.takeError()))
    return std::nullopt;
  // The time of modification serves as that of the last use.
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return entry;
}

void DiskCache::store(StringRef key, const Entry &entry) const {
  if (capacity == 0 || folder.empty() ||
      fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all) || !isUsable())
    return;
  std::string body =
      (kMagic + key + concatenate(SmallVector<StringRef>(entry.begin(), entry.end()))).str();
  std::string partial = (folder + "/XXXXXX" + kPartialSuffix).str();
  int descriptor = mkostemps(partial.data(), kPartialSuffix.size(), O_CLOEXEC);
  if (descriptor < 0)
    return;
  raw_fd_ostream os(descriptor, /*shouldClose=*/true);
  os << body;
  support::endian::write<uint64_t>(os, xxh3_64bits(body), endianness::little);
  os.close();
  bool written = !os.has_error();
  os.clear_error();
  if (!written || fs::rename(partial, pathOf(key)))
    fs::remove(partial);
  trim();
}

void DiskCache::trim() const {
  std::vector<std::tuple<sys::TimePoint<>, uint64_t, std::string>> entries;
  uint64_t total = 0;
  std::error_code code;
  for (fs::directory_iterator file(folder, code), end; !code && file != end; file.increment(code)) {
    ErrorOr<fs::basic_file_status> status = file->status();
    if (!status)
      continue;
    StringRef path = file->path();
    sys::TimePoint<> used = status->getLastModificationTime();
    if (path.ends_with(kEntrySuffix)) {
      entries.emplace_back(used, status->getSize(), path);
      total += status->getSize();
    } else if (path.ends_with(kPartialSuffix) &&
               used + kPartialLifetime < std::chrono::system_clock::now()) {
      fs::remove(path);
    }
  }
  sort(entries);
  for (const auto &[used, bytes, path] : entries) {
    if (total <= capacity)
      break;
    fs::remove(path);
    total -= bytes;
  }
}

} // namespace fusec
