#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proxy/inspect/asked_range.hpp"
#include "proxy/inspect/executable_watch.hpp"
#include "proxy/inspect/filter_chain.hpp"
#include "proxy/inspect/inspection.hpp"
#include "proxy/inspect/panel.hpp"
#include "proxy/inspect/recompressor.hpp"
#include "proxy/wire/http_head.hpp"

namespace hallpass::inspect {

/// Watches one request and its reply for secrets, for the task's token and for executables.
class Screen {
 public:
  /// `token` has the spellings of the token that the client showed, and must outlive the screen.
  Screen(std::shared_ptr<const Inspection> inspection, const Destination& destination,
         const std::vector<std::string>& token);
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  /// Screens a head as it will be forwarded. It may not hold a secret that belongs to other hosts.
  wire::Passage pass_request_head(std::string& head);
  /// Puts together the filters for the request's body. Call it once.
  wire::ContentFilter& request_filter(const wire::RequestHead& head);

  /// Lets the request's readers see the reply first. The panel must outlive the screen's last use.
  void share_reply_with(Panel& panel) { panel_ = &panel; }
  /// Masks the head that starts at `from`.
  void pass_reply_head(std::string& out, std::size_t from) const { mask(out, echoes_, from); }
  /// Whether the reply is a range of compressed content, so that the request must be sent again for the whole.
  bool needs_whole(const wire::ReplyHead& head);
  /// Puts together the filters for the reply's body, if they can read it. The head of a whole that was fetched for a
  /// range becomes that range's. Call it once.
  std::expected<wire::ContentFilter*, wire::Flaw> reply_filter(wire::ReplyHead& head);
  bool changes_reply_length() const {
    return (recompressor_ && !range_) || (panel_ != nullptr && panel_->changes_reply_length());
  }
  bool cuts_range() const { return recompressor_ && range_; }
  /// The rest of the reply is of no use.
  bool has_range() const { return cuts_range() && range_->complete(); }
  /// Compressed content may swell a thousandfold, so it is read in small pieces, and its work counted as unpacked.
  std::size_t longest_read() const {
    const bool may_be_packed = replying_ ? recompressor_ || (panel_ != nullptr && panel_->unpacks_reply())
                                         : !echoes_.empty() || panel_ != nullptr;
    return may_be_packed ? 4096 : SIZE_MAX;
  }
  std::uint64_t unpacked_size() const { return recompressor_ ? recompressor_->unpacked_size() : 0; }
  /// What the origin could echo, so that the same can be masked after an upgrade.
  const Needles& echoes() const { return echoes_; }
  /// The bytes that its filters keep, of which only those for compressed content are worth counting.
  std::size_t held() const { return recompressor_ ? recompressor_->held() : 0; }

  bool saw_token() const { return token_in_head_ || request_sieve_.has_masked(); }
  bool saw_executable() const { return executables_.saw_one(); }

 private:
  std::shared_ptr<const Inspection> inspection_;
  Needles token_;
  Needles foreign_;
  Needles echoes_;
  const Needles none_;
  Sieve request_sieve_{token_, foreign_};
  Sieve reply_sieve_{echoes_, none_};
  ExecutableWatch executables_;
  Panel* panel_ = nullptr;
  std::unique_ptr<Recompressor> recompressor_;
  std::unique_ptr<AskedRange> range_;
  FilterChain request_;
  FilterChain reply_;          ///< Sees the reply's body as it is sent.
  FilterChain reply_content_;  ///< Sees it unpacked.
  bool replying_ = false;
  bool token_in_head_ = false;
};

}  // namespace hallpass::inspect
