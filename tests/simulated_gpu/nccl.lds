{
  global: nccl*;
  local: *;
};
