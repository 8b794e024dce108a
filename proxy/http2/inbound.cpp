#include "proxy/http2/inbound.hpp"

#include "proxy/wire/http_syntax.hpp"

namespace hallpass::http2 {
namespace {

using wire::crlf;

/// No window limits heads.
constexpr unsigned max_interims = 100;

}  // namespace

bool Inbound::add_interim(const OpenHead& head) {
  if (++interims_ > max_interims || text_.size() + head.text.size() > wire::max_reply_head_size) return false;
  text_.append(head.text);
  text_.append(crlf);
  return true;
}

void Inbound::begin_without_body(OpenHead head) {
  if (head.length) wire::append_content_length(head.text, *head.length);
  text_.append(head.text.append(crlf));
  length_ = 0;
  stage_ = Stage::done;
  begun_ = true;
}

void Inbound::begin(const OpenHead& head) {
  text_.append(head.text);
  length_ = head.length;
  expects_trailers_ = head.expects_trailers;
  begun_ = true;
}

bool Inbound::add_content(std::string_view content) {
  received_ += content.size();
  if (!begun_ || ended_ || (length_ && received_ > *length_)) return false;
  content_.append(content);
  return true;
}

bool Inbound::end(std::string trailers) {
  if (!begun_ || (length_ && received_ != *length_)) return false;
  trailers_ = std::move(trailers);
  ended_ = true;
  return true;
}

bool Inbound::readable() const { return !text_.empty() || releasable() > 0 || (ended_ && stage_ == Stage::chunked); }

/// The last byte of a counted body waits for the end of the stream, which may yet be reset or run over its length.
std::size_t Inbound::releasable() const {
  const bool hold = stage_ == Stage::counted && !ended_ && received_ == length_ && !content_.empty();
  return content_.size() - (hold ? 1 : 0);
}

std::size_t Inbound::read(std::span<char> into) {
  if (begun_ && stage_ == Stage::head) close_head();
  std::size_t count = 0;
  while (count < into.size() && readable()) {
    const std::span<char> room = into.subspan(count);
    if (!text_.empty()) {
      count += text_.take(room);
    } else if (stage_ != Stage::chunked) {
      count += content_.take(room.first(std::min(room.size(), releasable())));
    } else if (chunk_left_ == 0) {
      frame_next();
    } else {
      const std::size_t taken = content_.take(room.first(std::min(room.size(), chunk_left_)));
      count += taken;
      chunk_left_ -= taken;
      if (chunk_left_ == 0) text_.append(crlf);
    }
  }
  return count;
}

/// HTTP/1.1 has a length or trailers, not both. Trailers that nothing foretold and that come after the length has been
/// read are dropped, as RFC 9110 section 6.5.1 allows.
void Inbound::close_head() {
  std::string framing;
  if (length_ && !expects_trailers_ && trailers_.empty()) {
    stage_ = Stage::counted;
    wire::append_content_length(framing, *length_);
  } else {
    stage_ = Stage::chunked;
    framing = "Transfer-Encoding: chunked\r\n";
  }
  text_.append(framing.append(crlf));
}

void Inbound::frame_next() {
  chunk_left_ = content_.size();
  std::string line;
  wire::append_number(line, chunk_left_, 16);
  line.append(crlf);
  if (chunk_left_ == 0) {
    line.append(trailers_).append(crlf);
    stage_ = Stage::done;
  }
  text_.append(line);
}

void Inbound::discard() {
  text_.clear();
  content_.clear();
  stage_ = Stage::done;
}

}  // namespace hallpass::http2
