#include "tests/support/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <utility>

namespace hallpass::test {
namespace {

constexpr int cannot_start = 126;

std::string inherited(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string find_program(const std::string& name) {
  if (name.contains('/')) {
    if (::access(name.c_str(), X_OK) == 0) return std::filesystem::absolute(name);
  } else {
    std::istringstream folders(inherited("PATH"));
    for (std::string folder; std::getline(folders, folder, ':');) {
      const auto candidate = std::filesystem::path(folder) / name;
      if (::access(candidate.c_str(), X_OK) == 0) return std::filesystem::absolute(candidate);
    }
  }
  throw std::runtime_error("cannot find the program " + name);
}

std::vector<std::string> assignments(Environment environment, const std::filesystem::path& home) {
  environment.try_emplace("PATH", inherited("PATH"));
  environment.try_emplace("HOME", home);
  // A sanitizer exits with 1 unless told otherwise, which a test would take for a denial.
  for (const char* name : {"ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"}) {
    environment.try_emplace(name, "exitcode=99:" + inherited(name));
  }
  if (const char* counts = std::getenv("LLVM_PROFILE_FILE")) environment.try_emplace("LLVM_PROFILE_FILE", counts);
  std::vector<std::string> result;
  for (const auto& [name, value] : environment) result.emplace_back(name).append("=").append(value);
  return result;
}

std::vector<char*> pointers(std::vector<std::string>& strings) {
  std::vector<char*> result;
  result.reserve(strings.size() + 1);
  for (std::string& text : strings) result.push_back(text.data());
  result.push_back(nullptr);
  return result;
}

bool redirect(int descriptor, const std::filesystem::path& file, int flags) {
  return ::dup2(::open(file.c_str(), flags | O_CLOEXEC), descriptor) == descriptor;
}

bool limit_descriptors(const Command& command) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return false;
  if (command.hard_descriptor_limit) limit.rlim_max = *command.hard_descriptor_limit;
  if (command.soft_descriptor_limit) limit.rlim_cur = *command.soft_descriptor_limit;
  limit.rlim_cur = std::min(limit.rlim_cur, limit.rlim_max);
  return ::setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

}  // namespace

Process::Process(const Command& command) {
  const auto in = files_ / "in";
  const auto out = files_ / "out";
  const auto err = files_ / "err";
  const auto home = files_ / "home";
  write_file(in, command.input);
  write_file(out, "");
  write_file(err, "");
  std::filesystem::create_directory(home);

  const std::string program = find_program(command.arguments.at(0));
  const auto directory = command.directory.empty() ? home : command.directory;
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> variables = assignments(command.environment, home);
  const std::vector<char*> argv = pointers(arguments);
  const std::vector<char*> envp = pointers(variables);
  const pid_t parent = ::getpid();

  pid_ = ::fork();
  if (pid_ < 0) throw std::runtime_error("cannot fork for " + program);
  if (pid_ > 0) return;

  // Another thread may have held the allocator's lock at the fork, so only system calls from here on.
  const bool prepared = ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent &&
                        redirect(STDIN_FILENO, in, O_RDONLY) && redirect(STDOUT_FILENO, out, O_WRONLY | O_APPEND) &&
                        redirect(STDERR_FILENO, err, O_WRONLY | O_APPEND) && ::chdir(directory.c_str()) == 0 &&
                        limit_descriptors(command) && std::signal(SIGPIPE, SIG_DFL) != SIG_ERR;
  if (prepared) ::execve(program.c_str(), argv.data(), envp.data());
  ::_exit(cannot_start);
}

Process::~Process() {
  if (status_) return;
  signal(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Process::signal(int number) const {
  // Once the program has been waited for, its id may be another's.
  if (!status_) ::kill(pid_, number);
}

std::optional<int> Process::wait(std::chrono::milliseconds longest) {
  const auto deadline = std::chrono::steady_clock::now() + longest;
  while (!status_) {
    int raw = 0;
    if (::waitpid(pid_, &raw, WNOHANG) == pid_) {
      status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
    } else if (std::chrono::steady_clock::now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  return status_;
}

Outcome run(const Command& command, std::chrono::milliseconds longest) {
  Process process(command);
  const std::optional<int> status = process.wait(longest);
  if (!status) throw std::runtime_error(command.arguments[0] + " did not end in time: " + process.err());
  return {.status = *status, .out = process.out(), .err = process.err()};
}

std::filesystem::path hallpass_binary() {
  if (const std::string named = inherited("HALLPASS_BIN"); !named.empty()) return std::filesystem::absolute(named);
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "hallpass";
}

Outcome run_hallpass(std::vector<std::string> arguments, Environment environment) {
  arguments.insert(arguments.begin(), hallpass_binary());
  return run({.arguments = std::move(arguments), .environment = std::move(environment)});
}

}  // namespace hallpass::test
