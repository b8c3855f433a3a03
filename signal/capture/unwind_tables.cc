#include "signal/capture/unwind_tables.h"

#include <libunwind.h>

#include "absl/log/check.h"

// Exported for remote unwinders such as perf, but in no public header.
// NOLINTNEXTLINE(readability-identifier-naming,bugprone-reserved-identifier)
extern "C" int _Ux86_64_dwarf_search_unwind_table(unw_addr_space_t, unw_word_t, unw_dyn_info_t*,
                                                  unw_proc_info_t*, int, void*);

namespace rankwatch {
namespace {

// The start of .eh_frame_hdr, in the only encoding that linkers write.
struct TableHeader {
  uint32_t version_and_encodings;
  int32_t eh_frame;
  uint32_t entry_count;
};
constexpr uint32_t kUsualEncodings = 0x3b031b01;
constexpr uint64_t kTableEntryBytes = 8;

// What libunwind's callbacks work on.
struct Target {
  Memory& memory;
  LoadedModules& modules;
  const Registers* registers = nullptr;
  bool table_missing = false;
};

int FindProcedure(unw_addr_space_t space, unw_word_t pc, unw_proc_info_t* info,
                  int need_unwind_info, void* argument) {
  Target& target = *static_cast<Target*>(argument);
  const LoadedModule* module = target.modules.Find(pc);
  const auto header = module != nullptr && module->eh_frame_hdr != 0
                          ? target.memory.Read<TableHeader>(module->eh_frame_hdr)
                          : std::nullopt;
  int result = -UNW_ENOINFO;
  if (header && header->version_and_encodings == kUsualEncodings) {
    unw_dyn_info_t table = {
        .start_ip = pc, .end_ip = pc + 1, .format = UNW_INFO_FORMAT_REMOTE_TABLE};
    table.u.rti = {.segbase = module->eh_frame_hdr,
                   .table_len = header->entry_count * kTableEntryBytes / sizeof(unw_word_t),
                   .table_data = module->eh_frame_hdr + sizeof(TableHeader)};
    result =
        _Ux86_64_dwarf_search_unwind_table(space, pc, &table, info, need_unwind_info, argument);
  }
  if (result < 0) target.table_missing = true;
  return result;
}

int AccessMemory(unw_addr_space_t, unw_word_t address, unw_word_t* value, int write,
                 void* argument) {
  Memory& memory = static_cast<Target*>(argument)->memory;
  return write == 0 && memory.ReadBytes(address, value, sizeof(*value)) ? 0 : -UNW_EINVAL;
}

int AccessRegister(unw_addr_space_t, unw_regnum_t number, unw_word_t* value, int write,
                   void* argument) {
  if (write != 0 || number < 0 || number >= std::ssize(kGeneralRegisters)) return -UNW_EBADREG;
  *value = (*static_cast<Target*>(argument)->registers)[kGeneralRegisters[number].index];
  return 0;
}

unw_accessors_t Accessors() {
  return {
      .find_proc_info = FindProcedure,
      .put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {},
      .get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) { return -UNW_ENOINFO; },
      .access_mem = AccessMemory,
      .access_reg = AccessRegister,
      .access_fpreg = [](unw_addr_space_t, unw_regnum_t, unw_fpreg_t*, int,
                         void*) { return -UNW_EBADREG; },
      .resume = [](unw_addr_space_t, unw_cursor_t*, void*) { return -UNW_EINVAL; },
  };
}

}  // namespace

struct UnwindTables::State {
  Target target;
  unw_addr_space_t space = nullptr;
};

UnwindTables::UnwindTables(Memory& memory, LoadedModules& modules)
    : state_(new State{.target = {.memory = memory, .modules = modules}}) {
  unw_accessors_t accessors = Accessors();
  state_->space = unw_create_addr_space(&accessors, 0);
  CHECK(state_->space != nullptr);
  unw_set_caching_policy(state_->space, UNW_CACHE_GLOBAL);
}

UnwindTables::~UnwindTables() { unw_destroy_addr_space(state_->space); }

UnwindTables::Step UnwindTables::StepToCaller(Registers& registers) {
  Target& target = state_->target;
  target.registers = &registers;
  target.table_missing = false;
  unw_cursor_t cursor;
  if (unw_init_remote(&cursor, state_->space, &target) != 0) return Step::kFailed;
  const int result = unw_step(&cursor);
  if (target.table_missing) return Step::kNoTable;
  if (result < 0) return Step::kFailed;
  if (result == 0) {
    // libunwind also stops at a return address that has been overwritten with zero.
    unw_save_loc_t location = {};
    unw_get_save_loc(&cursor, UNW_X86_64_RIP, &location);
    return location.type == UNW_SLT_MEMORY ? Step::kFailed : Step::kOutermost;
  }
  Registers caller = {};
  for (int number = 0; number < std::ssize(kGeneralRegisters); ++number) {
    unw_get_reg(&cursor, number, &caller[kGeneralRegisters[number].index]);
  }
  registers = caller;
  return Step::kFoundCaller;
}

}  // namespace rankwatch
