// Keeps the cost model's weights true to timed kernels.

#include "Messages.h"
#include "Steps.h"

#include "llvm/Support/InitLLVM.h"

using namespace llvm;
using namespace fusec;

constexpr StringLiteral kUsage =
    R"(usage: fusec-fit collect SPEC... -o CORPUS   time each spec's best schedules
           [--precision MODE] [--candidates N] [--seed N]
       fusec-fit fit CORPUS Rates.def        fit the weights, and write them into the table
       fusec-fit regret CORPUS               judge the weights on the layers that no fit sees
)";

int main(int argc, char **argv) {
  const InitLLVM init(argc, argv);
  const StringRef command = argc > 1 ? argv[1] : "";
  if (command == "regret" && argc == 3)
    return report(fit::judge(argv[2], ""));
  if (command == "fit" && argc == 4)
    return report(fit::judge(argv[2], argv[3]));
  if (command != "collect") {
    errs() << kUsage;
    return 2;
  }
  std::string tune = "tune";
  argv[1] = tune.data();
  Expected<Request> request = parseCommandLine(argc, argv);
  return report(request ? fit::collect(*request) : request.takeError());
}
