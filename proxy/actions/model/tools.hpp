#pragma once

#include <span>
#include <vector>

#include "base/json/document.hpp"
#include "proxy/actions/model/actions.hpp"

// Which of a call's tools the provider runs.
namespace hallpass::actions::model {

/// Google takes one object for a list of one.
inline std::span<const strict::Value> one_or_many(const strict::Value& value) {
  return value.type() == strict::Type::array ? value.items() : std::span(&value, 1);
}

void read_model_name(const strict::Value& name, ActionList& actions);

/// Adds every tool that is not known to be run by the client, and the models that those name. Gives their parts that
/// are content.
std::vector<const strict::Value*> read_tools(const strict::Value& tools, ActionList& actions);

}  // namespace hallpass::actions::model
