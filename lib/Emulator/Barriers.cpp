// The instructions by which threads wait for each other.

#include "Emulator/Machine.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

namespace fusec::emulator {
namespace {

constexpr const char *kMbarrier = "an mbarrier";

/// An mbarrier's eight bytes. The tag shows whether it was initialised, and is still intact.
struct Barrier {
  static constexpr unsigned kTag = 0x5b5;
  static constexpr int kMostArrivals = (1 << 15) - 1, kMostBytes = (1 << 20) - 1;

  uint64_t arrivals : 15, missingArrivals : 15;
  int64_t missingBytes : 21;
  uint64_t phase : 1, tag : 12;
};
static_assert(sizeof(Barrier) == 8);

Barrier readBarrier(const Block &block, unsigned address) {
  Barrier barrier;
  std::memcpy(&barrier, fromSharedAddress(kMbarrier, block, address, 8), 8);
  if (barrier.tag != Barrier::kTag)
    fail(llvm::formatv("the mbarrier at byte {0} of block {1}'s shared memory is not initialised, "
                       "or was overwritten",
                       address - kSharedStart, block.index));
  return barrier;
}

unsigned barrierAddress(const void *barrier) { return toSharedAddress(kMbarrier, barrier, 8, 8); }

void barrierInit(void *pointer, int arrivals) {
  barrierAddress(pointer);
  if (arrivals < 1 || arrivals > Barrier::kMostArrivals)
    fail(llvm::formatv("an mbarrier cannot count {0} arrivals", arrivals));
  const auto count = static_cast<uint64_t>(arrivals);
  const Barrier barrier{count, count, 0, 0, Barrier::kTag};
  std::memcpy(pointer, &barrier, 8);
}

void barrierUpdate(void *barrier, int arrivals, int expectedBytes) {
  if (expectedBytes != 0)
    requireCapability("counting bytes on an mbarrier", 90);
  updateBarrier(currentBlock(), barrierAddress(barrier), arrivals, expectedBytes);
}

Block &blockOfRank(const char *wrapper, unsigned rank) {
  requireCapability(wrapper, 90);
  if (rank >= machine.blocks.size())
    fail(llvm::formatv("a cluster of {0} has no block of rank {1}", machine.blocks.size(), rank));
  return machine.blocks[rank];
}

void barrierArriveAt(void *barrier, unsigned rank) {
  updateBarrier(blockOfRank("barrierArriveAt", rank), barrierAddress(barrier), 1, 0);
}

void sendToBlock(float *to, float value, void *barrier, unsigned rank) {
  constexpr const char *kWrapper = "sendToBlock";
  Block &block = blockOfRank(kWrapper, rank);
  updateBarrier(block, barrierAddress(barrier), 0, -4);
  std::memcpy(fromSharedAddress(kWrapper, block, toSharedAddress(kWrapper, to, 4, 4), 4), &value,
              4);
}

void barrierWait(void *barrier, int parity) {
  requireCapability("barrierWait", 90);
  if (parity != 0 && parity != 1)
    fail(llvm::formatv("a phase's parity is 0 or 1, not {0}", parity));
  Thread &thread = *machine.current;
  Block &block = currentBlock();
  const unsigned address = barrierAddress(barrier);
  // As on a GPU, a thread that is two phases behind sees no change.
  while (readBarrier(block, address).phase == static_cast<unsigned>(parity)) {
    thread.barrier = address;
    block.atMbarriers.push_back(&thread);
    waitIn("barrierWait");
  }
}

/// The threads of a warp must reach a block's barrier together.
void syncBlock(const char *wrapper, std::vector<Thread *> &waiting, size_t threads) {
  Thread &thread = *machine.current;
  for (const Thread *other : llvm::reverse(waiting)) {
    if (other->warp != thread.warp)
      continue;
    if (other->line != machine.bridge->line)
      fail(llvm::formatv("divergent barrier: thread {0} of the same warp is at {1}", other->index,
                         quoteLine(other->line)));
    break;
  }
  if (waiting.size() + 1 < threads) {
    waiting.push_back(&thread);
    return waitIn(wrapper);
  }
  wakeAll(waiting);
  yieldToCluster();
}

void syncThreads() { syncBlock("__syncthreads", currentBlock().atBarrier, machine.launch.threads); }

void syncFirstThreads(unsigned threads) {
  if (machine.current->index >= threads)
    fail(llvm::formatv("this barrier is only for the first {0} threads", threads));
  syncBlock("syncFirstThreads", currentBlock().atPartialBarrier, threads);
}

void syncCluster() {
  requireCapability("syncCluster", 90);
  machine.atClusterBarrier.push_back(machine.current);
  if (tryEndClusterBarrier())
    yieldToCluster();
  else
    waitIn("syncCluster");
}

unsigned shuffle(unsigned mask, unsigned word, unsigned fromLane) {
  struct Operands {
    unsigned word, fromLane, result;
  } operands{word, fromLane, 0};
  if (mask != ~0u)
    fail("the emulator takes only shuffles and __syncwarp of the whole warp");
  meetWarp("a shuffle or __syncwarp", &operands, [](Warp &warp) {
    for (const Thread &thread : warp.threads) {
      auto &own = *static_cast<Operands *>(thread.operands);
      if (own.fromLane >= warp.threads.size())
        fail("a shuffle reads a lane that the block lacks");
      own.result = static_cast<Operands *>(warp.threads[own.fromLane].operands)->word;
    }
  });
  return operands.result;
}

/// Warps start with equal shares of the multiprocessor's registers.
void setRegisters(int registers) {
  requireCapability("setmaxnreg", 90);
  if (registers < 24 || registers > 256 || registers % 8 != 0)
    fail(
        llvm::formatv("a thread has a multiple of 8 registers from 24 to 256, not {0}", registers));
  Thread &thread = *machine.current;
  Block &block = currentBlock();
  while (block.freeRegisters < registers - thread.warp->registers) {
    block.atRegisters.push_back(&thread);
    waitIn("claimRegisters");
  }
  block.freeRegisters -= registers - std::exchange(thread.warp->registers, registers);
  wakeAll(block.atRegisters);
}

} // namespace

void updateBarrier(Block &block, unsigned address, int arrivals, int expectedBytes) {
  if (block.liveThreads == 0)
    fail(llvm::formatv("block {0} has ended, but its mbarrier is still being signalled",
                       block.index));
  Barrier barrier = readBarrier(block, address);
  if (barrier.missingArrivals < arrivals)
    fail("one arrival too many at " + describeBarrier(block, address));
  if (std::abs(int64_t{barrier.missingBytes} + expectedBytes) > Barrier::kMostBytes)
    fail("too many bytes to count at " + describeBarrier(block, address));
  barrier.missingArrivals -= arrivals;
  barrier.missingBytes += expectedBytes;
  if (barrier.missingArrivals == 0 && barrier.missingBytes == 0) {
    barrier.missingArrivals = barrier.arrivals;
    barrier.phase ^= 1;
    std::erase_if(block.atMbarriers, [&](Thread *thread) {
      if (thread->barrier != address)
        return false;
      thread->barrier = 0;
      wake(*thread);
      return true;
    });
  }
  std::memcpy(fromSharedAddress(kMbarrier, block, address, 8), &barrier, 8);
}

std::string describeBarrier(const Block &block, unsigned address) {
  const Barrier barrier = readBarrier(block, address);
  return llvm::formatv(
      "the mbarrier at byte {0}, whose phase of parity {1} lacks {2} of {3} arrivals and {4} bytes",
      address - kSharedStart, uint64_t{barrier.phase}, uint64_t{barrier.missingArrivals},
      uint64_t{barrier.arrivals}, int64_t{barrier.missingBytes});
}

bool tryEndClusterBarrier() {
  size_t live = 0;
  for (const Block &block : machine.blocks)
    live += block.liveThreads;
  if (machine.atClusterBarrier.size() < live)
    return false;
  wakeAll(machine.atClusterBarrier);
  return true;
}

void addBarrierServices(Services &services) {
  services.syncThreads = syncThreads;
  services.syncFirstThreads = syncFirstThreads;
  services.syncCluster = syncCluster;
  services.shuffle = shuffle;
  services.setRegisters = setRegisters;
  services.barrierInit = barrierInit;
  services.barrierUpdate = barrierUpdate;
  services.barrierArriveAt = barrierArriveAt;
  services.sendToBlock = sendToBlock;
  services.barrierWait = barrierWait;
}

} // namespace fusec::emulator
