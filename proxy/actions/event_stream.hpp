#pragma once

#include <optional>
#include <string>
#include <string_view>

// text/event-stream, as the HTML standard's "Server-sent events" has it.
namespace hallpass::actions {

/// Cuts a stream into its events, each as soon as its last byte has come. The pieces add up to the stream.
class EventSplitter {
 public:
  struct Piece {
    std::string_view text;
    bool whole = true;  ///< An event with its blank line. Otherwise a part of one that is longer than `longest`.
  };

  explicit EventSplitter(std::size_t longest) : longest_(longest) {}

  /// Takes from the front of `content`, and gives nothing once that is used up. A piece lasts until the next call,
  /// and no longer than `content`.
  std::optional<Piece> next(std::string_view& content);
  /// Once `next` has given nothing: the start of an event that has not ended.
  std::string_view rest() const { return kept_; }
  std::size_t held() const { return kept_.capacity(); }

 private:
  std::size_t event_end(std::string_view content);

  std::size_t longest_;
  std::string kept_;
  bool given_ = false;  ///< `kept_` was the last piece.
  bool overlong_ = false;
  char last_ = '\n';
};

/// An event's data: the values of its `data` lines, with "\n" between them. It points into `event` or `storage`.
std::string_view event_data(std::string_view event, std::string& storage);

/// Appends `event` with other data, which has no "\r". Its other lines stay as they are.
void append_event_with(std::string& out, std::string_view event, std::string_view data);

}  // namespace hallpass::actions
