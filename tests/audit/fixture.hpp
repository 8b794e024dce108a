#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "audit/read/reader.hpp"
#include "audit/read/search.hpp"
#include "audit/record/records.hpp"
#include "tests/support/files.hpp"
#include "tests/support/manual_clock.hpp"

namespace hallpass::audit {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;

/// The value, or a failed test that shows the error.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <class T>
std::string error_of(const Result<T>& result) {
  return result ? "no error" : result.error();
}

template <class Condition>
bool eventually(Condition condition) {
  for (int i = 0; i < 2000; ++i, std::this_thread::sleep_for(10ms)) {
    if (condition()) return true;
  }
  return false;
}

/// Stands in for a full disk: no file of this process can grow past `size`.
class SizeLimit {
 public:
  explicit SizeLimit(std::uint64_t size) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{size, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~SizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }
  SizeLimit(const SizeLimit&) = delete;
  SizeLimit& operator=(const SizeLimit&) = delete;

 private:
  rlimit before_{};
  void (*handler_)(int);
};

class LogFixture : public testing::Test {
 protected:
  void start() {
    log.reset();
    log = must(Log::open(directory, options, clock));
  }

  /// As a request does: enters the batch, and waits to hear whether it is written.
  bool write(const Batch& batch) const {
    const std::uint64_t end = log->enter(batch) + batch.count;
    const auto heard = std::make_shared<std::promise<void>>();
    log->when_written([heard] { heard->set_value(); });
    heard->get_future().wait();
    return log->is_written(end);
  }

  /// Writes `count` records, a millisecond apart.
  void fill(int count) {
    for (int i = 0; i < count; ++i) {
      clock.advance(1ms);
      ASSERT_TRUE(write(server_record("filler", std::string(100, 'x'))));
    }
  }

  std::vector<std::string> lines(const Query& query = {}) const {
    std::vector<std::string> found;
    must(search(directory, query, [&](std::string_view line) {
      found.emplace_back(line);
      return true;
    }));
    return found;
  }

  void expect_no_gaps() const {
    std::uint64_t expected = 0;
    for (const std::string& line : lines()) ASSERT_EQ(parse_head(line).value_or(Head{}).seq, expected++);
  }

  std::filesystem::path newest_file() const { return must(list_segments(directory)).back().path; }

  test::TempDir state;
  std::filesystem::path directory = state / "audit";
  test::ManualClock clock;
  LogOptions options;
  std::unique_ptr<Log> log;
};

}  // namespace hallpass::audit
