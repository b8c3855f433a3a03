#ifndef RANKWATCH_COLLECTIVES_SHM_SHM_BACKEND_H_
#define RANKWATCH_COLLECTIVES_SHM_SHM_BACKEND_H_

#include <memory>

#include "collectives/backend.h"

namespace rankwatch {

// For CPU ranks that are all on this host. `ranks_on_host` includes those outside any one group.
std::unique_ptr<Backend> NewShmBackend(int ranks_on_host);

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_SHM_SHM_BACKEND_H_
