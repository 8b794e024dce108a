#include "audit/read/archive.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace hallpass::audit {
namespace {

Reader kept_reader(const std::filesystem::path& directory) { return Reader({{0, kept_path(directory), false}}); }

/// Reads on to the record.
Result<std::string> read_up_to(Reader& reader, std::uint64_t seq) {
  while (const auto line = reader.next()) {
    const auto head = parse_head(*line);
    if (head && head->seq == seq) return std::string(*line);
    if (head && head->seq > seq) break;
  }
  if (!reader.error().empty()) return std::unexpected(fmt::format("record {} is missing: {}", seq, reader.error()));
  return std::unexpected(fmt::format("record {} is missing", seq));
}

}  // namespace

std::filesystem::path kept_path(const std::filesystem::path& directory) { return directory / "kept"; }

std::vector<std::uint64_t> basis_of(std::string_view line) {
  // Inside a string the quotes would be escaped, so only the field itself matches.
  constexpr std::string_view key = R"(,"basis":[)";
  std::vector<std::uint64_t> basis;
  const std::size_t at = line.rfind(key);
  if (at == std::string_view::npos) return basis;
  for (const char* next = line.begin() + at + key.size();; ++next) {
    std::uint64_t seq = 0;
    const auto [end, error] = std::from_chars(next, line.end(), seq);
    if (error != std::errc()) return basis;
    basis.push_back(seq);
    if (end == line.end() || *end != ',') return basis;
    next = end;
  }
}

Archive::Archive(std::filesystem::path directory, Result<HashStore> hashes, Reader reader)
    : directory_(std::move(directory)),
      hashes_(std::move(hashes)),
      reader_(std::move(reader)),
      first_(reader_.segments().empty() ? 0 : reader_.segments().front().first) {}

Result<Archive> Archive::open(const std::filesystem::path& directory) {
  auto hashes = HashStore::open(directory);
  if (hashes) hashes->lock_against_pruning();
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  return Archive(directory, std::move(hashes), std::move(*reader));
}

Result<std::string> Archive::line(std::uint64_t seq) {
  if (seq < first_) {
    Reader kept = kept_reader(directory_);
    kept.seek(seq);
    return read_up_to(kept, seq);
  }
  // Seeking in a compressed file starts it over.
  const auto& segments = reader_.segments();
  const bool reads_on = last_read_ && *last_read_ < seq && reader_.segment().compressed &&
                        (std::ranges::upper_bound(segments, seq, {}, &Segment::first) - 1)->first <= *last_read_;
  if (!reads_on) reader_.seek(seq);
  auto line = read_up_to(reader_, seq);
  last_read_ = line ? std::optional(seq) : std::nullopt;
  return line;
}

Result<void> each_kept(const std::filesystem::path& directory, std::uint64_t end,
                       const std::function<Result<void>(const Head&, std::string_view)>& visit) {
  const std::filesystem::path path = kept_path(directory);
  if (!file_exists(path)) return {};
  Reader reader = kept_reader(directory);
  bool sound = reader.next() == kept_header;
  std::uint64_t least = 0;
  while (const auto line = sound ? reader.next() : std::nullopt) {
    const auto head = parse_head(*line);
    sound = head && head->seq >= least;
    if (!head || !sound || head->seq >= end) break;
    least = head->seq + 1;
    if (auto visited = visit(*head, *line); !visited) return visited;
  }
  if (!reader.error().empty()) return std::unexpected(reader.error());
  if (!sound) return std::unexpected(fmt::format("{} is damaged, or in a format of another version", path.native()));
  return {};
}

}  // namespace hallpass::audit
