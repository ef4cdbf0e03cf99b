// What a chain's conditions on positions say about a whole tile.
//
// A value that is made of positions by monotone steps has a least and a greatest over a tile, which
// follow from the tile's corners. So a few integer instructions tell whether a mask holds for all
// of a tile, or for none of it. Where that makes each term one that its fold absorbs, the step is
// skipped. For a mask from memory, a table that an earlier kernel fills tells the same.
#pragma once

#include "Loops/Chain.h"

namespace fusec {

class ChainMasks {
public:
  ChainMasks(const LoopGraph &graph, const Chain &chain);

  /// A condition, and one of its values. A real number counts as false where it is -infinity.
  struct Case {
    const Node *condition;
    bool value;
  };

  /// A `where` on such a condition: in this case it is `fill`, and otherwise `kept`.
  struct Mask {
    Case removes;
    double fill;
    Ref kept;
  };

  /// Whether the value is the same for a whole tile.
  bool isUniform(const Node &node) const;
  /// Whether its least and greatest value over a tile can be found.
  bool hasEnds(const Node &node) const { return bounded.contains(&node); }
  /// Whether it is an integer from memory that may be beyond `kTameSize`. The ends of what is made
  /// from it then mean nothing, since that may wrap around.
  static bool mayBeWild(const Node &node);
  static constexpr double kTameSize = 0x1p32;
  std::optional<Mask> maskOf(const Node &node) const;

  /// Whether only tiles that a mask's edge crosses need the node.
  bool isOnlyTested(const Node &node) const { return !alwaysNeeded.contains(&node); }

  /// The conditions that have a table.
  llvm::SetVector<const Node *> tabled;
  /// A step has no terms if one of these holds for all of it.
  llvm::SmallVector<Case> dead;
  /// Whether such terms of a product are NaN where a value of their row is not finite, such as the
  /// maximum of a row without scores. One step then has to run, for that to show.
  bool needsOneStep = false;

private:
  void findTables();
  void findDead();
  void findAlwaysNeeded();
  bool findsEnds(const Node &node) const;
  double sizeOf(const Node &node) const;
  bool absorbsAll(Case assumed, bool trustsRows) const;

  const Chain &chain;
  /// The nodes whose ends over a tile can be found, each with a bound on its magnitude.
  llvm::DenseMap<const Node *, double> bounded;
  llvm::DenseSet<const Node *> alwaysNeeded;
};

/// How a map's ends follow from those of each operand; empty if they do not, or by a rule of its
/// own.
llvm::SmallVector<Trend, 2> trendsOf(const Node &map);

} // namespace fusec
