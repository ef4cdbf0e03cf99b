// Where the matrix instructions find their operands, and when they read them.

#include "Emulator/DotProducts.h"
#include "Emulator/Machine.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>

namespace fusec::emulator {
namespace {

constexpr size_t kWarpRows = 16, kMostColumns = 256;

/// Lane `4g + t` holds word `t + 4(r / 2)` of row `g + 8(r % 2)` in `words[r]`.
void placeRowWords(std::array<DepthWords, kWarpRows> &rows, unsigned lane, const void *words) {
  for (size_t r = 0; r < 4; ++r)
    std::memcpy(&rows[lane / 4 + r % 2 * 8][lane % 4 + r / 2 * 4],
                static_cast<const std::byte *>(words) + 4 * r, 4);
}

Block::Sighting &sightingAt(Block &block, unsigned address) {
  if (block.sightings.empty()) {
    Block::Sighting poison{};
    poison.bytes.fill(std::byte{0xff});
    block.sightings.assign(block.shared.size() / 16, poison);
  }
  return block.sightings[(address - kSharedStart) / 16];
}

/// Stores are not traced, so this finds only data that changed while no thread published any.
void requirePublished(Block &block, unsigned address) {
  const Block::Sighting &last = sightingAt(block, address);
  if (last.publications == block.publications &&
      std::memcmp(last.bytes.data(), block.shared.data() + (address - kSharedStart), 16) != 0)
    fail(llvm::formatv("wgmma reads byte {0} of shared memory, which was stored with no "
                       "publishShared after it",
                       address - kSharedStart));
  markVisible(block, address);
}

/// The fields of a descriptor, in bytes.
struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start(field(bits, 0)), leading(field(bits, 16)), group(field(bits, 32)),
        swizzles((bits & kSwizzle) != 0) {
    if ((bits & ~(kField | kField << 16 | kField << 32 | kSwizzle)) != 0)
      fail(llvm::formatv("the descriptor {0:x} has bits outside its fields", bits));
    if (swizzles && start % 32 != 0)
      fail("a swizzled descriptor's start is not aligned to the 32 bytes of one instruction");
  }

  static constexpr uint64_t kField = 0x3fff, kSwizzle = uint64_t{1} << 62;
  static unsigned field(uint64_t bits, int shift) { return (bits >> shift & kField) * 16; }

  unsigned start, leading, group;
  bool swizzles;
};

/// The 16 bytes at `address`. Rows after the first may be padding, which may overlap other data.
const std::byte *readUnit(Block &block, unsigned address, unsigned row) {
  if (address - kSharedStart + size_t{16} > block.shared.size())
    fromSharedAddress("wgmma", block, address, 16);
  if (row == 0)
    requirePublished(block, address);
  return block.shared.data() + (address - kSharedStart);
}

/// Reads the rows of a matrix in shared memory, from row `first` on.
void readMatrix(Block &block, Descriptor matrix, unsigned first, std::span<DepthWords> rows) {
  const unsigned rowBytes = matrix.swizzles ? 128 : 16;
  const unsigned depthBytes = matrix.swizzles ? 16 : matrix.leading;
  for (unsigned i = 0; i < rows.size(); ++i)
    for (unsigned half = 0; half < 2; ++half) {
      const unsigned row = first + i;
      const unsigned address =
          matrix.start + row / 8 * matrix.group + row % 8 * rowBytes + half * depthBytes;
      std::memcpy(&rows[i][size_t{4} * half],
                  readUnit(block, matrix.swizzles ? swizzled(address) : address, row), 16);
    }
}

/// The same where a unit holds eight rows at one depth.
void readTransposed(Block &block, Descriptor matrix, unsigned first, std::span<DepthWords> rows) {
  if (!matrix.swizzles)
    fail("the emulator transposes only swizzled matrices");
  for (unsigned i = 0; i < rows.size(); i += 8)
    for (size_t depth = 0; depth < 16; ++depth) {
      const unsigned row = first + i;
      const unsigned address = matrix.start + row / 64 * matrix.leading + row % 64 * 2 +
                               depth / 8 * matrix.group + depth % 8 * 128;
      const std::byte *unit = readUnit(block, swizzled(address), row);
      for (size_t member = 0; member < 8; ++member)
        std::memcpy(reinterpret_cast<std::byte *>(rows[i + member].data()) + 2 * depth,
                    unit + 2 * member, 2);
    }
}

void complete(Warp &warp, const Product &product) {
  const WgmmaCall &call = product.call;
  const int line = std::exchange(machine.bridge->line, product.line);
  std::array<DepthWords, kWarpRows> rows;
  if (call.aWords) {
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      if (std::memcmp(product.a[lane], product.aAtStart[lane].data(), 16) != 0)
        fail("the registers of a wgmma's first operand changed before the wait for it");
      placeRowWords(rows, lane, product.a[lane]);
    }
  } else {
    const unsigned warpInGroup = warp.threads.front().index / kLanes % kWarpsPerGroup;
    (call.transposeA ? readTransposed : readMatrix)(*warp.block, Descriptor(call.aDescriptor),
                                                    warpInGroup * kWarpRows, rows);
  }
  static std::array<DepthWords, kMostColumns> storage;
  const auto columns = std::span(storage).first(size_t{2} * call.accumulators);
  (call.transposeB ? readTransposed : readMatrix)(*warp.block, Descriptor(call.bDescriptor), 0,
                                                  columns);
  multiplyFragments(call.element, rows, columns, product.d, call.accumulate);
  machine.bridge->line = line;
}

void openProduct(Warp &warp, const WgmmaCall &call) {
  if (machine.capability != 90)
    fail(llvm::formatv("wgmma needs sm_90, not sm_{0}", machine.capability));
  if (call.accumulators % 4 != 0 || call.accumulators > static_cast<int>(kMostColumns / 2))
    fail(llvm::formatv("no wgmma has {0} columns", 2 * call.accumulators));
  if (llvm::alignTo(machine.current->index + 1, kLanes * kWarpsPerGroup) > machine.launch.threads)
    fail("wgmma needs a whole warpgroup");
  warp.openProducts.push_back({call, machine.bridge->line});
  ++warp.productCount;
}

// A lane only notes its registers. The lanes meet at the commit, which saves most of the switches.
void wgmma(const WgmmaCall &call) {
  Thread &thread = *machine.current;
  Warp &warp = *thread.warp;
  if (!thread.fenced)
    fail("wgmma needs a wgmmaFence before it");
  if (thread.productsStarted == warp.openProducts.size())
    openProduct(warp, call);
  Product &product = warp.openProducts[thread.productsStarted++];
  const WgmmaCall &first = product.call;
  if (product.line != machine.bridge->line || first.accumulators != call.accumulators ||
      !first.aWords != !call.aWords)
    fail("the warp has diverged: another lane started the wgmma at " + quoteLine(product.line));
  if (first.aDescriptor != call.aDescriptor || first.bDescriptor != call.bDescriptor ||
      first.accumulate != call.accumulate)
    fail("the lanes of a warp give a wgmma different descriptors or flags");
  product.d[thread.lane()] = call.d;
  product.a[thread.lane()] = call.aWords;
  if (call.aWords)
    std::memcpy(product.aAtStart[thread.lane()].data(), call.aWords, 16);
}

void wgmmaCommit() {
  meetWarp("wgmmaCommit", nullptr, [](Warp &warp) {
    for (Thread &thread : warp.threads)
      if (std::exchange(thread.productsStarted, 0) != warp.openProducts.size())
        fail(llvm::formatv("the warp has diverged: thread {0} skipped a wgmma", thread.index));
    warp.productBatches.emplace_back();
    if (machine.mode.late)
      warp.productBatches.back().swap(warp.openProducts);
    for (const Product &product : warp.openProducts)
      complete(warp, product);
    warp.openProducts.clear();
  });
}

void wgmmaWait(unsigned pending) {
  meetWarp("wgmmaWait", nullptr, [&](Warp &warp) {
    for (; warp.productBatches.size() > pending; warp.productBatches.pop_front())
      for (const Product &product : warp.productBatches.front())
        complete(warp, product);
  });
  // The thread may now use its accumulators, which only a fence hands back.
  if (pending == 0)
    machine.current->fenced = false;
}

void requireWholeWarp(const char *wrapper, const Warp &warp) {
  if (warp.threads.size() != kLanes)
    fail(llvm::Twine(wrapper) + " needs a whole warp");
}

void loadMatrices(float *words, const void *row, bool transposes) {
  struct Operands {
    float *words;
    const std::byte *row;
  } operands{words, static_cast<const std::byte *>(row)};
  toSharedAddress("loadMatrices", row, 16, 16);
  meetWarp("loadMatrices", &operands, [&](Warp &warp) {
    requireWholeWarp("loadMatrices", warp);
    const auto of = [&](size_t lane) {
      return static_cast<Operands *>(warp.threads[lane].operands);
    };
    for (size_t lane = 0; lane < kLanes; ++lane)
      for (size_t matrix = 0; matrix < 4; ++matrix)
        for (size_t half = 0; half < 2; ++half) {
          size_t line = lane / 4, element = lane % 4 * 2 + half;
          if (transposes)
            std::swap(line, element);
          std::memcpy(reinterpret_cast<std::byte *>(&of(lane)->words[matrix]) + 2 * half,
                      of(8 * matrix + line)->row + 2 * element, 2);
        }
  });
}

void mma(MatrixElement element, float *d, const float *a, const float *b) {
  struct Operands {
    float *d;
    const float *a, *b;
  } operands{d, a, b};
  meetWarp("mma", &operands, [&](Warp &warp) {
    requireWholeWarp("mma", warp);
    std::array<DepthWords, kWarpRows> rows;
    std::array<DepthWords, 8> columns;
    std::array<float *, kLanes> sums;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const auto &own = *static_cast<Operands *>(warp.threads[lane].operands);
      placeRowWords(rows, lane, own.a);
      for (unsigned r = 0; r < 2; ++r)
        std::memcpy(&columns[lane / 4][lane % 4 + 4 * r], &own.b[r], 4);
      sums[lane] = own.d;
    }
    multiplyFragments(element, rows, columns, sums, /*accumulate=*/true);
  });
}

} // namespace

void markVisible(Block &block, unsigned address) {
  Block::Sighting &sighting = sightingAt(block, address);
  std::memcpy(sighting.bytes.data(), block.shared.data() + (address - kSharedStart), 16);
  sighting.publications = block.publications;
}

void checkProductsEnded(const Block &block) {
  for (const auto [index, warp] : llvm::enumerate(block.warps)) {
    if (!warp.openProducts.empty() || !warp.productBatches.empty())
      fail(llvm::formatv("warp {0} of block {1} ends without waiting for its last wgmma", index,
                         block.index));
    const size_t first = llvm::alignDown(index, kWarpsPerGroup);
    if (warp.productCount != block.warps[first].productCount)
      fail(llvm::formatv("a warpgroup of block {0} has diverged: warp {1} started {2} wgmma, and "
                         "warp {3} started {4}",
                         block.index, first, block.warps[first].productCount, index,
                         warp.productCount));
  }
}

void addTensorCoreServices(Services &services) {
  services.publishShared = [] { ++currentBlock().publications; };
  services.wgmmaFence = [] { machine.current->fenced = true; };
  services.wgmma = wgmma;
  services.wgmmaCommit = wgmmaCommit;
  services.wgmmaWait = wgmmaWait;
  services.loadMatrices = loadMatrices;
  services.mma = mma;
}

} // namespace fusec::emulator
