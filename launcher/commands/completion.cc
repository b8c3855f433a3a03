#include "launcher/commands/completion.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "launcher/installation.h"
#include "re2/re2.h"

namespace rankwatch {
namespace {

struct Flag {
  std::string value;  // Such as "DIR" or "text|json"; empty for a switch.
  std::string description;
};

// By their spellings, long and short.
std::map<std::string, Flag> FlagsIn(std::string_view help) {
  static const LazyRE2 kInUsage = {R"(\[(-[\w-]+) ?([^\]]*)\])"};
  static const LazyRE2 kInList = {R"(\n +(?:(-\w), )?(--[\w-]+) ?(\S*)\s+(.*))"};
  std::map<std::string, Flag> flags = {{"--help", {.description = "Show the help"}}};
  std::string letter;
  std::string name;
  Flag flag;
  for (std::string_view rest = help; RE2::FindAndConsume(&rest, *kInUsage, &name, &flag.value);) {
    flags[name] = flag;
  }
  while (RE2::FindAndConsume(&help, *kInList, &letter, &name, &flag.value, &flag.description)) {
    if (flag.value.empty()) flag.value = flags[flags.contains(letter) ? letter : name].value;
    flags[name] = flag;
    if (!letter.empty()) flags[letter] = flag;
  }
  return flags;
}

std::string Offer(std::string_view typed, std::string_view word, std::string_view description) {
  if (!word.starts_with(typed)) return "";
  return absl::StrCat(word, description.empty() ? "" : "\t", description, "\n");
}

// A placeholder in capitals has no choices.
std::string OfferChoices(std::string_view typed, std::string_view prefix, std::string_view value) {
  static const LazyRE2 kChoices = {R"([a-z]+(\|[a-z]+)+)"};
  if (!RE2::FullMatch(value, *kChoices)) return "";
  std::string offers;
  for (const std::string_view choice : absl::StrSplit(value, '|')) {
    offers += Offer(typed, absl::StrCat(prefix, choice), "");
  }
  return offers;
}

std::string CompleteCommand(const Command& command, std::span<const std::string> before,
                            const std::string& typed) {
  const std::map<std::string, Flag> flags = FlagsIn(command.help);
  const auto value_of = [&flags](std::string_view word) {
    const auto flag = flags.find(absl::StrReplaceAll(word, {{"_", "-"}}));
    return flag == flags.end() ? "" : flag->second.value;
  };
  std::string awaited;
  for (const std::string& word : before) {
    // All that follows a program is the program's.
    if (awaited.empty() && !word.starts_with('-') && command.name == "run") return "";
    awaited = awaited.empty() ? value_of(word) : "";
  }
  if (!awaited.empty()) return OfferChoices(typed, "", awaited);
  if (!typed.starts_with('-')) {
    static const LazyRE2 kArgument = {R"(^Usage: rankwatch \S+ (\S+))"};
    std::string argument;
    RE2::PartialMatch(command.help, *kArgument, &argument);
    return OfferChoices(typed, "", argument);
  }
  if (const size_t equals = typed.find('='); equals != std::string::npos) {
    return OfferChoices(typed, typed.substr(0, equals + 1), value_of(typed.substr(0, equals)));
  }
  std::string offers;
  for (const auto& [name, flag] : flags) offers += Offer(typed, name, flag.description);
  return offers;
}

constexpr char kHelp[] = R"(Usage: rankwatch completion bash|zsh|fish

Prints the script that completes rankwatch's commands and flags. In your shell's start-up file:

  source <(rankwatch completion bash)
  source <(rankwatch completion zsh)     # after compinit
  rankwatch completion fish | source
)";

absl::Status PrintScript(const Words& words) {
  const std::map<std::string, std::string> scripts = {
      {"bash", "/bash-completion/completions/rankwatch"},
      {"fish", "/fish/vendor_completions.d/rankwatch.fish"},
      {"zsh", "/zsh/site-functions/_rankwatch"},
  };
  const auto script = words.size() == 1 ? scripts.find(words.front()) : scripts.end();
  if (script == scripts.end()) return absl::InvalidArgumentError("name a shell: bash, zsh or fish");
  RW_ASSIGN_OR_RETURN(const std::string text, ReadFile(ShareFolder() + script->second, 1 << 16));
  return Print(text);
}

}  // namespace

std::string Complete(std::span<const Command* const> commands, const Words& words) {
  if (words.empty()) return "";
  const std::string& typed = words.back();
  if (words.size() > 1) {
    const auto command = std::ranges::find(commands, words.front(), &Command::name);
    if (command == commands.end()) return "";
    return CompleteCommand(**command, std::span(words).subspan(1, words.size() - 2), typed);
  }
  if (typed.starts_with('-')) {
    return Offer(typed, "--help", "Show the help") + Offer(typed, "--version", "Show the version");
  }
  std::string offers;
  for (const Command* command : commands) offers += Offer(typed, command->name, command->summary);
  return offers;
}

const Command kCompletionCommand = {"completion", "Print the script for a shell's Tab key", kHelp,
                                    PrintScript};

}  // namespace rankwatch
