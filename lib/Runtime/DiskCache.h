// Results of compiling, kept between processes.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>
#include <vector>

namespace fusec {

/// A folder with one file for each entry. Nothing here fails: an entry that cannot be read, or
/// whose checksum is wrong, is absent, and one that cannot be written is dropped. Any number of
/// threads and processes may share the folder, since an entry appears only by a rename.
class DiskCache {
public:
  /// An entry is a list of byte strings.
  using Entry = std::vector<std::string>;

  /// An empty `folder` or a `capacity` of 0 keeps nothing.
  DiskCache(std::string folder, uint64_t capacity)
      : folder(std::move(folder)), capacity(capacity) {}

  /// As FUSEC_CACHE_DIR and FUSEC_CACHE_MB say.
  static DiskCache fromEnvironment();

  /// A digest of everything that decides an entry.
  static std::string makeKey(llvm::ArrayRef<llvm::StringRef> parts);

  std::optional<Entry> load(llvm::StringRef key) const;

  /// Then removes the least recently used entries, until the rest fit the capacity.
  void store(llvm::StringRef key, const Entry &entry) const;

private:
  bool isUsable() const;
  std::string pathOf(llvm::StringRef key) const;
  void trim() const;

  std::string folder;
  uint64_t capacity;
};

} // namespace fusec
