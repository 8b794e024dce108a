#include "proxy/actions/event_stream.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace hallpass::actions {
namespace {

/// The data of each event that has any, with "!" for a run of overlong pieces.
std::vector<std::string> split_events(std::string_view stream, std::size_t step, std::size_t longest = 100) {
  EventSplitter splitter(longest);
  std::vector<std::string> found;
  std::string again;
  for (std::size_t at = 0; at < stream.size(); at += step) {
    std::string_view content = stream.substr(at, step);
    while (const auto piece = splitter.next(content)) {
      again.append(piece->text);
      std::string storage;
      const std::string_view data = piece->whole ? event_data(piece->text, storage) : "!";
      if (!data.empty() && (piece->whole || found.empty() || found.back() != "!")) found.emplace_back(data);
    }
    EXPECT_LE(splitter.rest().size(), longest);
  }
  EXPECT_EQ(again.append(splitter.rest()), stream);
  return found;
}

TEST(EventStream, EveryLineEndingAndEveryCutGivesTheSameEvents) {
  const std::string_view stream =
      "\xef\xbb\xbf"
      "data: a\n\n: ping\n\nid: 1\r\ndata:b\r\ndata\r\ndata:  c\r\n\r\ndata: d\r\rdatum: x\ndata: e\n\r\ndata: cut";
  for (std::size_t step = 1; step <= stream.size(); ++step) {
    EXPECT_EQ(split_events(stream, step), (std::vector<std::string>{"a", "b\n\n c", "d", "e"})) << step;
  }
}

TEST(EventStream, AnOverlongEventComesInPartsAndTheNextIsWhole) {
  const std::string stream = "data: a\n\ndata: " + std::string(50, 'x') + "\r\ndata: y\r\n\r\ndata: b\n\n";
  for (std::size_t step = 1; step <= stream.size(); ++step) {
    EXPECT_EQ(split_events(stream, step, 20), (std::vector<std::string>{"a", "!", "b"})) << step;
  }
}

TEST(EventStream, NoByteOfAnEndedEventWaits) {
  EventSplitter splitter(100);
  for (std::string_view content : {"data: a\r\n\r", "\n"}) {
    const std::string_view sent = content;
    EXPECT_EQ(splitter.next(content).value().text, sent);
  }
}

TEST(EventStream, NewDataLeavesTheOtherLines) {
  std::string out;
  append_event_with(out, "id: 1\r\ndata:a\r\n: note\r\ndata: b\r\n\r\n", "x\ny");
  EXPECT_EQ(out, "id: 1\r\ndata:x\r\ndata: y\r\n: note\r\n\r\n");
}

}  // namespace
}  // namespace hallpass::actions
