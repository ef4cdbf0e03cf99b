// LLVM's inline allocators poison memory that its uninstrumented archives then reuse.
extern "C" __attribute__((visibility("default"))) const char *__asan_default_options() {
  return "allow_user_poisoning=0";
}
