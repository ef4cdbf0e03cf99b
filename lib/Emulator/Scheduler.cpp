// Gives each thread of a cluster a fibre, and decides whose turn it is.

#include "Emulator/Machine.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Process.h"

#include <boost/context/detail/fcontext.hpp>

#include <sys/mman.h>

#include <bit>

namespace fusec::emulator {

namespace context = boost::context::detail;

/// Runs one thread after another, and never returns.
struct Fibre {
  context::fcontext_t context = nullptr;
};

Machine machine;

namespace {

constexpr size_t kStackBytes = size_t{256} << 10;
constexpr unsigned kRegistersPerMultiprocessor = 65536;

Fibre launcherFibre;
Fibre *runningFibre = &launcherFibre;
std::vector<Fibre *> idleFibres;

void switchTo(Fibre *fibre) {
  if (fibre == runningFibre)
    return;
  const context::transfer_t back =
      context::jump_fcontext(fibre->context, std::exchange(runningFibre, fibre));
  static_cast<Fibre *>(back.data)->context = back.fctx;
}

void runThreads(context::transfer_t from);

/// A fibre lives at the top of its own stack until the process ends.
Fibre *makeFibre() {
  static size_t count = 0;
  void *stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED ||
      mprotect(stack, llvm::sys::Process::getPageSizeEstimate(), PROT_NONE) != 0)
    fail("no memory is left for a thread's stack");
  // Stacks that all began at the same place in a page would share a few sets of the cache.
  const size_t size = kStackBytes - 64 - count++ % 256 * 192;
  void *top = static_cast<std::byte *>(stack) + size;
  return new (top) Fibre{context::make_fcontext(top, size, runThreads)};
}

Warp *firstReadyWarp() {
  const size_t count = machine.warps.size();
  for (size_t i = 0; i < count; ++i) {
    Warp &warp = machine.warps[machine.mode.reversed ? count - 1 - i : i];
    if (warp.ready != 0)
      return &warp;
  }
  return nullptr;
}

/// The next thread to run, from `warp` if it has one. Null once all have exited.
Thread *takeNext(Warp *warp) {
  while (!warp || warp->ready == 0) {
    machine.current = nullptr;
    warp = firstReadyWarp();
    if (warp || landAwaitedCopy())
      continue;
    if (llvm::any_of(machine.blocks, [](const Block &block) { return block.liveThreads != 0; }))
      failOnDeadlock();
    return nullptr;
  }
  const int lane =
      machine.mode.reversed ? std::bit_width(warp->ready) - 1 : std::countr_zero(warp->ready);
  warp->ready &= ~(1u << lane);
  return &warp->threads[lane];
}

void runNext(Warp *preferred) {
  Thread *thread = machine.current = takeNext(preferred);
  if (!thread)
    return switchTo(&launcherFibre);
  if (!thread->fibre) {
    if (idleFibres.empty())
      idleFibres.push_back(makeFibre());
    thread->fibre = idleFibres.back();
    idleFibres.pop_back();
  }
  Bridge &bridge = *machine.bridge;
  const Block &block = *thread->warp->block;
  bridge.thread.x = thread->index;
  bridge.block.x = block.index;
  bridge.shared = reinterpret_cast<unsigned char *>(block.shared.data());
  bridge.line = thread->line;
  switchTo(thread->fibre);
}

// A thread that never waits hands its fibre straight to the next, without a switch.
void runThreads(context::transfer_t from) {
  static_cast<Fibre *>(from.data)->context = from.fctx;
  while (true) {
    machine.launch.body(machine.launch.closure);
    Thread &thread = *machine.current;
    thread.exited = true;
    --thread.warp->block->liveThreads;
    if (!machine.atClusterBarrier.empty())
      tryEndClusterBarrier();
    idleFibres.push_back(std::exchange(thread.fibre, nullptr));
    runNext(thread.warp);
  }
}

void startBlock(Block &block, unsigned index) {
  const unsigned threads = machine.launch.threads;
  block.index = index;
  block.liveThreads = threads;
  block.freeRegisters = 0;
  block.shared.poison();
  block.publications = 0;
  block.sightings.clear();
  for (Warp &warp : block.warps) {
    warp.ready = llvm::maskTrailingOnes<uint32_t>(warp.threads.size());
    warp.registers = static_cast<int>(llvm::alignDown(kRegistersPerMultiprocessor / threads, 8));
    warp.productCount = 0;
    for (Thread &thread : warp.threads) {
      thread.exited = thread.fenced = false;
      thread.line = 0;
      thread.copies.clear();
    }
  }
}

} // namespace

void prepareCluster(unsigned blocks) {
  const unsigned threads = machine.launch.threads, warps = llvm::divideCeil(threads, kLanes);
  machine.blocks = std::vector<Block>(blocks);
  machine.warps.assign(size_t{blocks} * warps, {});
  machine.threads.assign(size_t{blocks} * threads, {});
  llvm::MutableArrayRef<Warp> freeWarps = machine.warps;
  llvm::MutableArrayRef<Thread> freeThreads = machine.threads;
  for (Block &block : machine.blocks) {
    llvm::Expected<GuardedBuffer> shared =
        GuardedBuffer::allocate("shared memory", machine.launch.sharedBytes,
                                {.alignment = kTailBytes, .front = machine.mode.guardFront});
    if (!shared)
      fail(llvm::toString(shared.takeError()));
    block.shared = std::move(*shared);
    block.warps = freeWarps.take_front(warps);
    freeWarps = freeWarps.drop_front(warps);
    unsigned index = 0;
    for (Warp &warp : block.warps) {
      warp.block = &block;
      warp.threads = freeThreads.take_front(std::min(kLanes, threads - index));
      freeThreads = freeThreads.drop_front(warp.threads.size());
      for (Thread &thread : warp.threads) {
        thread.warp = &warp;
        thread.index = index++;
      }
    }
  }
  machine.bridge->threads = {threads, 1, 1};
  machine.bridge->blocks = {machine.launch.blocks, 1, 1};
}

void runCluster(unsigned firstBlock) {
  for (Block &block : machine.blocks)
    startBlock(block, firstBlock++);
  runNext(nullptr);
  if (!machine.boxCopies.empty())
    fail(llvm::formatv("block {0} ends before a box that is being copied to it has landed",
                       machine.boxCopies.front().block->index));
  for (const Block &block : machine.blocks) {
    checkProductsEnded(block);
    requireNoStrayWrite(block.shared);
  }
}

void waitIn(const char *wrapper) {
  Thread &thread = *machine.current;
  thread.waitsIn = wrapper;
  thread.line = machine.bridge->line;
  runNext(thread.warp);
}

void wakeAll(std::vector<Thread *> &waiting) {
  for (Thread *thread : waiting)
    wake(*thread);
  waiting.clear();
}

void yieldToCluster() {
  machine.current->line = machine.bridge->line;
  wake(*machine.current);
  runNext(nullptr);
}

void meetWarp(const char *wrapper, void *operands, llvm::function_ref<void(Warp &)> instruction) {
  Thread &thread = *machine.current;
  Warp &warp = *thread.warp;
  thread.operands = operands;
  if (warp.met++ == 0)
    warp.firstMet = &thread;
  else if (warp.firstMet->waitsIn != wrapper || warp.firstMet->line != machine.bridge->line)
    fail(llvm::formatv("the warp has diverged: this thread calls {0}, while thread {1} is at {2}",
                       wrapper, warp.firstMet->index, quoteLine(warp.firstMet->line)));
  if (warp.met == warp.threads.size()) {
    warp.met = 0;
    instruction(warp);
    warp.ready = llvm::maskTrailingOnes<uint32_t>(warp.threads.size());
  }
  waitIn(wrapper);
}

} // namespace fusec::emulator
