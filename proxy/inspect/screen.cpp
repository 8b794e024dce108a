#include "proxy/inspect/screen.hpp"

#include <utility>

#include "proxy/wire/http_forward.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::inspect {
namespace {

/// A piece this large is rarely a message that its reader waits for before more is sent.
constexpr std::size_t bulk_piece = 1024;

/// Text ends its messages with a line break or a bracket. In a binary stream, such as gRPC, any byte may be the last.
bool may_wait_for_more(const wire::Head& head) {
  const std::string_view type = head.find("Content-Type").value_or("");
  return head.framing.kind == wire::Framing::Kind::length || type.starts_with("text/") ||
         type.starts_with("application/json");
}

bool can_be_repacked(Coding coding) { return coding == Coding::gzip || coding == Coding::deflate; }

}  // namespace

Screen::Screen(std::shared_ptr<const Inspection> inspection, const Destination& destination,
               const std::vector<std::string>& token)
    : inspection_(std::move(inspection)), token_(token.begin(), token.end()) {
  for (const HeldSecret& secret : inspection_->secrets()) {
    // Whichever task a secret was sent for, its host may give it back to another.
    Needles& needles = secret.belongs_to(destination) ? echoes_ : foreign_;
    needles.insert(needles.end(), secret.spellings.begin(), secret.spellings.end());
  }
  // Two secrets may have one value.
  std::erase_if(foreign_, [this](std::string_view needle) { return std::ranges::count(echoes_, needle) > 0; });
}

wire::Passage Screen::pass_request_head(std::string& head) {
  if (contains_any(head, foreign_)) return std::unexpected(Reason::secret_in_request);
  token_in_head_ = mask(head, token_);
  if (!echoes_.empty()) {
    // What is not compressed can be masked at equal length.
    wire::set_field(head, "Accept-Encoding", "identity");
    wire::set_field(head, "grpc-accept-encoding", std::nullopt);
    wire::set_field(head, "Sec-WebSocket-Extensions", std::nullopt);
  }
  return {};
}

wire::ContentFilter& Screen::request_filter(const wire::RequestHead& head) {
  if (!foreign_.empty() && may_wait_for_more(head)) {
    request_sieve_.hold_words(head.framing.kind == wire::Framing::Kind::length ? 0 : bulk_piece);
  }
  request_.add(request_sieve_);
  return request_;
}

bool Screen::needs_whole(const wire::ReplyHead& head) {
  if (head.status != 206 || echoes_.empty() || !head.framing.has_body() || range_) return false;
  if (!can_be_repacked(coding_of(head))) return false;
  range_ = std::make_unique<AskedRange>(head);
  return !range_->is_whole();
}

std::expected<wire::ContentFilter*, wire::Flaw> Screen::reply_filter(wire::ReplyHead& head) {
  replying_ = true;
  if (may_wait_for_more(head)) reply_sieve_.hold_words(bulk_piece);
  reply_content_.add(reply_sieve_);

  if (panel_ != nullptr) {
    const auto readers = panel_->follow(head);
    if (!readers) return readers;
    if (*readers != nullptr) reply_.add(**readers);
  }
  reply_.add(executables_);
  if (reply_content_.satisfied() || !head.framing.has_body()) return &reply_;
  const Coding coding = coding_of(head);
  if (coding == Coding::identity) {
    reply_.add(reply_content_);
    return &reply_;
  }
  if (!can_be_repacked(coding)) return std::unexpected(wire::Flaw::coding);
  if (range_ && !range_->stand_in_for(head)) range_.reset();
  if (!range_ && head.status == 206) return std::unexpected(wire::Flaw::packed_range);
  // What is packed anew has other bytes at each place, so no range of it would fit another.
  const auto changes = range_ ? Recompressor::Changes::refuse : Recompressor::Changes::repack;
  const auto format = coding == Coding::gzip ? Recompressor::Format::gzip : Recompressor::Format::deflate;
  recompressor_ = std::make_unique<Recompressor>(format, reply_content_, changes);
  reply_.add(*recompressor_);
  reply_.add(std::make_unique<Sieve>(echoes_, none_));  // For gzip's header, which may have a name and a comment.
  if (range_) reply_.add(*range_);
  return &reply_;
}

}  // namespace hallpass::inspect
