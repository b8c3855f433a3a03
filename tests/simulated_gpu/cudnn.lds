libcudnn.so.9 {
  global: cudnn*;
  local: *;
};
