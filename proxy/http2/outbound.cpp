#include "proxy/http2/outbound.hpp"

#include <algorithm>
#include <utility>

namespace hallpass::http2 {

std::optional<std::string_view> Outbound::take_head(std::string_view& input, std::size_t limit) {
  if (std::exchange(head_taken_, false)) partial_head_.clear();
  const std::size_t scanned = partial_head_.size();
  const std::string_view text = scanned == 0 ? input : partial_head_.append(input.substr(0, limit));
  const auto length = wire::head_length(text, scanned, limit);
  if (!length) return std::nullopt;
  if (*length == 0) {
    if (scanned == 0) partial_head_ = input;
    input = {};
    return std::string_view();
  }
  head_taken_ = true;
  input.remove_prefix(*length - scanned);
  return text.substr(0, *length);
}

void Outbound::begin(wire::Framing framing) {
  std::string().swap(partial_head_);
  body_.emplace(framing, framing.kind == wire::Framing::Kind::chunked);
}

bool Outbound::take_body(std::string_view& input, std::size_t room) {
  if (const std::uint64_t verbatim = body_->verbatim(); verbatim > 0) {
    const std::string_view piece = input.substr(0, std::min<std::uint64_t>(verbatim, room));
    content.append(piece);
    body_->skip(piece.size());
    input.remove_prefix(piece.size());
    return true;
  }
  // The copier gets one line at a time, so that all it writes is framing.
  std::string framing;
  const auto used = body_->copy(input.substr(0, std::min(input.find('\n'), input.size()) + 1), framing);
  if (!used) return false;
  input.remove_prefix(*used);
  if (body_->done()) trailers = trailer_fields(framing);
  return true;
}

void Outbound::finish() {
  std::string framing;
  if (body_) body_->finish_at_close(framing);
}

}  // namespace hallpass::http2
