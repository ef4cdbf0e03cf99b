// Finds the parts of a `cat`, which the front end writes as choices between padded views.
#pragma once

#include "Rewrites/Window.h"

namespace fusec::rewrites {

struct Cat {
  struct Part {
    int64_t offset;
    /// Its elements, from as far behind views as one window can say.
    Window window;
  };

  /// Nothing unless `op` joins parts along an axis of known size.
  static std::optional<Cat> of(fuse::MapOp op);

  unsigned axis = 0;
  /// In order.
  llvm::SmallVector<Part, 0> parts;
};

} // namespace fusec::rewrites
