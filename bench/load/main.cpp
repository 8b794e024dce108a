// The clients of a forward proxy and the origin behind it, on one thread.
//
//   bench_load WORKLOAD CLIENTS PROXY_PORT HOST:ORIGIN_PORT CREDENTIALS_FILE tunnel|plain
//
// It takes one command a line on stdin, and answers each with a line of JSON when nothing is in flight any more.
//
//   once           every client does one unit
//   run SECONDS    every client does unit after unit
//   pace SECONDS   the same, with a pause of a millisecond after each round
//   cut            answers at once, and again when the proxy has closed every connection
//   report         gives the counts and latencies since the last report; the first one ends the warm-up

#include <fmt/core.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <utility>

#include "bench/load/client.hpp"
#include "bench/load/origin.hpp"
#include "bench/system.hpp"

namespace hallpass::bench {
namespace {

constexpr double stall_seconds = 15;
constexpr std::size_t max_opening = 64;

class Commands final : public Watcher {
 public:
  Commands() { watch(STDIN_FILENO, EPOLLIN); }

  void on_events(std::uint32_t /*events*/) override {
    const ssize_t size = read(STDIN_FILENO, scratch().data(), scratch().size());
    if (size <= 0) std::_Exit(0);
    input_.append(scratch().data(), size);
  }

  /// The origin keeps serving meanwhile.
  std::string next() {
    run_until([this] { return input_.ends_with('\n'); }, 3600);
    input_.pop_back();
    return std::exchange(input_, {});
  }

 private:
  std::string input_;
};

void answer(std::string_view fields = {}) {
  fmt::print("{{{}}}\n", fields);
  std::fflush(stdout);
}

class Generator {
 public:
  Generator(Job job, std::size_t clients, std::uint16_t origin_port)
      : job_(std::move(job)), origin_(origin_port), clients_(clients, Client(job_)) {}

  void obey(std::string_view command) {
    const auto seconds = [&] { return leading_number<double>(command.substr(command.find(' ') + 1)); };
    if (command == "report") return report();
    if (command == "cut") return await_cut();
    if (command == "once") {
      once();
    } else if (command.starts_with("run ")) {
      run(seconds());
    } else if (command.starts_with("pace ")) {
      for (const double end = now() + seconds(); now() < end; usleep(1000)) once();
    } else {
      fail(fmt::format("unknown command: {}", command));
    }
    answer();
  }

 private:
  void once() {
    for (Client& client : clients_) {
      run_until([this] { return job_.busy < max_opening; }, stall_seconds);
      client.start();
    }
    run_until([this] { return job_.busy == 0; }, stall_seconds);
  }

  void run(double seconds) {
    job_.end = now() + seconds;
    for (Client& client : clients_) client.start();
    run_until([this] { return job_.busy == 0; }, seconds + stall_seconds);
  }

  void await_cut() {
    job_.expect_cut = true;
    job_.cut = 0;
    answer();
    run_until([this] { return job_.cut == clients_.size(); }, stall_seconds);
    job_.expect_cut = false;
    answer(fmt::format(R"("last_close":{:.6f})", now()));
  }

  /// The origin must have seen what the clients believe happened: no reply from a cache, and no denial let through.
  bool origin_agrees() const {
    if (job_.workload == Workload::http) return origin_.requests == job_.latencies.size();
    return origin_.connections == (job_.workload == Workload::deny ? 0 : job_.connections);
  }

  void report() {
    std::vector<double>& sorted = job_.latencies;
    if (sorted.empty()) fail("nothing was done");
    if (!origin_agrees()) fail("the origin did not see what the clients did");
    std::ranges::sort(sorted);
    const auto percentile = [&](std::size_t rank) { return sorted[(sorted.size() - 1) * rank / 100]; };
    answer(fmt::format(R"("units":{},"p50":{:.9f},"p99":{:.9f},"max":{:.9f})", sorted.size(), percentile(50),
                       percentile(99), sorted.back()));
    sorted.clear();
    job_.connections = origin_.connections = origin_.requests = 0;
    job_.compare_downloads = false;
  }

  Job job_;
  Origin origin_;
  std::vector<Client> clients_;
};

std::vector<std::string> read_lines(const std::string& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  if (lines.empty()) fail("nothing in " + path);
  return lines;
}

[[noreturn]] void serve(const std::vector<std::string>& arguments) {
  const std::map<std::string, Workload> workloads{{"connect", Workload::connect},
                                                  {"http", Workload::http},
                                                  {"bulk", Workload::bulk},
                                                  {"stream", Workload::stream},
                                                  {"deny", Workload::deny}};
  if (arguments.size() != 6 || !workloads.contains(arguments[0])) {
    fail("usage: bench_load WORKLOAD CLIENTS PROXY_PORT HOST:ORIGIN_PORT CREDENTIALS_FILE tunnel|plain");
  }
  Job job{.workload = workloads.at(arguments[0]),
          .proxy_port = leading_number<std::uint16_t>(arguments[2]),
          .authority = arguments[3],
          .credentials = read_lines(arguments[4]),
          .tunnel = arguments[5] == "tunnel"};
  const auto origin_port = leading_number<std::uint16_t>(job.authority.substr(job.authority.find(':') + 1));
  Generator generator(std::move(job), leading_number<std::size_t>(arguments[1]), origin_port);
  Commands commands;
  answer();
  for (;;) generator.obey(commands.next());
}

}  // namespace
}  // namespace hallpass::bench

int main(int argc, char** argv) { hallpass::bench::serve({argv + 1, argv + argc}); }
