#include "proxy/inspect/screen.hpp"

#include <array>

#include "proxy/wire/http_forward.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::inspect {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t magic_size = 4;
/// ELF, Mach-O (thin, 64-bit and universal), and Windows.
constexpr std::array executable_magic{
    "\177ELF"sv, "\xce\xfa\xed\xfe"sv, "\xcf\xfa\xed\xfe"sv, "\xca\xfe\xba\xbe"sv, "MZ\x90"sv, "MZx\0"sv, "MZP\0"sv};

/// A piece this large is rarely a message that its reader waits for before more is sent.
constexpr std::size_t bulk_piece = 1024;

/// Text ends its messages with a line break or a bracket. In a binary stream, such as gRPC, any byte may be the last.
bool may_wait_for_more(const wire::Head& head) {
  const std::string_view type = head.find("Content-Type").value_or("");
  return head.framing.kind == wire::Framing::Kind::length || type.starts_with("text/") ||
         type.starts_with("application/json");
}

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

bool Screen::pass_request_head(std::string& head) {
  if (contains_any(head, foreign_)) return false;
  token_in_head_ = mask(head, token_);
  if (!echoes_.empty()) {
    // What is not compressed can be masked at equal length.
    wire::set_field(head, "Accept-Encoding", "identity");
    wire::set_field(head, "grpc-accept-encoding", std::nullopt);
    wire::set_field(head, "Sec-WebSocket-Extensions", std::nullopt);
  }
  return true;
}

wire::ContentFilter& Screen::request_filter(const wire::RequestHead& head) {
  if (!foreign_.empty() && may_wait_for_more(head)) {
    request_.sieve.hold_words(head.framing.kind == wire::Framing::Kind::length ? 0 : bulk_piece);
  }
  return request_;
}

wire::ContentFilter* Screen::reply_filter(const wire::ReplyHead& head) {
  if (echoes_.empty() || !head.framing.has_body()) return &reply_;
  if (may_wait_for_more(head)) reply_.sieve.hold_words(bulk_piece);
  for (const wire::Field& field : head.fields) {
    if (!wire::equals_any_case(field.name, "content-encoding")) continue;
    const auto is = [&](std::string_view coding) { return wire::equals_any_case(field.value, coding); };
    if (is("identity") || is("")) continue;
    if (reply_.recompressor || !(is("gzip") || is("x-gzip") || is("deflate"))) return nullptr;
    const auto format = is("deflate") ? Recompressor::Format::deflate : Recompressor::Format::gzip;
    reply_.recompressor = std::make_unique<Recompressor>(format, reply_.sieve);
  }
  return &reply_;
}

bool Screen::saw_executable() const {
  return std::ranges::any_of(executable_magic,
                             [this](std::string_view magic) { return reply_.first_bytes.starts_with(magic); });
}

bool Screen::Filter::pass(std::string_view content, std::string& out) {
  first_bytes += content.substr(0, magic_size - first_bytes.size());
  if (recompressor) return recompressor->pass(content, out);
  if (masked.empty() && refused.empty()) {
    out += content;
  } else {
    stopped = !sieve.pass(content, out);
  }
  return !stopped;
}

bool Screen::Filter::satisfied() const { return masked.empty() && refused.empty() && first_bytes.size() == magic_size; }

bool Screen::Filter::finish(std::string& out, std::string& trailers) {
  stopped = contains_any(trailers, refused);
  mask(trailers, masked);
  if (recompressor) return recompressor->finish(out);
  sieve.finish(out);
  return !stopped;
}

}  // namespace hallpass::inspect
