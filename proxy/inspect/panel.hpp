#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proxy/actions/reader.hpp"
#include "proxy/inspect/decoder.hpp"
#include "proxy/inspect/filter_chain.hpp"

namespace hallpass::inspect {

/// The room for content of unknown length that has outgrown `size`. Once it is large it gets all that it may ever need,
/// so that several such bodies cannot each get a part and none the whole.
inline std::size_t room_after(std::size_t size) {
  constexpr std::size_t large = std::size_t{512} * 1024;
  return size < large ? 2 * size : actions::max_content;
}

/// The readers of one request. They see it as its origin will: the head that is forwarded, and the content unpacked.
class Panel {
 public:
  /// `head` is one that hallpass has written.
  Panel(std::string head, Protocols protocols, actions::Oversight oversight);
  Panel(const Panel&) = delete;
  Panel& operator=(const Panel&) = delete;

  const wire::RequestHead& head() const { return head_; }

  /// `sent` is the body so far without its framing, and `whole` if that is all. Each call has at least what the last
  /// had. It unpacks one bounded step, so it must be called again while it `lags`.
  void offer(std::string_view sent, bool whole);
  bool lags() const { return lags_ && !is_done(); }
  /// Whether the reading is final.
  bool is_done() const { return waiting_.none(); }
  /// Whether a reader will go on waiting until it has all of the body.
  bool needs_whole() const;
  /// By how much `held` may grow in the next `offer`.
  std::size_t growth() const;
  bool unpacks_request() const { return decoder_ != nullptr; }
  /// Makes it unreadable, unless it is done. `fault` is a literal.
  void give_up(std::string_view fault);
  void give_up_for_size() { give_up("Its body is over 32 MiB, which is the most that is read."); }

  /// Call it once.
  Reading take_reading();
  /// What an approval's digest is taken of, if not the body.
  const std::optional<std::string>& digested() const { return digested_; }
  std::optional<wire::LocalReply> refusal(const actions::Refused& refused) const;

  bool follows() const;
  bool rewrites() const;
  /// Dismisses the readers that would change the reply.
  void stop_rewriting();
  /// The filter for the reply's body, or null. A reply that is compressed all the same goes on unpacked.
  std::expected<wire::ContentFilter*, wire::Flaw> follow(wire::ReplyHead& reply);
  bool changes_reply_length() const { return changes_reply_length_; }
  bool unpacks_reply() const { return unpacks_reply_; }

  std::size_t held() const;

 private:
  void ask_readers(std::string_view content, bool whole);
  void unpack(std::string_view sent, bool whole);
  void fail(Protocols protocols, std::string_view fault);

  std::string head_text_;
  wire::RequestHead head_;
  actions::Message message_{.head = head_};
  actions::Oversight oversight_;
  std::array<std::unique_ptr<actions::Reader>, protocol_names.size()> readers_;
  Protocols waiting_;
  Reading reading_;
  std::optional<std::string> digested_;
  std::unique_ptr<Decoder> decoder_;
  std::string unpacked_;
  std::size_t taken_ = 0;  ///< Of what was sent, by the decoder.
  FilterChain reply_;
  bool lags_ = false;
  bool failed_ = false;
  bool changes_reply_length_ = false;
  bool unpacks_reply_ = false;
};

}  // namespace hallpass::inspect
