#include "audit/read/merge.hpp"

#include <fmt/core.h>

#include <map>

#include "audit/read/reader.hpp"
#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

/// One log, and its next line that meets the query.
struct Strand {
  std::vector<Segment> segments;
  std::unique_ptr<Reader> reader;  ///< From when the log's time has come.
  std::string_view line;

  /// Gives the time of the new line; nothing at the end.
  std::optional<std::string> advance(const Query& query, const std::string& until, std::string& fault) {
    if (!reader) {
      reader = std::make_unique<Reader>(std::move(segments));
      if (query.since) reader->seek(*query.since);
    }
    while (const auto next = reader->next()) {
      line = *next;
      const auto head = parse_head(line);
      if (head && !until.empty() && head->time >= until) break;
      if (head && !((query.type.empty() || head->type == query.type) && matches(query, line))) continue;
      if (head && parse_record(line)) return std::string(head->time);
      fault = fmt::format("{} holds a line that is not a record", reader->segment().path.native());
    }
    if (!reader->error().empty()) fault = reader->error();
    reader.reset();
    return std::nullopt;
  }
};

}  // namespace

std::vector<std::string> search_merged(std::span<const std::filesystem::path> directories, const Query& query,
                                       const MergedVisitor& visit) {
  std::vector<std::string> faults(directories.size());
  std::vector<Strand> strands(directories.size());
  std::multimap<std::string, std::size_t> due;
  for (std::size_t log = 0; log < directories.size(); ++log) {
    auto segments = list_segments(directories[log]);
    if (!segments) faults[log] = segments.error();
    if (!segments || segments->empty()) continue;
    const Instant start = start_of(segments->front());
    due.emplace(start == never ? "" : format_instant(start), log);
    strands[log].segments = std::move(*segments);
  }
  const std::string until = query.until ? format_instant(*query.until) : "";
  while (!due.empty()) {
    const std::size_t log = due.extract(due.begin()).mapped();
    Strand& strand = strands[log];
    if (strand.reader && !visit(log, strand.line)) break;
    if (auto time = strand.advance(query, until, faults[log])) due.emplace(std::move(*time), log);
  }
  return faults;
}

}  // namespace hallpass::audit
