#include "../Scalar/DeviceOnHost.h"
#include "Programs.h"

#include <gmock/gmock.h>

#include <numeric>

namespace fusec {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;

constexpr double kInfinity = INFINITY;

class Interpreter : public ProgramTest {
protected:
  static std::vector<double> run(fuse::ProgramOp program, const HostCall &call,
                                 Arithmetic arithmetic = Arithmetic::Float64) {
    return llvm::cantFail(interpret(program, call, arithmetic))[0].values;
  }
};

TEST_F(Interpreter, StackedViewsKeepTheirOwnFills) {
  auto program = parse("<[2], f32>", "<[6], f32>", R"(
    %a = fuse.view %x at affine_map<(d0) -> (d0 - 1)> fill 7.0 : <[2], f32> -> <[4], f32>
    %y = fuse.view %a at affine_map<(d0) -> (4 - d0)> fill 9.0 : <[4], f32> -> <[6], f32>)");
  EXPECT_THAT(run(program, callWith({1, 2})), ElementsAre(9, 7, 2, 1, 7, 9));
}

TEST_F(Interpreter, DividesByOpenSizes) {
  auto program = parse("<[2, s0], f32>", "<[s0 * 2], f32>", R"(
    %t = fuse.view %x at affine_map<(d0, d1) -> (d1, d0)> : <[2, s0], f32> -> <[s0, 2], f32>
    %f = fuse.view %t at affine_map<(d0) -> (d0 floordiv 2, d0 mod 2)> : <[s0, 2], f32> -> <[s0 * 2], f32>
    %y = fuse.view %f at affine_map<(d0)[s0] -> ((d0 + s0) mod (s0 * 2))> : <[s0 * 2], f32> -> <[s0 * 2], f32>)");
  EXPECT_THAT(run(program, callWith({0, 1, 2, 3, 4, 5}, 3)), ElementsAre(4, 2, 5, 0, 3, 1));
  EXPECT_THAT(run(program, callWith({}, 0)), ElementsAre());
}

TEST_F(Interpreter, AViewThatLeavesItsSourceWithoutAFillGivesNaN) {
  auto program =
      parse("<[2], f32>", "<[2], f32>",
            "%y = fuse.view %x at affine_map<(d0) -> (d0 + 1)> : <[2], f32> -> <[2], f32>");
  EXPECT_THAT(run(program, callWith({1, 2})), ElementsAre(2, IsNan()));
}

TEST_F(Interpreter, ConvolvesRowsLongerThanAStrip) {
  auto program = parse("<[s0], f32>", "<[s0, 1], f32>", R"(
    %windows = fuse.view %x at affine_map<(d0, d1) -> (d0 + d1 - 1)> fill 0.0 : <[s0], f32> -> <[s0, 3], f32>
    %w = fuse.iota affine_map<(d0, d1) -> (d1 + 1)> : <[1, 3], f32>
    %y = fuse.contract %windows, %w over [1] : <[s0, 3], f32>, <[1, 3], f32> -> <[s0, 1], f32>)");
  std::vector<double> x(100003), expected;
  std::iota(x.begin(), x.end(), 0);
  for (double i : x)
    expected.push_back((i > 0 ? i - 1 : 0) + 2 * i + (i < x.back() ? 3 * (i + 1) : 0));
  EXPECT_EQ(run(program, callWith(x, std::ssize(x))), expected);
}

TEST_F(Interpreter, DeadTermsAreNotZeros) {
  auto program = parse("<[1, 3], f32>", "<[3, 1], f32>", R"(
    %w = fuse.iota affine_map<(d0, d1) -> (d0 + 1)> : <[3, 1], f32>
    %y = fuse.contract %x, %w over [1] live affine_set<(d0, d1) : (d0 - d1 >= 0)>
        : <[1, 3], f32>, <[3, 1], f32> -> <[3, 1], f32>)");
  EXPECT_THAT(run(program, callWith({1, 2, kInfinity})), ElementsAre(1, 6, kInfinity));
}

TEST_F(Interpreter, MergesStates) {
  auto program = parse("<[2, s0], f32>", "<[1, 1], f32>", R"(
    %n, %mean, %m2 = fuse.reduce "moments"(%x) over [1]
        : <[2, s0], f32> -> <[2, 1], f32>, <[2, 1], f32>, <[2, 1], f32>
    %count, %centre, %y = fuse.reduce "moments"(%n, %mean, %m2) over [0]
        : <[2, 1], f32>, <[2, 1], f32>, <[2, 1], f32> -> <[1, 1], f32>, <[1, 1], f32>, <[1, 1], f32>)");
  std::vector<double> x(5000);
  std::iota(x.begin(), x.end(), 1e6);
  EXPECT_NEAR(run(program, callWith(x, 2500))[0], 5000 * (5000.0 * 5000 - 1) / 12, 1e-2);
  EXPECT_THAT(run(program, callWith({}, 0)), ElementsAre(0));
}

TEST_F(Interpreter, DrawsTheDevicesNumbers) {
  auto program =
      parse("<[1], f32>", "<[2], f32>",
            "%y = fuse.random affine_map<(d0) -> (d0 + 5000000000)> stream 3 : <[2], f32>");
  HostCall call = callWith({0});
  call.seed = 42;
  EXPECT_THAT(run(program, call), ElementsAre(device::uniformRandom(42, 3, 5000000000),
                                              device::uniformRandom(42, 3, 5000000001)));
}

TEST_F(Interpreter, RoundsAsTheModeDoes) {
  const char *square = "%y = fuse.contract %x, %x over [0] : <[1], f32>, <[1], f32> -> <[1], f32>";
  HostCall call = callWith({4097});
  auto f32 = parse("<[1], f32>", "<[1], f32>", square);
  EXPECT_EQ(run(f32, call)[0], 16785409);
  EXPECT_EQ(run(f32, call, Arithmetic::Mode)[0], 16785408);
  EXPECT_EQ(run(parse("<[1], f32>", "<[1], f32>", square, "tf32"), call, Arithmetic::Mode)[0],
            1 << 24);

  auto bf16 = parse("<[1], bf16>", "<[1], bf16>",
                    R"(%y = fuse.map "square"(%x) : <[1], bf16> -> <[1], bf16>)");
  call = callWith({17}, 0, ElementType::BF16);
  EXPECT_EQ(run(bf16, call)[0], 289);
  EXPECT_EQ(run(bf16, call, Arithmetic::Mode)[0], 288);
}

TEST_F(Interpreter, RefusesACallThatDoesNotFit) {
  auto program = parse("<[s0], f32>", "<[s0], f32>",
                       R"(%y = fuse.map "neg"(%x) : <[s0], f32> -> <[s0], f32>)");
  auto refusal = [&](const HostCall &call) {
    return toString(interpret(program, call).takeError());
  };
  EXPECT_EQ(refusal(callWith({1, 2}, 3)), "the parameter 'x' has 8 bytes, expected 12");
  EXPECT_EQ(refusal(callWith({}, -1)), "the dimension 'N' is -1, expected 0 or more");
  EXPECT_THAT(refusal(callWith({1}, 1, ElementType::F16)), HasSubstr("element type"));
  EXPECT_EQ(refusal({.dims = {1}}), "found 0 parameters, expected 1");
  EXPECT_EQ(refusal({}), "found 0 open dimensions, expected 1");
}

TEST_F(Interpreter, WindowsCostWorkButNoMemory) {
  auto program = parse("<[s0], f32>", "<[s0, 1], f32>", R"(
    %windows = fuse.view %x at affine_map<(d0, d1) -> (d0 + d1)> fill 0.0 : <[s0], f32> -> <[s0, 1000], f32>
    %y = fuse.reduce "sum"(%windows) over [1] : <[s0, 1000], f32> -> <[s0, 1], f32>)");
  InterpreterCost cost = estimateCost(program, {int64_t{1} << 60});
  EXPECT_EQ(cost.bytes, 2 * 8 * 0x1p60);
  EXPECT_NEAR(cost.operations / 0x1p60, 1000, 5);
}

} // namespace
} // namespace fusec
