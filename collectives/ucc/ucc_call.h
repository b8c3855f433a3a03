#ifndef RANKWATCH_COLLECTIVES_UCC_UCC_CALL_H_
#define RANKWATCH_COLLECTIVES_UCC_UCC_CALL_H_

#include <ucc/api/ucc.h>

#include <cstdint>
#include <vector>

#include "collectives/backend.h"

namespace rankwatch {

// One request in UCC's terms. If it is dropped unfinished, the team must not be used again.
class UccCall {
 public:
  // `request` must outlive this.
  UccCall(const Request& request, int rank, int size)
      : request_(request), rank_(rank), size_(size) {}

  ucc_status_t Prepare(ucc_team_h team);
  ucc_status_t Post();
  // Positive while it is in progress.
  ucc_status_t Test() const;
  // Call once Test has returned UCC_OK.
  void Finish();

 private:
  ucc_coll_args_t Collective();
  ucc_coll_args_t Transfer(const void* memory, int sender, int receiver) const;
  ucc_coll_args_t Reducing(ucc_coll_type_t kind, size_t input_count);
  ucc_coll_args_t Gathering();

  const Request& request_;
  const int rank_;
  const int size_;
  std::vector<ucc_coll_req_h> parts_;
  std::vector<float> wide_input_;
  std::vector<float> wide_output_;
  std::vector<uint64_t> sizes_;
  std::vector<uint64_t> offsets_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_UCC_UCC_CALL_H_
