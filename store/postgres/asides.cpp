#include "store/postgres/asides.hpp"

#include <fmt/core.h>

#include "base/text/encodings.hpp"
#include "base/text/words.hpp"

namespace hallpass::postgres {
namespace {

/// A payload must be shorter than 8000 bytes.
constexpr std::size_t aside_piece = 7000;
/// Only the aside of a document that was then not written stays unclaimed.
constexpr std::size_t most_unclaimed = 1024;

}  // namespace

/// Each payload is "KEY OFFSET PIECE". Those of one statement arrive together and in order.
Result<void> Asides::send(Connection& connection, const std::vector<store::DocumentEntry>& entries) {
  std::vector<std::string> payloads;
  for (const store::DocumentEntry& entry : entries) {
    const std::string text = to_base64(entry.document.aside);
    for (std::size_t at = 0; at < text.size(); at += aside_piece) {
      payloads.push_back(fmt::format("{} {} {}", entry.document.key, at, text.substr(at, aside_piece)));
    }
  }
  if (payloads.empty()) return {};
  return outcome(connection.query("SELECT pg_notify('hallpass_changes', piece) FROM unnest($1::text[]) AS piece",
                                  {array_of(payloads)}));
}

void Asides::attach(Connection& connection, store::News& news) {
  for (const std::string& payload : connection.take_payloads()) {
    const std::vector<std::string_view> parts = split(payload, ' ');
    if (parts.size() != 3) continue;
    std::string& text = heard_[std::string(parts[0])];
    if (parts[1] == "0") text.clear();
    text += parts[2];
  }
  for (store::DocumentEntry& entry : news.documents) {
    if (const auto found = heard_.extract(entry.document.key)) {
      entry.document.aside = from_base64(found.mapped()).value_or("");
    }
  }
  while (heard_.size() > most_unclaimed) heard_.erase(heard_.begin());
}

}  // namespace hallpass::postgres
