#pragma once

#include <gtest/gtest.h>

#include <string>

#include "proxy/actions/reader.hpp"

namespace hallpass::actions {

/// A request's head and its reader. `fields` are whole lines.
class Sent {
 public:
  Sent(Protocol protocol, const std::string& line, const std::string& fields = "")
      : text_(line + " HTTP/1.1\r\nHost: origin.test\r\n" + fields + "\r\n") {
    EXPECT_TRUE(wire::parse_request_head(text_, head_)) << text_;
    const std::size_t mark = head_.target.find('?');
    message_.path = head_.target.substr(0, mark);
    if (mark != std::string_view::npos) message_.query = head_.target.substr(mark + 1);
    reader = readers[static_cast<std::size_t>(protocol)](message_);
  }

  /// The actions' texts with a space between them, or "foreign", or "unreadable".
  std::string actions(std::string_view content = "") {
    if (!reader) return "foreign";
    outcome = reader->read("", content.empty());
    if (outcome && !*outcome) outcome = reader->read(content, true);
    if (!outcome) return "unreadable";
    std::string texts;
    for (const Action& action : outcome->value().actions) texts.append(texts.empty() ? "" : " ").append(action.text());
    return texts.empty() ? "foreign" : texts;
  }

 private:
  std::string text_;
  wire::RequestHead head_;
  Message message_{.head = head_};

 public:
  std::unique_ptr<Reader> reader;
  Outcome outcome;
};

}  // namespace hallpass::actions
