// The state of one estimate. Cost.cpp counts what every kernel does, StagedCost.cpp and
// PipedCost.cpp the main loops on tensor cores, and Totals.cpp turns the counts into time.
#pragma once

#include "Loops/Budgets.h"
#include "Tiling/Cost.h"

namespace fusec::tiling {

class Estimator {
public:
  /// Without `plan`, it guesses at what that would say.
  Estimator(const Workload &work, const fuse::Schedule &schedule, const KernelPlan *plan,
            const Rates &rates);
  Estimate run();

private:
  using Level = fuse::Level;
  using Step = Workload::Step;

  static constexpr LevelMask kThread = levels(Level::Register);
  static constexpr LevelMask kBlock =
      levels(Level::Register, Level::Depth, Level::Lane, Level::Warp);
  static constexpr LevelMask kRolled = levels(Level::Pass, Level::Serial);
  static constexpr double kSectorBytes = fusec::kSectorBytes, kLineBytes = 128;

  /// A rolled loop. The first is the kernel's body.
  struct Loop {
    unsigned parent = 0, axis = 0;
    Level level = Level::Grid;
    /// In all, with the loops around it.
    double trips = 1;
    /// The longest wait for a load in one trip.
    double wait = 0;
  };
  /// Registers: those that a value keeps, and the most that computing it takes.
  struct Need {
    double kept = 0, peak = 0;
  };

  /// Fills `present` and `products` from `digits`.
  void tabulate();
  double size(AxisMask axes, LevelMask mask) const;
  /// Opens the rolled loops of `axes` within `loop`, and returns the innermost.
  unsigned enter(unsigned loop, AxisMask axes, LevelMask mask = kRolled);
  /// Opens a scope that runs in this share of the trips of `loop`.
  unsigned within(unsigned loop, double share) {
    loops.push_back({loop, 0, Level::Grid, loops[loop].trips * share});
    return loops.size() - 1;
  }
  /// The outermost loop that binds all of `axes` at the levels in `mask`.
  unsigned outermost(unsigned loop, AxisMask axes, LevelMask mask = kRolled) const;
  /// Each thread runs `count` instructions in each trip of `loop`.
  void issue(unsigned loop, double count);
  void synchronize(unsigned loop, double times) {
    waits += loops[loop].trips * times * rates.barrierWait;
  }

  /// The share of a product's terms that is left by the conditions on `axes` that unrolling
  /// decides, by those that hold for whole trips, and whether any other condition remains.
  struct Liveness {
    double unrolled = 1, trips = 1;
    bool branches = false;
  };
  Liveness liveness(AxisMask axes) const;

  Need visit(unsigned number, unsigned loop, double maxHoisted);
  Need load(const Step &step, unsigned loop);
  /// Counts the bytes that a block gets from L2 and from memory, and returns the wait for them.
  double fetch(const Step &step, const Spread &spread, double times, bool isStaged = false);
  /// Counts the sectors that several trips share, but that no cache keeps from one to the next.
  void refetch(const Spread &spread, double times, double once, double company);
  /// What it adds to a tensor's bytes that the levels in `mask` reach more pages than are at hand.
  double pageShareOf(const Spread &spread, LevelMask mask) const;
  Need fold(const Step &step, unsigned loop, double maxHoisted);
  void scanLanes(const Step &step, unsigned loop, Need &need);
  void joinThreads(const Step &step, unsigned loop, bool sharesSweeps);
  /// The loop in each of whose trips the summaries give a partial state, if their terms are at hand
  /// in `loop`.
  unsigned tileLoop(unsigned loop) const;
  void store(const Stream &stream, unsigned loop);
  void write(const Stream &stream, const Spread &spread, LevelMask mask, int64_t width,
             double times);
  void storeBoxes(const Stream &stream, unsigned loop);
  Need relay(unsigned crossing, llvm::ArrayRef<std::pair<unsigned, Stream>> stores, unsigned loop);

  /// Gives `result` the piped loop's stages, and returns the registers that the loop has.
  double fitRing(double registers, Estimate &result);
  double residentBlocks(double registers, double shared) const;
  /// The factor on the time that no count explains.
  double friction(double registers) const;
  /// How far the schedule departs from the plainest.
  double oddities(double registers) const;
  Estimate total(double registers);

  /// Counts a kernel that moves these bytes to lay `operand` out, unless it runs only once.
  void countCopy(const Step &operand, double bytes) {
    extraCycles += operand.isPrepared ? 0 : kLaunchCycles + bytes / kMemoryBytesPerCycle;
  }
  /// Whether the sum moves from the tensor cores to other registers as it goes.
  bool isFlushed(const Step &product) const;
  /// The size of the digit whose steps share their instructions, as StageLayout will choose it.
  int64_t pairedSteps(const Step &product) const;
  bool isSkipped(const fuse::Digit &step) const;
  double instructionCycles() const;
  Need staged(const Step &product, unsigned loop);
  llvm::SmallVector<int64_t> shapeOf(unsigned operand, LevelMask mask, const Stream *stream) const;
  double stageColumns(const Step &product, unsigned loop, bool ahead);
  Need loadRows(const Step &product, unsigned loop);

  /// What one warpgroup does with one stage of the piped loop.
  struct Stage {
    /// The tensor cores' or shared memory's cycles, and those in which it uses neither.
    double busy, alone;
    double registers;
  };
  /// The cycles of shared memory that it takes to write a row of this alignment.
  double linesOf(int64_t alignment) const;
  Stage warpgroupStage(const Step &rows, double batch, double rowBytes, double columnBytes) const;
  Stage warpStage(const Step &rows, double batch) const;
  Need piped(const Step &product, unsigned loop);

  const Workload &work;
  const fuse::Schedule &schedule;
  const KernelPlan *plan;
  const Rates &rates;
  /// The schedule's, with "the rest" at its usual size.
  llvm::SmallVector<fuse::Digit, 24> digits;
  /// For each level, the axes that have digits there, and for those the product of their sizes.
  static constexpr size_t kLevels = std::size(fuse::kLevelNames);
  std::array<AxisMask, kLevels> present;
  std::array<std::array<double, kMaxAxes>, kLevels> products;
  /// The axes whose digits cover more than the axis, or may.
  AxisMask holed = 0;
  const double threads, ranks;
  /// Whether the kernel keeps long rows in its registers, from their reduction to its use.
  bool holdsRows = false;
  llvm::SmallVector<Loop, 16> loops{Loop{}};
  /// For each step, the loop in which it was last computed.
  llvm::SmallVector<int, 32> placed;

  /// For each thread: instructions run and written, cache wavefronts, and cycles of waiting.
  double instructions = 0, code = 0, wavefronts = 0, waits = 0;
  /// For each block.
  double tensorCycles = 0, level2Bytes = 0, sharedBytes = 0, scratchBytes = 0;
  /// For the piped loop: the bytes of a stage, and the cycles that a tile spends in the loop.
  double stageBytes = 0, pipeCycles = 0;
  /// The shared memory that its results should have on their way out.
  double boxBytes = 0;
  /// The registers that the piped loop itself takes.
  double pipeRegisters = 0;
  /// For the whole call.
  double memoryBytes = 0, extraCycles = 0;
  /// Registers held across loops.
  double hoisted = 0;
  /// The trips through which the summaries keep their states.
  double carriedTrips = 1;
  bool feasible = true;
  /// The workspace that copies of the operands take.
  double copyBytes = 0;
};

} // namespace fusec::tiling
