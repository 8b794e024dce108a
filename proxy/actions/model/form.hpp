#pragma once

#include <string_view>

#include "proxy/actions/model/call.hpp"

namespace hallpass::actions::model {

/// Adds the actions of a multipart/form-data body, in which audio and images are sent. It takes only forms as clients
/// write them, since parsers disagree on all others.
Estimate read_form(std::string_view content_type, std::string_view content, ActionList& actions);

}  // namespace hallpass::actions::model
