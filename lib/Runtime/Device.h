// The three ways to run a program.
#pragma once

#include <cstdint>

namespace fusec {

enum class Device : uint8_t { Any, Cuda, Emulator, Reference };

} // namespace fusec
