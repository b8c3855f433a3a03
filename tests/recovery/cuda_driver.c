// As much of the CUDA driver as tells whether it has been initialized.

enum { kSuccess = 0, kNotInitialized = 3 };

static int status = kNotInitialized;

// NOLINTBEGIN(readability-identifier-naming): the driver's names.

int cuInit(unsigned flags) {
  (void)flags;
  return status = kSuccess;
}

int cuDeviceGetCount(int* count) {
  *count = 1;
  return status;
}

// NOLINTEND(readability-identifier-naming)
