{
  global: *simulated_gpu*;
  local: *;
};
