#include "runtime/ir/mapped_range.h"

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <cstdint>

namespace milrun {

// The signal's handler can take no lock, so entries are reused and never freed.
struct MappedRange::Entry {
  std::atomic<bool> is_taken = true;
  std::atomic<void*> start = nullptr;  // Set last, and cleared first.
  std::atomic<size_t> size_bytes = 0;
  std::atomic<bool> was_zeroed = false;
  Entry* next = nullptr;
};

namespace {

std::atomic<MappedRange::Entry*> first_entry = nullptr;
struct sigaction earlier_action;

bool zero_range_around(const void* address) {
  for (MappedRange::Entry* entry = first_entry; entry != nullptr; entry = entry->next) {
    void* const start = entry->start;
    const size_t size_bytes = entry->size_bytes;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (start == nullptr || offset >= size_bytes || start != entry->start) continue;
    entry->was_zeroed = true;
    return mmap(start, size_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  if (info->si_code == BUS_ADRERR && zero_range_around(info->si_addr)) return;
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) return earlier_action.sa_sigaction(signal, info, context);
  sigaction(signal, &earlier_action, nullptr);
  std::raise(signal);
}

int handle_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return sigaction(SIGBUS, &action, &earlier_action);
}

MappedRange::Entry* take_entry() {
  for (MappedRange::Entry* entry = first_entry; entry != nullptr; entry = entry->next) {
    if (!entry->is_taken.exchange(true)) return entry;
  }
  auto* entry = new MappedRange::Entry{.next = first_entry};
  while (!first_entry.compare_exchange_weak(entry->next, entry)) {
  }
  return entry;
}

}  // namespace

MappedRange::MappedRange(void* start, size_t size_bytes) : entry_(take_entry()) {
  [[maybe_unused]] static const int kOnce = handle_bus_errors();
  entry_->was_zeroed = false;
  entry_->size_bytes = size_bytes;
  entry_->start = start;
}

MappedRange::~MappedRange() {
  entry_->start = nullptr;
  entry_->is_taken = false;
}

bool MappedRange::was_zeroed() const { return entry_->was_zeroed; }

}  // namespace milrun
