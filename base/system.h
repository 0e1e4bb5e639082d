#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>

// All that milrun needs of the operating system beyond POSIX. A port defines these anew, as system_linux.cpp does.
namespace milrun::os {

// The machine's memory, or less where a control group or `ulimit` says so.
uint64_t available_memory_bytes();

// Of a monotonic clock that may lag by milliseconds, but takes only nanoseconds to read.
double coarse_seconds();

struct FileTimes {
  int64_t written_nanoseconds;
  int64_t changed_nanoseconds;  // Of the contents or the attributes. No program can set this one.
};
FileTimes times_of(const struct stat& status);

// These three are hints, which may do nothing. `start` is on a page boundary.
void prefer_huge_pages(void* start, size_t size_bytes);
// The pages of a mapped file come back when they are read again.
void drop_file_pages(void* start, size_t size_bytes);
void return_freed_memory();

}  // namespace milrun::os
