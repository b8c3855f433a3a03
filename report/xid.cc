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

XidMeaning ExplainXid(int xid) {
  switch (xid) {
    case 8:
    case 109:
      return {"work on the GPU did not yield in time", kDebug};
    case 13:
      return {"a kernel raised an exception, such as an out-of-range access", kDebug};
    case 31:
      return {"a kernel touched GPU memory that is not mapped", kDebug};
    case 32:
      return Hardware("the GPU received corrupt commands, usually over a faulty PCIe link",
                      kRepair);
    case 43:
      return Aftermath("the GPU stopped a program's work after that program's fault", kLookEarlier);
    case 45:
      return Aftermath("the driver cleaned up after a process that ended or failed", kLookEarlier);
    case 48:
      return Hardware("GPU memory had an error that ECC could not correct", kReset);
    case 61:
    case 62:
      return Hardware("a microcontroller inside the GPU halted", kReset);
    case 63:
      return Aftermath("damaged GPU memory was marked for replacement",
                       "reset the GPU when it is next idle");
    case 64:
      return Hardware("damaged GPU memory could not be replaced", kRepair);
    case 74:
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
    case 119:
      return Hardware("the GPU's firmware stopped answering the driver", kReset);
    case 120:
      return Hardware("the GPU's firmware failed", kReset);
    case 140:
      return Hardware("the driver could not recover from an error in GPU memory", kReset);
    case 154:
      return Aftermath("the driver changed its advice on how to recover the GPU", kLookEarlier);
    default:
      return {"the driver reported an error",
              "look the number up in NVIDIA's catalog of Xid errors"};
  }
}

}  // namespace rankwatch
