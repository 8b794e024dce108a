// Asio's own sources, compiled once for the whole program.
// clang-format off
#include <utility>  // Boost 1.81 uses std::exchange without including it.
#include <boost/asio/impl/src.hpp>
// clang-format on
