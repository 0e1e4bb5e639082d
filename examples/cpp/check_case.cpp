// Runs the model of a case folder through the installed library, and judges it against the expected outputs.
#include <milrun/milrun.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: check_case FOLDER");
  const std::filesystem::path folder = argv[1];
  milrun::Model model(folder / "model.mlpackage");
  const milrun::Arrays inputs = milrun::load_arrays(folder / "inputs.npz");
  for (const milrun::Array& output : model.predict(inputs)) {
    std::cout << output.name << ": " << output.values.size() << " values\n";
  }
  const milrun::ParityReport report = model.parity(inputs, milrun::load_arrays(folder / "expected.npz"));
  std::cout << report.text;
  return report.passed ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 2;
}
