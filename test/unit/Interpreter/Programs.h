// Small programs and calls for the interpreter's tests.
#pragma once

#include "Interpreter/Interpreter.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include <gtest/gtest.h>

#include <regex>

namespace fusec {

/// A program of one parameter `%x` and one result `%y`, and the open dimension `s0`. Types are
/// written without `!fuse.tensor`.
class ProgramTest : public testing::Test {
protected:
  fuse::ProgramOp parse(llvm::StringRef from, llvm::StringRef to, llvm::StringRef body,
                        llvm::StringRef precision = "f32") {
    context.loadDialect<fuse::FuseDialect>();
    std::string ops = std::regex_replace(body.str(), std::regex("<\\["), "!fuse.tensor<[");
    std::string text = llvm::formatv(R"(
      fuse.program "test" {3} #fuse.signature<dims [#fuse.dim<name = "N", usual = 4>]
          params [#fuse.port<name = "x", type = {0}>] results [#fuse.port<name = "y", type = {1}>]> {{
      ^bb0(%x: !fuse.tensor{0}):
        {2}
        fuse.yield %y : !fuse.tensor{1}
      })",
                                     from, to, ops, precision);
    module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
    if (!module)
      llvm::report_fatal_error("a test's program does not parse");
    return *module->getOps<fuse::ProgramOp>().begin();
  }

  static HostCall callWith(std::vector<double> x, int64_t open = 0,
                           ElementType element = ElementType::F32) {
    auto count = static_cast<int64_t>(x.size());
    return {.params = {toHostTensor({{count}, std::move(x), element})}, .dims = {open}};
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

} // namespace fusec
