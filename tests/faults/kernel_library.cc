// A library that crashes in a function which it does not export.

namespace {

int* volatile weights = nullptr;

[[gnu::noinline]] int MultiplyPrivately() { return *weights * 3; /* private read */ }

}  // namespace

extern "C" int RunKernel() { return MultiplyPrivately() + 1; }
