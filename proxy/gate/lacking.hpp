#pragma once

#include <string>
#include <vector>

#include "proxy/gate/ruling.hpp"

namespace hallpass {

/// The first few rules that a refused request lacked, for its task to ask for. Empty unless they are narrower than one
/// for its destination.
std::vector<std::string> lacking_rules(const Ruling& denial);

}  // namespace hallpass
