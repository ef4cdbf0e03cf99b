// Asynchronous copies to shared memory: `cp.async`, and the copy engine with its tensor maps.

#include "Emulator/Machine.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

namespace fusec::emulator {
namespace {

constexpr const char *kCopyAsync = "copyAsync", *kCopyBox = "a box copy";
constexpr uint64_t kTensorMapTag = 0x70616d2d6c756d65;

// The values of CUtensorMapDataType and CUtensorMapSwizzle.
constexpr int kFloat16 = 6, kFloat32 = 7, kBFloat16 = 9, kTFloat32 = 11;
constexpr int kNoSwizzle = 0, kSwizzle128 = 3;

static_assert(sizeof(TensorMapFields) <= 128);

void land(const SmallCopy &copy) {
  std::memset(copy.to, 0, 16);
  if (copy.bytes != 0)
    std::memcpy(copy.to, copy.from, copy.bytes);
}

void copyAsync(void *to, const void *from, int bytes) {
  toSharedAddress(kCopyAsync, to, 16, 16);
  if (bytes < 0 || bytes > 16)
    fail(llvm::formatv("copyAsync reads 0 to 16 bytes, not {0}", bytes));
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0)
    fail("copyAsync reads from an address that is not aligned to 16 bytes");
  if (bytes != 0)
    requireGlobal(kCopyAsync, from, bytes);
  const SmallCopy copy{to, from, bytes, machine.current->copyBatches};
  if (machine.mode.late)
    machine.current->copies.push_back(copy);
  else
    land(copy);
}

void copyWait(unsigned pending) {
  Thread &thread = *machine.current;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && thread.copyBatches - copy->batch > pending; ++copy)
    land(*copy);
  thread.copies.erase(thread.copies.begin(), copy);
}

void requireOfMap(bool holds, const llvm::Twine &rule) {
  if (!holds)
    fail("cuTensorMapEncodeTiled refuses its arguments: " + rule);
}

void encodeTensorMap(const EncodeCall &call) {
  const bool narrow = call.dataType == kFloat16 || call.dataType == kBFloat16;
  if (call.rank != 3 || call.interleave != 0 || call.fill != 0 ||
      !(narrow || call.dataType == kFloat32 || call.dataType == kTFloat32) ||
      (call.swizzle != kNoSwizzle && call.swizzle != kSwizzle128))
    fail("the emulator takes only tensor maps of three axes of floats, filled with zeros, and "
         "with the 128-byte swizzle or none");
  TensorMapFields map{.tag = kTensorMapTag,
                      .address = static_cast<const std::byte *>(call.address),
                      .elementBytes = narrow ? 2u : 4u,
                      .roundsToTf32 = call.dataType == kTFloat32,
                      .swizzles = call.swizzle == kSwizzle128};

  requireOfMap(reinterpret_cast<uintptr_t>(call.map) % 64 == 0,
               "the map must be aligned to 64 bytes");
  requireOfMap(reinterpret_cast<uintptr_t>(call.address) % 16 == 0,
               "the tensor must be aligned to 16 bytes");
  for (unsigned axis = 0; axis < 3; ++axis) {
    const uint64_t size = map.sizes[axis] = call.sizes[axis];
    const uint32_t box = map.box[axis] = call.box[axis];
    requireOfMap(size >= 1 && size <= uint64_t{1} << 32,
                 "a size must be from 1 to 2^32, not " + llvm::Twine(size));
    requireOfMap(box >= 1 && box <= 256,
                 "a box's size must be from 1 to 256, not " + llvm::Twine(box));
    requireOfMap(call.elementStrides[axis] == 1, "the emulator takes only element strides of 1");
  }
  for (unsigned axis = 0; axis < 2; ++axis) {
    const uint64_t stride = map.strides[axis] = call.strides[axis];
    requireOfMap(stride % 16 == 0 && stride < uint64_t{1} << 40,
                 "a stride must be a multiple of 16 below 2^40, not " + llvm::Twine(stride));
  }
  const unsigned rowBytes = map.box[0] * map.elementBytes;
  requireOfMap(rowBytes % 16 == 0, "a box's row must be a multiple of 16 bytes");
  requireOfMap(!map.swizzles || rowBytes <= 128, "a swizzled box's row has at most 128 bytes");
  if (map.swizzles && rowBytes != 128)
    fail("the emulator takes only swizzled boxes whose rows have 128 bytes");
  requireGlobal("a tensor map", map.address,
                (map.sizes[2] - 1) * map.strides[1] + (map.sizes[1] - 1) * map.strides[0] +
                    map.sizes[0] * map.elementBytes);
  std::memcpy(call.map, &map, sizeof map);
}

uint32_t roundToTf32(uint32_t bits) {
  const bool isNaN = (bits & 0x7fffffff) > 0x7f800000;
  return (isNaN ? 0x7fffffff : bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000;
}

/// The 16 bytes that start at this position of the tensor.
std::array<uint32_t, 4> readUnit(const TensorMapFields &map, int64_t plane, int64_t row,
                                 int64_t column) {
  std::array<uint32_t, 4> words{};
  const auto x = static_cast<uint64_t>(column), y = static_cast<uint64_t>(row),
             z = static_cast<uint64_t>(plane);
  if (x >= map.sizes[0] || y >= map.sizes[1] || z >= map.sizes[2])
    return words;
  std::memcpy(words.data(),
              map.address + z * map.strides[1] + y * map.strides[0] + x * map.elementBytes,
              std::min<uint64_t>(16, (map.sizes[0] - x) * map.elementBytes));
  if (map.roundsToTf32)
    for (uint32_t &word : words)
      word = roundToTf32(word);
  return words;
}

unsigned boxBytes(const TensorMapFields &map) {
  return map.box[0] * map.box[1] * map.box[2] * map.elementBytes;
}

void land(const BoxCopy &copy) {
  const TensorMapFields &map = copy.map;
  unsigned next = copy.to;
  for (int64_t plane = 0; plane < map.box[2]; ++plane)
    for (int64_t row = 0; row < map.box[1]; ++row)
      for (int64_t column = 0; column < map.box[0]; column += 16 / map.elementBytes, next += 16) {
        const auto words =
            readUnit(map, copy.origin[2] + plane, copy.origin[1] + row, copy.origin[0] + column);
        const unsigned address = map.swizzles ? swizzled(next) : next;
        std::memcpy(fromSharedAddress(kCopyBox, *copy.block, address, 16), words.data(), 16);
        markVisible(*copy.block, address);
      }
  updateBarrier(*copy.block, copy.barrier, 0, -static_cast<int>(boxBytes(map)));
}

void copyBox(void *to, const void *map, int plane, int row, int column, void *barrier,
             unsigned blocks) {
  requireCapability(kCopyBox, 90);
  BoxCopy copy{.origin = {column, row, plane}};
  std::memcpy(&copy.map, map, sizeof copy.map);
  if (copy.map.tag != kTensorMapTag)
    fail("the tensor map was never encoded");
  if (static_cast<unsigned>(column) * copy.map.elementBytes % 16 != 0)
    fail(llvm::formatv("a box starts at column {0}, which is not aligned to 16 bytes", column));
  if (blocks > machine.blocks.size())
    fail(llvm::formatv("a box goes to {0} blocks of a cluster of {1}", blocks,
                       machine.blocks.size()));
  copy.to = toSharedAddress(kCopyBox, to, boxBytes(copy.map), 128);
  copy.barrier = toSharedAddress("an mbarrier", barrier, 8, 8);
  for (Block &block : blocks == 0 ? llvm::MutableArrayRef(currentBlock())
                                  : llvm::MutableArrayRef(machine.blocks).take_front(blocks)) {
    copy.block = &block;
    if (machine.mode.late)
      machine.boxCopies.push_back(copy);
    else
      land(copy);
  }
}

} // namespace

bool landAwaitedCopy() {
  const auto copy = llvm::find_if(machine.boxCopies, [](const BoxCopy &copy) {
    return llvm::any_of(copy.block->atMbarriers,
                        [&](const Thread *thread) { return thread->barrier == copy.barrier; });
  });
  if (copy == machine.boxCopies.end())
    return false;
  land(*copy);
  machine.boxCopies.erase(copy);
  return true;
}

void addCopyServices(Services &services) {
  services.copyAsync = copyAsync;
  services.copyCommit = [] { ++machine.current->copyBatches; };
  services.copyWait = copyWait;
  services.copyBox = copyBox;
  services.encodeTensorMap = encodeTensorMap;
}

} // namespace fusec::emulator
