// A large allocation fails, as on a full machine, and pliant must then give an error.
// NOLINTBEGIN(bugprone-reserved-identifier)
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
  return "allocator_may_return_null=1:max_allocation_size_mb=128:quarantine_size_mb=64";
}

__attribute__((visibility("default"))) const char *__ubsan_default_options(void) {
  return "print_stacktrace=1";
}
// NOLINTEND(bugprone-reserved-identifier)
