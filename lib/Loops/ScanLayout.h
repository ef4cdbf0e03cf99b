// How a scan's work lies on the threads. It follows from the op by rule.
//
// The tensor is rows x length x columns. A team of threads walks along one row, a tile at a time,
// and carries the fold of the tiles before. A tile is, fastest first, steps x lanes x turns x warps
// long. With too few rows and columns to fill the GPU, a team walks only a part of its row: one
// kernel takes each part's total, and another scans those. A sum along memory is read only once:
// each block takes one tile, and looks back at the totals of those before it.
#pragma once

#include "Fuse/ScatterOps.h"

namespace fusec {

struct ScanLayout {
  explicit ScanLayout(fuse::ScanOp op);

  /// That of the scan over the parts' totals.
  ScanLayout ofTotals(fuse::ProgramOp program) const;

  int64_t tile() const { return steps * lanes * turns * warps; }
  int64_t threads() const { return warps > 1 ? 32 * warps : 128; }
  int64_t teams() const { return threads() / (columnLanes * lanes * warps); }
  mlir::AffineExpr parts() const;

  mlir::AffineExpr rows, length;
  /// The columns that one thread holds, and how many such vectors there are.
  int64_t width = 1;
  mlir::AffineExpr vectors;
  int64_t columnLanes = 1;
  int64_t steps = 1, lanes = 1, turns = 1, warps = 1;
  /// A multiple of the tile, or 0 if rows are not split.
  int64_t partLength = 0;
  bool looksBack = false;

private:
  /// Chooses the tile, given how many elements make a vector. Returns the threads that it keeps
  /// busy.
  double spread(fuse::ProgramOp program, int64_t vector);
};

} // namespace fusec
