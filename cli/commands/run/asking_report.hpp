#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <thread>

#include "base/signal.hpp"

namespace hallpass::cli {

/// Tells a run's user of each request that waits for approval, since the command only seems to hang meanwhile.
class AskingReport {
 public:
  /// `run` is its name under runs/, or empty if the grant is the server's.
  AskingReport(const std::filesystem::path& state_dir, const std::string& run, std::string grant,
               const std::string& task);
  ~AskingReport();

 private:
  void look();

  const std::filesystem::path server_;
  const std::string grant_;
  const std::string route_;
  const std::string how_to_answer_;
  std::set<std::string> told_;
  const Signal stop_;
  std::thread thread_;
};

}  // namespace hallpass::cli
