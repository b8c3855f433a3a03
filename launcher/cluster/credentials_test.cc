#include "launcher/cluster/credentials.h"

#include <chrono>
#include <memory>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/grpcpp.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

constexpr char kToken[] = "correct horse battery staple";

// Whether a client that trusts `root` and presents `identity` gets through to a server of kToken.
bool CanConnect(const std::string& root, const Credentials& identity) {
  const Credentials own = *DeriveCredentials(kToken);
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = own.certificate_pem;
  options.pem_key_cert_pairs.push_back({own.key_pem, own.certificate_pem});
  int port = 0;
  grpc::CallbackGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::SslServerCredentials(options), &port);
  builder.RegisterCallbackGenericService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  EXPECT_NE(port, 0);

  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(kTlsName);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto channel = grpc::CreateCustomChannel(
      absl::StrCat("ipv4:127.0.0.1:", port),
      grpc::SslCredentials({root, identity.key_pem, identity.certificate_pem}), arguments);
  const auto deadline = std::chrono::system_clock::now() + std::chrono::seconds(30);
  while (true) {
    const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return true;
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE) return false;
    if (!channel->WaitForStateChange(state, deadline)) break;
  }
  ADD_FAILURE() << "the handshake neither failed nor succeeded";
  return false;
}

TEST(CredentialsTest, OnlyAHolderOfTheTokenConnects) {
  const Credentials right = *DeriveCredentials(kToken);
  const Credentials wrong = *DeriveCredentials("correct horse battery stable");
  EXPECT_TRUE(CanConnect(right.certificate_pem, right));
  EXPECT_FALSE(CanConnect(wrong.certificate_pem, wrong));
  // The certificate is no secret, so each side must do its own checking.
  EXPECT_FALSE(CanConnect(right.certificate_pem, wrong));
  EXPECT_FALSE(CanConnect(right.certificate_pem, {}));
  EXPECT_FALSE(CanConnect(wrong.certificate_pem, right));
}

TEST(CredentialsTest, TheCertificateIsTheSameInEveryProcessAndRelease) {
  const absl::crc32c_t sum = absl::ComputeCrc32c(DeriveCredentials(kToken)->certificate_pem);
  EXPECT_EQ(static_cast<uint32_t>(sum), 462095330U);
}

}  // namespace
}  // namespace rankwatch
