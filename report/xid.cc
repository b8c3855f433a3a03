#include "report/xid.h"

namespace rankwatch {
namespace {

constexpr std::string_view kDebug =
    "run again with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find the kernel";
constexpr std::string_view kReset = "reset the GPU or reboot its host before using it again";
constexpr std::string_view kRepair = "take the node out of service and have the GPU checked";
constexpr std::string_view kLookEarlier = "look for an earlier error";

XidMeaning Hardware(std::string_view what, std::string_view remedy) {
  return {.what = what, .remedy = remedy, .hardware = true};
}

XidMeaning Aftermath(std::string_view what, std::string_view remedy) {
  return {.what = what, .remedy = remedy, .aftermath = true};
}

}  // namespace

// The classes follow the "immediate action" of NVIDIA's catalog: hardware is what it resets or
// reboots for. https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html
XidMeaning ExplainXid(int xid) {
  switch (xid) {
    case 8:
      return {"the GPU stopped processing a program's work", kDebug};
    case 11:
    case 25:
    case 32:
    case 69:
    case 80:
      return {"the GPU received invalid or corrupt commands",
              "restart the job; if it happens again, check the program, then the driver and PCIe"};
    case 13:
      return {"a kernel raised an exception, such as an out-of-range access", kDebug};
    case 31:
      return {"a kernel touched GPU memory that is not mapped", kDebug};
    case 43:
      return {"the GPU stopped a program's work after that program's fault", kDebug};
    case 45:
      return Aftermath("the driver cleaned up after a process that ended or failed", kLookEarlier);
    case 46:
    case 158:
      return Hardware("the GPU stopped answering in time", kReset);
    case 48:
      return Hardware("GPU memory had an error that ECC could not correct", kReset);
    case 62:
      return Hardware("a microcontroller inside the GPU halted", kReset);
    case 63:
      return Aftermath("damaged GPU memory was marked for replacement",
                       "reset the GPU when it is next idle");
    case 64:
      return Hardware("damaged GPU memory could not be replaced", kRepair);
    case 74:
    case 136:
    case 155:
      return Hardware("an NVLink connection failed", kReset);
    case 79:
      return Hardware("the GPU fell off the bus",
                      "reboot the host; if it happens again, have power, cooling and PCIe checked");
    case 92:
      return Aftermath("ECC is correcting unusually many errors in GPU memory",
                       "have the GPU checked if this goes on");
    case 94:
      return {"an uncorrectable error in GPU memory struck one program, and no others",
              "restart the job, and reset the GPU when it is next idle"};
    case 95:
      return Hardware("an uncorrectable error in GPU memory struck every program on the GPU",
                      kReset);
    case 109:
      return Hardware("the GPU timed out while switching between programs", kReset);
    case 110:
      return Hardware("the GPU had a security fault", kReset);
    case 119:
      return Hardware("the GPU's firmware stopped answering the driver", kReset);
    case 120:
      return Hardware("the GPU's firmware failed", kReset);
    case 137:
      return {"a kernel made an illegal access to another GPU's memory", kDebug};
    case 140:
      return Hardware("the driver could not recover from an error in GPU memory", kReset);
    case 143:
      return Hardware("the GPU failed to initialize", kReset);
    case 144:
    case 145:
    case 146:
    case 147:
    case 148:
    case 149:
    case 150:
      return {"an NVLink reported an error", "its details in dmesg say whether it needs a reset"};
    case 154:
      return Aftermath("the driver changed its advice on how to recover the GPU", kLookEarlier);
    case 156:
      return Aftermath("a part of the GPU was marked for retirement",
                       "reset the GPU when it is next idle");
    default:
      return {"the driver reported an error",
              "look the number up in NVIDIA's catalog of Xid errors"};
  }
}

}  // namespace rankwatch
