// Linked into every program of a sanitizer build. protobuf's headers mark the spare room of a container, and its
// library, which is not instrumented, does not keep those marks up to date.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): AddressSanitizer's own name.
extern "C" [[gnu::weak]] const char* __asan_default_options() { return "detect_container_overflow=0"; }
