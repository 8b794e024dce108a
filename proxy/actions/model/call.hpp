#pragma once

#include <cstdint>

#include "base/json/document.hpp"
#include "proxy/actions/model/actions.hpp"

// The JSON of a call to a model. One walk serves every vendor's format, since gateways mix them.
namespace hallpass::actions::model {

/// What stands in for the maximum of a call that states none.
inline constexpr std::uint64_t assumed_output = 4096;

struct Estimate {
  std::uint64_t input = 0;
  std::uint64_t stated_output = 0;
  std::uint64_t assumed_output = 0;
};

/// At four bytes a token, and never 0.
inline std::uint64_t tokens_in(std::size_t bytes) { return bytes / 4 + 1; }

/// Adds the actions of a call, or of a batch of calls.
Estimate read_call(const strict::Value& root, ActionList& actions);

}  // namespace hallpass::actions::model
