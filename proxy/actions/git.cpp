#include "proxy/actions/reader.hpp"

namespace hallpass::actions {

std::unique_ptr<Reader> read_git(const Message& /*message*/) { return nullptr; }

}  // namespace hallpass::actions
