#pragma once

#include "proxy/gate/asker.hpp"
#include "proxy/gate/ruling.hpp"

namespace hallpass {

/// What an operator is shown of an attempt that needs approval. `target` and `body` are empty for a tunnel.
Question question_about(const Ruling& ruling, std::string_view target, std::string_view body);

}  // namespace hallpass
