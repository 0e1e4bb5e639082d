#include "cli/app.h"

int main(int argc, char** argv) { return milrun::cli::run(argc, argv, milrun::golden::libtorch()); }
