#include "proxy/inspect/panel.hpp"

#include <algorithm>

#include "proxy/wire/http_syntax.hpp"

namespace hallpass::inspect {
namespace {

using Following = actions::Reader::Following;

constexpr std::size_t unpacking_step = std::size_t{64} * 1024;

/// An origin that ignores Content-Encoding could find fields of a form between the packed bytes.
bool is_form(const wire::Head& head) {
  return std::ranges::any_of(head.fields, [](const wire::Field& field) {
    return wire::equals_any_case(field.name, "content-type") &&
           (wire::starts_with_any_case(field.value, "multipart/") ||
            wire::starts_with_any_case(field.value, "application/x-www-form-urlencoded"));
  });
}

bool is_rewriter(const std::unique_ptr<actions::Reader>& reader) {
  return reader && reader->following() == Following::rewrites;
}

/// Passes a reply on unpacked.
class Unpacking final : public wire::ContentFilter {
 public:
  explicit Unpacking(Coding coding) : decoder_(Decoder::create(coding)) {}

  wire::Passage pass(std::string_view content, std::string& out) override {
    constexpr std::size_t most_at_once = std::size_t{8} << 20;
    std::array<char, std::size_t{16} * 1024> room;
    const std::size_t start = out.size();
    for (bool more = true; more;) {
      const auto text = decoder_->step(content, room);
      if (!text || out.size() - start > most_at_once) return std::unexpected(Reason::upstream_invalid);
      out += *text;
      more = !content.empty() || text->size() == room.size();
    }
    return {};
  }
  wire::Passage finish(std::string& /*out*/, std::string& /*trailers*/) override {
    return decoder_->at_end() ? wire::Passage() : std::unexpected(Reason::upstream_invalid);
  }
  bool satisfied() const override { return false; }

 private:
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace

Panel::Panel(std::string head, Protocols protocols, actions::Oversight oversight)
    : head_text_(std::move(head)), oversight_(std::move(oversight)) {
  reading_.tried = protocols;
  if (!wire::parse_request_head(head_text_, head_)) {
    fail(protocols, "Its head is malformed.");
    return;
  }
  const std::size_t mark = head_.target.find('?');
  message_.path = head_.target.substr(0, mark);
  if (mark != std::string_view::npos) message_.query = head_.target.substr(mark + 1);
  for (std::size_t at = 0; at < readers_.size(); ++at) {
    if (protocols[at]) readers_[at] = actions::readers[at](message_);
    waiting_[at] = readers_[at] != nullptr;
  }
  ask_readers({}, !head_.framing.has_body());

  const Coding coding = coding_of(head_);
  if (is_done() || coding == Coding::identity) return;
  if (coding == Coding::unknown || is_form(head_)) {
    fail(waiting_, "Its Content-Encoding cannot be read. Send it uncompressed, or as JSON in gzip, deflate or zstd.");
  } else {
    decoder_ = Decoder::create(coding);
  }
}

void Panel::offer(std::string_view sent, bool whole) {
  if (is_done()) return;
  if (decoder_) {
    unpack(sent, whole);
  } else {
    ask_readers(sent.substr(0, actions::max_content), whole && sent.size() <= actions::max_content);
  }
  if (std::max(sent.size(), unpacked_.size()) > actions::max_content) give_up_for_size();
}

Reading Panel::take_reading() {
  decoder_.reset();
  std::string().swap(unpacked_);
  return std::move(reading_);
}

std::size_t Panel::growth() const {
  const bool fits =
      !decoder_ || std::min(unpacked_.size() + unpacking_step, actions::max_content) <= unpacked_.capacity();
  return fits ? 0 : std::max(room_after(unpacked_.capacity()) - unpacked_.capacity(), unpacking_step);
}

void Panel::unpack(std::string_view sent, bool whole) {
  std::string_view input = sent.substr(taken_);
  // Some origins stop at the first member's end, and others go on.
  if (decoder_->at_end() && !input.empty()) return fail(waiting_, "More follows the end of its compressed content.");
  if (input.empty() && !whole && !lags_) return;
  std::array<char, unpacking_step> room;
  const auto text = decoder_->step(input, room);
  if (!text) return fail(waiting_, "Its compressed content is damaged.");
  if (unpacked_.size() + text->size() > actions::max_content) return give_up_for_size();
  if (unpacked_.size() + text->size() > unpacked_.capacity()) unpacked_.reserve(unpacked_.capacity() + growth());
  unpacked_ += *text;
  taken_ = sent.size() - input.size();
  lags_ = !input.empty() || text->size() == room.size();
  const bool all = whole && !lags_;
  if (all && !decoder_->at_end()) return fail(waiting_, "Its compressed content is cut short.");
  ask_readers(unpacked_, all);
}

void Panel::ask_readers(std::string_view content, bool whole) {
  for (std::size_t at = 0; at < readers_.size(); ++at) {
    if (!waiting_[at] || (!whole && !content.empty() && !readers_[at]->streams())) continue;
    actions::Outcome outcome = readers_[at]->read(content, whole);
    if (!outcome || (!*outcome && whole)) {
      fail(Protocols().set(at), outcome ? "Its body ends too soon." : outcome.error());
    } else if (*outcome) {
      actions::Found& found = **outcome;
      waiting_[at] = false;
      if (found.actions.empty()) readers_[at].reset();
      if (reading_.unreadable.none()) std::ranges::move(found.actions, std::back_inserter(reading_.actions));
      reading_.model_tokens += found.model_tokens;
      reading_.assumed_tokens += found.assumed_tokens;
      if (found.digested) digested_ = std::move(found.digested);
      if (reading_.actions.size() > max_actions) fail(Protocols().set(at), "It has more than 1,000 actions.");
    }
  }
}

bool Panel::needs_whole() const {
  for (std::size_t at = 0; at < readers_.size(); ++at) {
    if (waiting_[at] && !readers_[at]->streams()) return true;
  }
  return false;
}

void Panel::give_up(std::string_view fault) {
  if (!is_done()) fail(waiting_, fault);
}

void Panel::fail(Protocols protocols, std::string_view fault) {
  if (reading_.unreadable.none()) reading_.fault = fault;
  // What the other readers have found is dropped with the rest, so it counts as unread too.
  for (const Action& action : reading_.actions) protocols.set(static_cast<std::size_t>(info(action.verb).protocol));
  reading_.unreadable |= protocols | waiting_;
  reading_.actions.clear();
  waiting_.reset();
  failed_ = true;
}

std::optional<wire::LocalReply> Panel::refusal(const actions::Refused& refused) const {
  for (const auto& reader : readers_) {
    if (auto reply = reader ? reader->refusal(refused) : std::nullopt) return reply;
  }
  return std::nullopt;
}

bool Panel::rewrites() const { return !failed_ && std::ranges::any_of(readers_, is_rewriter); }

void Panel::stop_rewriting() {
  for (auto& reader : readers_) {
    if (is_rewriter(reader)) reader.reset();
  }
}

bool Panel::follows() const {
  return !failed_ && std::ranges::any_of(
                         readers_, [](const auto& reader) { return reader && reader->following() != Following::none; });
}

std::expected<wire::ContentFilter*, wire::Flaw> Panel::follow(wire::ReplyHead& reply) {
  std::vector<wire::ContentFilter*> filters;
  bool changes = false;
  for (const auto& reader : readers_) {
    if (!reader || reader->following() == Following::none) continue;
    wire::ContentFilter* filter = reader->follow(reply, oversight_);
    if (filter == nullptr || !reply.framing.has_body()) continue;
    filters.push_back(filter);
    changes = changes || is_rewriter(reader);
  }
  const Coding coding = coding_of(reply);
  if (coding == Coding::unknown && changes) return std::unexpected(wire::Flaw::coding);
  if (coding == Coding::unknown || filters.empty()) return nullptr;
  unpacks_reply_ = coding != Coding::identity;
  changes_reply_length_ = changes || unpacks_reply_;
  if (unpacks_reply_) {
    reply_.add(std::make_unique<Unpacking>(coding));
    std::erase_if(reply.fields,
                  [](const wire::Field& field) { return wire::equals_any_case(field.name, "content-encoding"); });
  }
  for (wire::ContentFilter* filter : filters) reply_.add(*filter);
  return &reply_;
}

std::size_t Panel::held() const {
  std::size_t bytes = head_text_.capacity() + unpacked_.capacity() + (decoder_ ? decoder_->held() : 0);
  for (const auto& reader : readers_) bytes += reader ? reader->held() : 0;
  return bytes + (digested_ ? digested_->capacity() : 0);
}

}  // namespace hallpass::inspect
