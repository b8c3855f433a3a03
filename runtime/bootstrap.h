#ifndef RANKWATCH_RUNTIME_BOOTSTRAP_H_
#define RANKWATCH_RUNTIME_BOOTSTRAP_H_

#include <memory>
#include <string>
#include <vector>

#include "collectives/backend.h"
#include "runtime/launcher_link.h"

namespace rankwatch {

// A bootstrap through the coordinator's broker. `link` may be null if this rank is the only member.
std::unique_ptr<Bootstrap> NewBootstrap(std::shared_ptr<LauncherLink> link, std::string key,
                                        std::vector<int> members, Duration timeout,
                                        std::shared_ptr<Halt> halt);

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_BOOTSTRAP_H_
