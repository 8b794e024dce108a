#include "proxy/inspect/filter_chain.hpp"

namespace hallpass::inspect {

std::size_t FilterChain::next_active(std::size_t from) const {
  while (from < filters_.size() && filters_[from]->satisfied()) ++from;
  return from;
}

wire::Passage FilterChain::pass_from(std::size_t first, std::string_view content, std::string& out) {
  std::string carried;
  for (std::size_t at = next_active(first); at < filters_.size() && !content.empty();) {
    wire::ContentFilter& filter = *filters_[at];
    at = next_active(at + 1);
    // The last writes straight to `out`, so that a single filter costs no copy.
    if (at == filters_.size()) return filter.pass(content, out);
    std::string passed;
    if (const wire::Passage passage = filter.pass(content, passed); !passage) return passage;
    content = carried = std::move(passed);
  }
  out += content;
  return {};
}

wire::Passage FilterChain::finish(std::string& out, std::string& trailers) {
  for (std::size_t at = 0; at < filters_.size(); ++at) {
    std::string rest;
    wire::Passage passage = filters_[at]->finish(rest, trailers);
    if (passage) passage = pass_from(at + 1, rest, out);
    if (!passage) return passage;
  }
  return {};
}

}  // namespace hallpass::inspect
