#include "proxy/session/connection.hpp"

namespace hallpass {

Connection::Connection(Connections& all) : all_(all) {
  all_.list_.push_back(*this);
  all_.open_.add();
}

Connection::~Connection() {
  all_.list_.erase(all_.list_.iterator_to(*this));
  all_.open_.subtract();
  all_.report_if_drained();
}

void Connection::set_idle(bool idle) {
  idle_hook_.unlink();
  if (idle) all_.idle_.push_back(*this);
}

void Connections::close_idle() {
  for (int i = 0; i < 64 && !idle_.empty(); ++i) idle_.front().cut(Reason::overloaded);
}

void Connections::drain(std::function<void()> drained) {
  draining_ = true;
  drained_ = std::move(drained);
  for (Connection& connection : list_) connection.drain();
  report_if_drained();
}

void Connections::cut_all(Reason reason) {
  drained_ = nullptr;
  while (!list_.empty()) list_.front().cut(reason);
}

void Connections::report_if_drained() {
  if (list_.empty() && drained_) std::exchange(drained_, nullptr)();
}

}  // namespace hallpass
