{
  global: Rankwatch*;
  local: *;
};
