"""`kubectl_complete-gpu`, which kubectl's own completion runs for `kubectl gpu`, in any shell."""

import sys

from typer.core import TyperArgument, TyperGroup, TyperOption
from typer.main import get_command

from dra_driver.cli.kubectl.main import app, commands_first

_FILES = ":0"
_NO_FILES = ":4"


def _candidates(words: list[str], incomplete: str) -> list[str]:
    """One line for each, with any help after a tab. The commands' names must come first among `words`."""
    command = get_command(app)
    context = command.make_context("kubectl gpu", [], resilient_parsing=True)
    while words and isinstance(command, TyperGroup) and words[0] in command.commands:
        name, *words = words
        command = command.commands[name]
        context = command.make_context(name, list(words), parent=context, resilient_parsing=True)

    if incomplete.startswith("-") and "=" in incomplete:
        option, _, incomplete = incomplete.partition("=")
        words = [*words, option]
    options = [each for each in command.params if isinstance(each, TyperOption) and not each.is_flag]
    arguments = [each for each in command.params if isinstance(each, TyperArgument)]
    awaiting_a_value = [
        *(each for each in options if words and words[-1] in each.opts),
        *(each for each in arguments if each.nargs == -1 or context.params.get(each.name or "") is None),
    ]
    is_an_option = incomplete.startswith("-") and "--" not in words
    completer = command if is_an_option or not awaiting_a_value else awaiting_a_value[0]
    items = completer.shell_complete(context, incomplete)
    return [f"{item.value}\t{item.help}" if item.help else item.value for item in items]


def main() -> None:
    *words, incomplete = sys.argv[1:] or [""]
    if words[-1:] == ["--kubeconfig"]:
        print(_FILES)
        return
    print(*_candidates(commands_first(words), incomplete), _NO_FILES, sep="\n")
