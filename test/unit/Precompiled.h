// The headers that dominate the compile time of the unit tests that use no MLIR.
#pragma once

#include "../../cmake/PrecompiledSupport.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
