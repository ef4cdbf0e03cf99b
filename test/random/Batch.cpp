// Does `fusec run` for each line of tab-separated arguments on standard input, and ends each answer
// with its exit status. Making a CUDA context takes longer than most small programs do.

#include "Commands.h"

#include "llvm/Support/InitLLVM.h"

#include <iostream>

using namespace llvm;
using namespace fusec;

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<char *> words = {argv[0], line.data()};
    for (char &letter : line) {
      if (letter == '\t') {
        letter = '\0';
        words.push_back(&letter + 1);
      }
    }
    Expected<Request> request = parseCommandLine(static_cast<int>(words.size()), words.data());
    const int status = report(request ? runCommand(*request) : request.takeError());
    outs() << "exit status " << status << "\n";
    outs().flush();
  }
}
