#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/files.hpp"

namespace hallpass::test {

using Environment = std::map<std::string, std::string>;

struct Command {
  std::vector<std::string> arguments;  ///< The first is the program: a path, or a name on PATH.
  Environment environment;             ///< Added to PATH, an empty HOME and the sanitizers' options.
  std::filesystem::path directory;     ///< Empty: that HOME.
  std::string input;
  std::optional<unsigned> soft_descriptor_limit;
  std::optional<unsigned> hard_descriptor_limit;
};

struct Outcome {
  int status = 0;  ///< The exit status, or 128 plus the signal that ended the program.
  std::string out;
  std::string err;
};

/// A program in the background. It is killed with this object, and when the thread that started it ends.
class Process {
 public:
  explicit Process(const Command& command);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  bool running() { return !wait(std::chrono::milliseconds(0)); }
  /// The status as in Outcome, or nothing if the program still runs after `longest`.
  std::optional<int> wait(std::chrono::milliseconds longest);

  /// What the program has written so far.
  std::string out() const { return read_file(files_ / "out"); }
  std::string err() const { return read_file(files_ / "err"); }

 private:
  TempDir files_;
  pid_t pid_ = -1;
  std::optional<int> status_;
};

/// Runs a program to its end. Throws if it is not there or outlasts `longest`.
Outcome run(const Command& command, std::chrono::milliseconds longest = std::chrono::seconds(60));

/// $HALLPASS_BIN, or the program in the folder above the test program's.
std::filesystem::path hallpass_binary();
Outcome run_hallpass(std::vector<std::string> arguments, Environment environment = {});

}  // namespace hallpass::test
