#include "audit/record/line.hpp"

#include <algorithm>
#include <array>
#include <charconv>

namespace hallpass::audit {
namespace {

constexpr std::string_view before_seq = R"({"v":1,"seq":)";
constexpr std::string_view before_time = R"(,"time":")";
constexpr std::string_view before_type = R"(","type":")";
constexpr std::size_t time_size = 24;

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

std::optional<Head> parse_head(std::string_view line) {
  Head head{};
  if (!skip(line, before_seq)) return std::nullopt;
  const auto [end, error] = std::from_chars(line.begin(), line.end(), head.seq);
  if (error != std::errc()) return std::nullopt;
  line = {end, line.end()};
  if (!skip(line, before_time) || line.size() < time_size) return std::nullopt;
  head.time = line.substr(0, time_size);
  line.remove_prefix(time_size);
  if (!skip(line, before_type)) return std::nullopt;
  const std::size_t quote = line.find('"');
  if (quote == std::string_view::npos) return std::nullopt;
  head.type = line.substr(0, quote);
  head.rest = line.substr(quote + 1);
  return head;
}

Instant time_of(std::string_view lines) {
  const auto head = parse_head(lines.substr(0, head_size));
  return head ? parse_instant(head->time).value_or(never) : never;
}

Numbering::Numbering(std::uint64_t next, Instant last) : next_(next) { set_time(last); }

void Numbering::set_time(Instant time) {
  time_ = time;
  time_field_ = before_time;
  append_instant(time_field_, time);
  time_field_ += "\",";
}

void Numbering::append(std::string& out, std::string_view records, Instant now) {
  if (now > time_) set_time(now);
  std::array<char, head_size> head{};
  char* const digits = std::ranges::copy(before_seq, head.data()).out;
  for (; !records.empty(); ++next_) {
    char* const end = std::ranges::copy(time_field_, std::to_chars(digits, digits + 20, next_).ptr).out;
    const std::size_t length = std::min(records.find('\n'), records.size() - 1) + 1;
    out.append(head.data(), static_cast<std::size_t>(end - head.data())).append(records.substr(0, length));
    records.remove_prefix(length);
  }
}

}  // namespace hallpass::audit
