libcublas.so.13 {
  global: cublas*;
  local: *;
};
