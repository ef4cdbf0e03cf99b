// The hand-written device code, cut into pieces so that a file holds only those that it uses.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSet.h"

#include <string>
#include <vector>

namespace fusec::emit {

class DeviceLibrary {
public:
  struct File {
    llvm::StringRef name, text;
  };

  /// Pieces, each followed by an empty line, in an order that C++ accepts.
  struct Selection {
    /// Those of `instructions.cuh`, and all others.
    std::string instructions, functions;
  };

  explicit DeviceLibrary(llvm::ArrayRef<File> files);

  /// The files of `include/fusec/device`.
  static const DeviceLibrary &builtin();
  /// The host functions of `LauncherHelpers.cuh`.
  static const DeviceLibrary &launcherHelpers();

  auto names() const { return byName.keys(); }
  bool declares(llvm::StringRef name) const { return byName.contains(name); }

  /// The pieces that declare `names`, and what those need. Other names are ignored.
  Selection select(const llvm::StringSet<> &names) const;

private:
  /// The text between two empty lines that are outside braces.
  struct Piece {
    llvm::StringRef text;
    bool isInstruction = false, isFunction = false;
    std::vector<llvm::StringRef> names;
    /// The identifiers that it calls, those that it has otherwise, and those in its parameters.
    std::vector<llvm::StringRef> called, mentioned, parameterWords;
  };

  void addPiece(llvm::StringRef text, bool isInstruction);
  std::vector<llvm::StringRef> needsOf(const Piece &piece) const;

  std::vector<Piece> pieces;
  llvm::StringMap<std::vector<size_t>> byName;
};

/// The functions that `code` calls by name.
llvm::StringSet<> calledIn(llvm::StringRef code);

} // namespace fusec::emit
