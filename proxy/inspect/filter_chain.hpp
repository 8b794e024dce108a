#pragma once

#include <boost/container/small_vector.hpp>
#include <memory>
#include <vector>

#include "proxy/wire/content_filter.hpp"

namespace hallpass::inspect {

/// Filters in a row, each of which sees what the one before it lets through. The first to refuse gives the reason.
class FilterChain final : public wire::ContentFilter {
 public:
  /// The filter must outlive the chain's last use.
  void add(wire::ContentFilter& filter) { filters_.push_back(&filter); }
  void add(std::unique_ptr<wire::ContentFilter> filter) { add(*owned_.emplace_back(std::move(filter))); }

  wire::Passage pass(std::string_view content, std::string& out) override { return pass_from(0, content, out); }
  wire::Passage finish(std::string& out, std::string& trailers) override;
  bool satisfied() const override { return next_active(0) == filters_.size(); }

 private:
  std::size_t next_active(std::size_t from) const;
  wire::Passage pass_from(std::size_t first, std::string_view content, std::string& out);

  boost::container::small_vector<wire::ContentFilter*, 2> filters_;
  std::vector<std::unique_ptr<wire::ContentFilter>> owned_;
};

}  // namespace hallpass::inspect
