#include "base/diagnostics.hpp"

#include <spdlog/spdlog.h>

namespace hallpass {

void Complaint::raise(const std::string& message) {
  if (message != standing_) spdlog::error(message);
  standing_ = message;
}

void Complaint::settle(std::string_view message) {
  if (!standing_.empty() && !message.empty()) spdlog::info(message);
  standing_.clear();
}

}  // namespace hallpass
