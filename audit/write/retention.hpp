#pragma once

#include <map>
#include <set>
#include <stop_token>

#include "audit/read/reader.hpp"
#include "audit/write/unfinished.hpp"
#include "base/files/file.hpp"

namespace hallpass::audit {

/// Replaces a file with its gzip form. On a stop it leaves the file as it was.
Result<void> compress(const Segment& segment, const std::stop_token& stop);

/// Compresses and prunes the files that a log has closed, as far as the options ask for it.
class Retention {
 public:
  /// `run_start` is the first record of this run of the server.
  Retention(Log& log, const Unfinished& unfinished, std::filesystem::path directory, const Clock& clock,
            std::uint64_t run_start)
      : log_(log), unfinished_(unfinished), directory_(std::move(directory)), clock_(clock), run_start_(run_start) {}

  Result<void> tidy(const LogOptions& options, const std::stop_token& stop);

 private:
  using Seqs = std::set<std::uint64_t>;

  Result<std::size_t> count_prunable(const std::vector<Segment>& segments, const LogOptions& options) const;
  Result<void> prune(const std::vector<Segment>& segments, std::size_t count, const LogOptions& options,
                     const std::stop_token& stop);
  Result<Seqs> relied_on_from(std::uint64_t cut, const std::stop_token& stop);
  bool must_stay(const Head& head, std::string_view line, const LogOptions& options) const;
  Result<Seqs> draft_kept(Replacement& kept, const std::vector<Segment>& doomed, const Seqs& relied_on,
                          const LogOptions& options) const;

  Log& log_;
  const Unfinished& unfinished_;
  const std::filesystem::path directory_;
  const Clock& clock_;
  const std::uint64_t run_start_;
  std::map<std::uint64_t, Seqs> earlier_basis_;  ///< For each closed file, what it relies on in earlier files.
};

}  // namespace hallpass::audit
