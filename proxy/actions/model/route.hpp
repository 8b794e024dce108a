#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proxy/actions/reader.hpp"

// What a request's head says of the model API's endpoint that it is for.
namespace hallpass::actions::model {

enum class Work : std::uint8_t {
  generates,  ///< It costs its input and its output.
  digests,    ///< It has no maximum for its output: embeddings, images, speech. Its body may be a form.
  keeps,      ///< It stores input for later calls, and need name no model.
  counts,     ///< It costs nothing.
  serves,     ///< It lists models, or fetches or cancels what a call began. Its body is not read.
};

/// Whose errors its clients show.
enum class Vendor : std::uint8_t { openai, anthropic, google, amazon };

struct Route {
  Work work = Work::generates;
  Vendor vendor = Vendor::openai;
  std::string model;       ///< If the path names one.
  std::string_view fault;  ///< Why it is unreadable, if the head shows that.
};

/// Nothing if no origin could take the request for one that concerns a model. Only the path's end counts, since
/// clouds and gateways put prefixes of their own before the vendors' paths.
std::optional<Route> find_route(const Message& message);

}  // namespace hallpass::actions::model
