// A product that pairs the rows of two inputs, as attention's scores do. Its results
// grow by the square of the length, so keeping them out of memory is worth time.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec::fuse {

struct Pairs {
  /// Nothing for a layer with weights, if they take little memory at any size, or if a parameter or
  /// result is as large.
  static std::optional<Pairs> of(ContractOp product);

  /// Whether both lengths are open, so that a call may have any number of them.
  bool areOpen;
  /// Whether the operands are of like size, unlike a few queries and a long cache.
  bool areAlike;
  /// At the usual sizes: their bytes, and how many there are for each element of an operand.
  double bytes, perElement;
};

} // namespace fusec::fuse
