#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace hallpass {

/// A thread that receives no signals: those of the process are for its main thread, and SIGPIPE or SIGXFSZ must
/// become a failed write.
template <class Function>
std::thread quiet_thread(const char* name, Function function) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(std::move(function));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace hallpass
