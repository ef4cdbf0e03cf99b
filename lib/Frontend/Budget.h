// Holds the expansion of one kernel to the limits of a spec.
#pragma once

#include "Frontend/Object.h"

namespace fusec::frontend {

/// Nothing here fails. The first excess is kept, and the evaluator reports it at its next step,
/// where it knows the place.
class Budget {
public:
  bool isExceeded() const { return !firstExcess.empty(); }
  /// The message about it.
  const std::string &excess() const { return firstExcess; }

  void countOp();
  /// `usual` is zero if the spec gives none.
  void countDim(int64_t usual);
  /// Counts steps towards `kMaxSteps`.
  void spend(int64_t count);
  /// The same for the making of `value`. Lists and long sizes count as several.
  void spendOn(const Object &value);

  /// Notes an excess if `size` is too large or too long.
  void checkSize(Size size);
  /// The same for each size, and for their product at the usual sizes.
  void checkShape(ArrayRef<Size> shape);

private:
  void checkTerms(int64_t count);
  void exceed(const llvm::Twine &message);

  SmallVector<int64_t> usualSizes;
  unsigned ops = 0;
  int64_t steps = 0;
  std::string firstExcess;
};

} // namespace fusec::frontend
