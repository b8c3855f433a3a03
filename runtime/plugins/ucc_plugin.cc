#include "collectives/ucc/ucc_backend.h"
#include "runtime/plugins/plugin.h"

const rankwatch::Plugin* RankwatchPlugin1() {
  static constexpr rankwatch::Plugin kPlugin = {
      .new_backend = [](rankwatch::Device&) { return rankwatch::NewUccBackend(); }};
  return &kPlugin;
}
