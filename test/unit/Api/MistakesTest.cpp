// What a caller can get wrong, and what each mistake is told.

#include "Devices.h"

namespace fusec::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

auto badArgument(const std::string &text) { return refuses(FUSEC_ERROR_ARGUMENT, text); }

class Mistakes : public testing::Test {
protected:
  const Kernel kernel{"kernel add(x: f32[N, 3], y: f32[N, 3]) { return x + y }",
                      Options().set("device", "reference")};
  const Memory memory = Memory::poisoned(18 * sizeof(float), kHost);
  const Tensor x = memory.view({2, 3}), y = memory.view({2, 3}, {}, 6),
               out = memory.view({2, 3}, {}, 12);
  const Plan plan = kernel.plan({x, y});
};

TEST_F(Mistakes, InASpec) {
  EXPECT_THAT(
      [] { Kernel("kernel k(x: f32[N]) {\n  return rleu(x)\n}", Options().set("file_name", "a")); },
      refuses(FUSEC_ERROR_SPEC, "a:2:10: error: "));
  EXPECT_THAT([] { Kernel(""); }, refuses(FUSEC_ERROR_SPEC, "<spec>:1:1: error: "));
}

TEST_F(Mistakes, InOptions) {
  EXPECT_THAT([] { Options().set("precison", "f32"); }, badArgument("unknown option 'precison'"));
  EXPECT_THAT([] { Options().set("precision", "f64"); }, badArgument("f32, tf32 or ieee"));
  EXPECT_THAT([] { Options().set("arch", "sm_70"); }, badArgument("sm_80, sm_86"));
  EXPECT_THAT([] { Options().set("device", "cuda:x"); }, badArgument("unknown device 'cuda:x'"));
  EXPECT_THAT([] { Options().set("tuning", "absent"); }, badArgument("cannot read 'absent'"));
}

TEST_F(Mistakes, InParameters) {
  auto planning = [&](const Tensor &second) { return [=, this] { kernel.plan({x, second}); }; };
  EXPECT_THAT([&] { kernel.plan({x}); }, badArgument("add has 2 parameters; found 1"));
  EXPECT_THAT(planning(memory.view({4, 3})),
              badArgument("'y' has shape [4, 3]; expected [N = 2, 3]"));
  EXPECT_THAT(planning(memory.view({6})), badArgument("'y' has shape [6]; expected 2 axes"));
  EXPECT_THAT(planning(memory.view({-2, 3})), badArgument("'y' has a negative size"));
  EXPECT_THAT(planning({nullptr, {2, 3}, kHost, kBF16}),
              badArgument("'y' has the element type bf16; expected f32"));
  EXPECT_THAT(planning({nullptr, {2, 3}, cuda(1)}),
              badArgument("'y' is on cuda:1; expected it in host memory"));
}

TEST_F(Mistakes, InSizes) {
  const Tensor huge = memory.view({int64_t{1} << 61, 3});
  EXPECT_THAT([&] { kernel.plan({huge, huge}); }, badArgument("too large"));
}

TEST_F(Mistakes, InALaunch) {
  auto into = [&](const Tensor &result) { return [=, this] { plan.launch({x, y}, {result}); }; };
  EXPECT_THAT(into(out), testing::Not(testing::Throws<Error>()));
  EXPECT_THAT(into(memory.view({1, 3})), badArgument("has shape [1, 3]; the plan is for [2, 3]"));
  EXPECT_THAT(into(plan.result(0)), badArgument("'out' has no data"));
  EXPECT_THAT(into(memory.view({2, 3}, {}, 11)), badArgument("'out' is written, but overlaps 'y'"));
  EXPECT_THAT(into(memory.view({2, 3}, {2, 1}, 12)), badArgument("its elements overlap"));
  EXPECT_THAT(into(memory.view({2, 3}, {INT64_MAX, 1})), badArgument("leave the address space"));
  EXPECT_THAT([&] { plan.launch({x, y}, {out, out}); }, badArgument("add has 1 result; found 2"));
}

TEST_F(Mistakes, NullPointers) {
  fusec_kernel *made = kernel.get();
  EXPECT_EQ(fusec_compile(nullptr, 1, nullptr, &made), FUSEC_ERROR_ARGUMENT);
  EXPECT_STREQ(fusec_last_error(), "the argument 'source' is NULL");
  EXPECT_EQ(made, nullptr);
  EXPECT_EQ(fusec_launch(nullptr, nullptr, 0, nullptr, 0, 0, nullptr, 0, nullptr),
            FUSEC_ERROR_ARGUMENT);
  EXPECT_EQ(fusec_kernel_param(kernel.get(), 2), nullptr);
  EXPECT_EQ(fusec_plan_result(nullptr, 0), nullptr);
  fusec_plan_destroy(nullptr);
}

TEST_F(Mistakes, AGpuThatIsNotThere) {
  const Tensor far(nullptr, {2}, cuda(99));
  EXPECT_THAT([&] { Kernel(kTwice).plan({far}); },
              refuses(FUSEC_ERROR_UNAVAILABLE, hasGpu() ? "there is no GPU 99" : "NVIDIA driver"));
}

TEST(Describes, ParametersAndResults) {
  const Kernel kernel(
      R"(
    const K = 1
    kernel first(x: f32[N]) { return x }
    kernel second(x: bf16[N, C, H, W], mut count: f32[], by: f32) {
      count = count + by
      return x |> max_pool2d(K) |> channels_last, sum(x)
    })",
      Options().set("kernel", "second").set("device", "reference").define("K", "2"));
  EXPECT_EQ(kernel.name(), "second");
  ASSERT_EQ(kernel.paramCount(), 3U);
  EXPECT_STREQ(kernel.param(1).name, "count");
  EXPECT_EQ(kernel.param(0).dtype.code, kDLBfloat);
  EXPECT_EQ(kernel.param(1).kind, FUSEC_PARAM_MUT_TENSOR);
  EXPECT_EQ(kernel.param(2).kind, FUSEC_PARAM_SCALAR);

  const Tensor number(nullptr, {}, kHost);
  const Plan plan = kernel.plan({Tensor(nullptr, {2, 3, 8, 10}, kHost, kBF16), number, number});
  ASSERT_EQ(plan.resultCount(), 2U);
  EXPECT_THAT(plan.result(0).shape(), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(plan.result(0).strides(), ElementsAre(60, 1, 15, 3));
  EXPECT_EQ(plan.result(1).bytes(), 2U);
}

TEST(Describes, TheStandaloneFileWithoutAGpu) {
  const Kernel kernel(kTwice);
  EXPECT_THAT(kernel.text(), HasSubstr("__global__"));
  EXPECT_THAT(kernel.text(FUSEC_TEXT_HEADER), HasSubstr("size_t twice_workspace_bytes("));
}

} // namespace
} // namespace fusec::test
