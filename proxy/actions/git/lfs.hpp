#pragma once

#include "proxy/actions/reader.hpp"

namespace hallpass::actions::git {

/// For a request to Git LFS's API, where `below` is what follows "info/lfs/".
std::unique_ptr<Reader> read_lfs(const Message& message, std::string_view below);

}  // namespace hallpass::actions::git
