// Lets a Python test judge a case folder in its own process, with the TorchScript source of the command line.
#include "golden/suite/cases.h"

extern "C" const char* judge_case(const char* folder) {
  static std::string result;
  result = encode(milrun::golden::run_case(folder, {.run = {.session = {.threads = 2}}}, milrun::golden::libtorch()));
  return result.c_str();
}
