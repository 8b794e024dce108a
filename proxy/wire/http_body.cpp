#include "proxy/wire/http_body.hpp"

#include <utility>

#include "proxy/wire/http_mending.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::wire {
namespace {

constexpr std::size_t max_size_line = 4096;
constexpr std::size_t max_size_digits = 16;
constexpr std::size_t max_extension_debt = std::size_t{16} * 1024;
constexpr std::size_t max_trailer_bytes = std::size_t{16} * 1024;
constexpr std::string_view last_chunk = "0\r\n";

/// A reader that merges trailers into the head must not find there what the head was not allowed to say
/// (RFC 9110 section 6.5.1).
bool is_harmless_trailer(std::string_view name) {
  constexpr std::array<std::string_view, 13> harmful{"authorization", "www-authenticate", "cookie",        "set-cookie",
                                                     "content-type",  "content-encoding", "content-range", "trailer",
                                                     "location",      "forwarded",        "max-forwards",  "range",
                                                     "cache-control"};
  return field_kind(name) == FieldKind::other && !starts_with_any_case(name, "x-forwarded-") &&
         std::ranges::none_of(harmful, [name](std::string_view known) { return equals_any_case(name, known); });
}

void append_size_line(std::string& out, std::uint64_t size) {
  append_number(out, size, 16);
  out += crlf;
}

}  // namespace

BodyCopier::BodyCopier(Framing framing, bool write_chunks, ContentFilter* filter)
    : write_chunks_(write_chunks), lenient_(framing.lenient), filter_(filter) {
  if (framing.kind == Framing::Kind::chunked) {
    state_ = State::size_line;
  } else if (framing.kind == Framing::Kind::until_close) {
    state_ = State::until_close;
  } else if (framing.has_body()) {
    state_ = State::counted;
    remaining_ = framing.length;
  }
}

std::expected<std::size_t, Reason> BodyCopier::copy(std::string_view input, std::string& out) {
  std::size_t used = 0;
  while (used < input.size() && state_ != State::done && state_ != State::failed) {
    const bool in_content = state_ == State::counted || state_ == State::until_close || state_ == State::chunk;
    used += in_content ? copy_content(input.substr(used), out) : read_line(input.substr(used), out);
  }
  if (state_ == State::failed) return std::unexpected(failure_);
  return used;
}

Passage BodyCopier::finish_at_close(std::string& out) {
  if (state_ == State::until_close) state_ = finish(out);
  if (done()) return {};
  return std::unexpected(state_ == State::failed ? failure_ : Reason::upstream_reset);
}

bool BodyCopier::done() const { return state_ == State::done; }

void BodyCopier::frame(std::string& out, std::size_t from) {
  if (!std::exchange(gathering_, false)) return;
  // Where chunks go out as they come, the one under way takes in what was gathered, and its end is still to be written.
  const bool goes_on = keeps_chunks() && (state_ == State::chunk || state_ == State::chunk_end);
  if (const std::uint64_t size = out.size() - from + (goes_on ? remaining_ : 0); size > 0) {
    std::string size_line;
    append_size_line(size_line, size);
    out.insert(from, size_line);
    if (!goes_on) out += crlf;
  }
  if (done()) out.append(last_chunk).append(trailers_).append(crlf);
}

std::uint64_t BodyCopier::verbatim() const {
  if (filter_ != nullptr && (write_chunks_ || !filter_->satisfied())) return 0;
  if (state_ == State::chunk) return remaining_;
  if (write_chunks_) return 0;
  if (state_ == State::until_close) return UINT64_MAX;
  return state_ == State::counted ? remaining_ : 0;
}

void BodyCopier::skip(std::uint64_t bytes) {
  if (state_ != State::counted && state_ != State::chunk) return;
  remaining_ -= std::min(bytes, remaining_);
  if (remaining_ == 0) state_ = state_ == State::chunk ? State::chunk_end : State::done;
}

std::size_t BodyCopier::copy_content(std::string_view input, std::string& out) {
  if (state_ != State::until_close) input = input.substr(0, remaining_);
  if (filter_ != nullptr) {
    std::string filtered;
    if (const Passage passage = filter_->pass(input, writes_chunks_now() ? filtered : out); !passage) {
      state_ = stop_for(passage.error());
      return 0;
    }
    write_content(filtered, out);
  } else if (state_ == State::chunk) {
    out += input;  // Its size is already written.
  } else {
    write_content(input, out);
  }
  skip(input.size());
  if (done()) state_ = finish(out);
  return input.size();
}

void BodyCopier::write_content(std::string_view content, std::string& out) const {
  if (content.empty()) return;
  if (writes_chunks_now()) append_size_line(out, content.size());
  out += content;
  if (writes_chunks_now()) out += crlf;
}

BodyCopier::State BodyCopier::finish(std::string& out) {
  if (filter_ != nullptr) {
    std::string rest;
    if (const Passage passage = filter_->finish(rest, trailers_); !passage) return stop_for(passage.error());
    write_content(rest, out);
  }
  if (writes_chunks_now()) out.append(last_chunk).append(trailers_).append(crlf);
  return State::done;
}

BodyCopier::State BodyCopier::stop_for(Reason reason) {
  failure_ = reason;
  return State::failed;
}

std::size_t BodyCopier::line_limit() const {
  if (state_ == State::size_line) return max_size_line;
  return state_ == State::trailer ? max_trailer_bytes - std::min(max_trailer_bytes, trailers_.size()) : crlf.size();
}

std::size_t BodyCopier::read_line(std::string_view input, std::string& out) {
  const std::size_t room = line_limit() - line_.size();
  input = input.substr(0, room);
  const std::size_t end = input.find('\n');
  if (end == input.npos) {
    line_ += input;
    if (input.size() == room) state_ = State::failed;
    return input.size();
  }

  std::string_view line = input.substr(0, end + 1);
  if (!line_.empty()) line = line_.append(line);
  const bool has_cr = line.ends_with(crlf);
  line.remove_suffix(has_cr ? crlf.size() : 1);
  // Readers differ on whether a bare LF ends an extension.
  const bool well_ended = has_cr || (lenient_ && !line.contains(';'));

  if (state_ == State::trailer && lenient_) {
    state_ = after_trailer(take_line(line), out);
  } else if (!well_ended || !is_field_value(line) || (state_ == State::chunk_end && !line.empty())) {
    state_ = State::failed;
  } else if (state_ == State::size_line) {
    state_ = after_size_line(line, out);
  } else if (state_ == State::trailer) {
    state_ = after_trailer(line, out);
  } else {
    if (keeps_chunks()) out += crlf;
    state_ = State::size_line;
  }
  line_.clear();
  return end + 1;
}

BodyCopier::State BodyCopier::after_size_line(std::string_view line, std::string& out) {
  const auto [end, error] = std::from_chars(line.begin(), line.end(), remaining_, 16);
  const std::string_view extensions = trim_blanks({end, line.end()});
  if (error != std::errc() || remaining_ > max_content_length) return State::failed;
  if (!extensions.empty() && extensions.front() != ';') return State::failed;

  // Extensions and padding are dropped, so no limit on bytes would notice an endless stream of them.
  extension_debt_ += line.size() - std::min(line.size(), max_size_digits);
  extension_debt_ -= std::min(extension_debt_, remaining_);
  if (extension_debt_ > max_extension_debt) return State::failed;

  if (remaining_ == 0) return State::trailer;
  if (keeps_chunks()) append_size_line(out, remaining_);
  return State::chunk;
}

BodyCopier::State BodyCopier::after_trailer(std::string_view line, std::string& out) {
  // Only now: the last chunk makes the body look complete.
  if (line.empty()) return keep_harmless_trailers() ? finish(out) : State::failed;
  if (!lenient_ && (!line.contains(':') || !is_token(line.substr(0, line.find(':'))))) return State::failed;
  trailers_.append(line).append(crlf);
  return State::trailer;
}

bool BodyCopier::keep_harmless_trailers() {
  std::string mended;
  if (!mend_fields(std::exchange(trailers_, {}), mended)) return false;
  for (std::string_view lines = mended; write_chunks_ && !lines.empty();) {
    const std::string_view line = take_line(lines);
    if (is_harmless_trailer(line.substr(0, line.find(':')))) trailers_.append(line).append(crlf);
  }
  return true;
}

}  // namespace hallpass::wire
