#pragma once
#include "Plan/LaunchPlan.h"
#include "llvm/Support/Error.h"
namespace fusec {
struct DeclaredParam {
  std::string name;
  ElementType element;
  bool mut, byValue, channelsLast, leading;
  std::vector<std::string> axes;
};
struct Declaration {
  std::string name;
  std::vector<DeclaredParam> params;
  std::vector<std::string> dimNames;
};
struct FrontendOptions;
llvm::Expected<Declaration> declare(llvm::StringRef, llvm::StringRef, const FrontendOptions &);
} // namespace fusec
