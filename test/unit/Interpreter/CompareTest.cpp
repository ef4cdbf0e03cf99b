#include "Interpreter/Compare.h"

#include "Programs.h"

#include <cmath>
#include <random>

namespace fusec {
namespace {

constexpr double kInfinity = INFINITY, kNaN = NAN;

class Compare : public ProgramTest {
protected:
  static Comparison check(fuse::ProgramOp program, const HostCall &call, std::vector<double> found,
                          bool rewritten = false) {
    HostCall after = call;
    after.results = {toHostTensor({{}, std::move(found), call.params[0].element})};
    return llvm::cantFail(checkCall(program, call, after, rewritten))[0];
  }

  fuse::ProgramOp parseMap(llvm::StringRef function, llvm::StringRef precision = "f32",
                           const std::string &type = "<[2], f32>") {
    return parse(type, type,
                 llvm::formatv(R"(%y = fuse.map "{0}"(%x) : {1} -> {1})", function, type).str(),
                 precision);
  }

  static std::vector<double> noise(size_t count, double centre) {
    std::mt19937 bits(7);
    std::vector<double> values(count);
    for (double &value : values)
      value = centre + static_cast<double>(bits()) * 0x1p-31 - 1;
    return values;
  }
};

TEST_F(Compare, HoldsEachModeToItsBound) {
  HostCall call = callWith({3, 4});
  EXPECT_EQ(check(parseMap("abs"), call, {3, 4.00001}).describe(),
            "y: error 2.0e-06, at most 3.0e-06");
  EXPECT_EQ(check(parseMap("abs"), call, {3, 4.00002}).describe(),
            "y: error 4.0e-06, more than 3.0e-06; element 1 is 4.00002003, expected 4");
  EXPECT_FALSE(check(parseMap("abs", "ieee"), call, {3, 4.00002}).passed());
  EXPECT_TRUE(check(parseMap("abs", "tf32"), call, {3, 4.004}).passed());
  EXPECT_FALSE(check(parseMap("abs", "tf32"), call, {3, 4.006}).passed());
}

TEST_F(Compare, AllowsTwiceTheErrorOf16Bits) {
  auto program = parseMap("square", "f32", "<[2], bf16>");
  HostCall call = callWith({17, 1}, 0, ElementType::BF16);
  EXPECT_TRUE(check(program, call, {290, 1}).passed());
  EXPECT_FALSE(check(program, call, {292, 1}).passed());
}

TEST_F(Compare, ALuckyRoundingSetsNoBoundButAnExactResultDoes) {
  // 1.9921875 squared is 3.96881, which bfloat16 nearly holds; the next value is 3.984375.
  HostCall call = callWith({1.9921875, 4}, 0, ElementType::BF16);
  EXPECT_TRUE(check(parseMap("square", "f32", "<[2], bf16>"), call, {3.984375, 16}).passed());
  EXPECT_FALSE(check(parseMap("abs", "f32", "<[2], bf16>"), call, {2, 4}).passed());
}

TEST_F(Compare, AllowsWhatPyTorchLosesInTheTailOfGelu) {
  HostCall call = callWith({-4, -4});
  constexpr double kExact = -1.2668496733e-4;
  EXPECT_TRUE(check(parseMap("gelu"), call, {kExact, kExact * 1.0001}).passed());
  EXPECT_FALSE(check(parseMap("gelu"), call, {kExact, kExact * 1.01}).passed());
}

TEST_F(Compare, ACastMayGoEitherWayOnlyNextToATie) {
  auto program = parseMap("round_f16");
  EXPECT_TRUE(check(program, callWith({2049.001, 1}), {2048, 1}).passed());
  EXPECT_TRUE(check(program, callWith({2049.001, 1}), {2050, 1}).passed());
  EXPECT_FALSE(check(program, callWith({2049.1, 1}), {2048, 1}).passed());
}

TEST_F(Compare, NonFiniteValuesMustMatch) {
  auto program = parseMap("neg");
  HostCall call = callWith({kInfinity, kNaN});
  EXPECT_TRUE(check(program, call, {-kInfinity, kNaN}).passed());
  EXPECT_EQ(check(program, call, {kInfinity, kNaN}).describe(),
            "y: 1 of its elements differs in NaN or infinity; element 0 is inf, expected -inf");
  EXPECT_FALSE(check(program, call, {kNaN, kNaN}).passed());
  EXPECT_TRUE(check(program, call, {kNaN, kNaN}, /*rewritten=*/true).passed());
  EXPECT_FALSE(check(program, call, {kInfinity, kNaN}, /*rewritten=*/true).passed());
  EXPECT_FALSE(check(program, call, {-kInfinity, kInfinity}, /*rewritten=*/true).passed());
  EXPECT_FALSE(check(program, call, {-kInfinity, 0}, /*rewritten=*/true).passed());
  EXPECT_FALSE(check(program, callWith({1, 2}), {-1, kNaN}, /*rewritten=*/true).passed());
}

TEST_F(Compare, ExcusesOverflow) {
  EXPECT_TRUE(check(parseMap("exp"), callWith({100, 0}), {kInfinity, 1}).passed());
  EXPECT_FALSE(check(parseMap("exp"), callWith({80, 0}), {kInfinity, 1}).passed());
}

TEST_F(Compare, TakesFloat32sValueWhereOnlyFloat64Overflows) {
  // The square overflows in float32, so the quotient is 0. In float64 the last step overflows.
  auto program = parse("<[2], f32>", "<[2], f32>", R"(
    %square = fuse.map "mul"(%x, %x) : <[2], f32>, <[2], f32> -> <[2], f32>
    %small = fuse.map "div"(%x, %square) : <[2], f32>, <[2], f32> -> <[2], f32>
    %one = fuse.map "mul"(%small, %x) : <[2], f32>, <[2], f32> -> <[2], f32>
    %large = fuse.map "mul"(%one, %x) : <[2], f32>, <[2], f32> -> <[2], f32>
    %y = fuse.map "exp"(%large) : <[2], f32> -> <[2], f32>)");
  EXPECT_TRUE(check(program, callWith({1e30, 1e30}), {1, kInfinity}).passed());
  EXPECT_FALSE(check(program, callWith({1e30, 1e30}), {2, kInfinity}).passed());
}

TEST_F(Compare, ATrueZeroMustBeZero) {
  EXPECT_TRUE(check(parseMap("relu"), callWith({-1, -2}), {0, 0}).passed());
  EXPECT_FALSE(check(parseMap("relu"), callWith({-1, -2}), {0, 1e-20}).passed());
}

TEST_F(Compare, ACancelledResultIsHeldToWhatCancelled) {
  auto program = parse("<[4096], f32>", "<[1], f32>", R"(
    %n, %mean, %m2 = fuse.reduce "moments"(%x) over [0] : <[4096], f32> -> <[1], f32>, <[1], f32>, <[1], f32>
    %centred = fuse.map "sub"(%x, %mean) : <[4096], f32>, <[1], f32> -> <[4096], f32>
    %sum = fuse.reduce "sum"(%centred) over [0] : <[4096], f32> -> <[1], f32>
    %y = fuse.map "div"(%sum, %n) : <[1], f32>, <[1], f32> -> <[1], f32>)");
  HostCall call = callWith(noise(4096, 2));
  Comparison near = check(program, call, {4e-6});
  EXPECT_TRUE(near.passed() && near.cancelled) << near.describe();
  EXPECT_FALSE(check(program, call, {2e-5}).passed());
}

TEST_F(Compare, TheDistanceFromAMaximumIsNoExcuse) {
  auto program = parse("<[2], f32>", "<[2], f32>", R"(
    %top = fuse.reduce "max"(%x) over [0] : <[2], f32> -> <[1], f32>
    %below = fuse.map "sub"(%x, %top) : <[2], f32>, <[1], f32> -> <[2], f32>
    %y = fuse.map "exp"(%below) : <[2], f32> -> <[2], f32>)");
  HostCall call = callWith({1e7, 2e7});
  EXPECT_TRUE(check(program, call, {0, 1}).passed());
  EXPECT_FALSE(check(program, call, {0, 1.5}).passed());
}

TEST_F(Compare, AnEqualityIsNoExcuse) {
  auto program = parse("<[2], f32>", "<[2], f32>", R"(
    %zero = fuse.map "sub"(%x, %x) : <[2], f32>, <[2], f32> -> <[2], f32>
    %y = fuse.map "eq"(%zero, %zero) : <[2], f32>, <[2], f32> -> <[2], f32>)");
  HostCall call = callWith({3, 5});
  EXPECT_TRUE(check(program, call, {1, 1}).passed());
  EXPECT_FALSE(check(program, call, {0, 1}).passed());
}

TEST_F(Compare, TermsOfRandomSignAreNoExcuse) {
  auto program =
      parse("<[16, 4096], f32>", "<[16, 1], f32>",
            R"(%y = fuse.reduce "sum"(%x) over [1] : <[16, 4096], f32> -> <[16, 1], f32>)");
  HostCall call = callWith(noise(size_t{16} * 4096, 0));
  std::vector<double> found = llvm::cantFail(interpret(program, call))[0].values;
  for (double &value : found)
    value *= 1 + 5e-6;
  Comparison result = check(program, call, found);
  EXPECT_FALSE(result.passed() || result.cancelled) << result.describe();
}

TEST_F(Compare, RefusesOutputsOfTheWrongSize) {
  HostCall call = callWith({1, 2}), after = call;
  EXPECT_EQ(toString(checkCall(parseMap("neg"), call, after).takeError()),
            "found 0 outputs, expected 1");
  after.results = callWith({1}).params;
  EXPECT_EQ(toString(checkCall(parseMap("neg"), call, after).takeError()),
            "'y' has 1 elements, expected 2");
}

} // namespace
} // namespace fusec
