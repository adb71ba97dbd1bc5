"""`kubectl_complete-gpu`, which kubectl's own completion runs for `kubectl gpu`, in any shell."""

import sys

from typer._click.shell_completion import _resolve_context, _resolve_incomplete
from typer.main import get_command

from dra_driver.cli.kubectl.main import app, commands_first

_FILES = ":0"
_NO_FILES = ":4"


def main() -> None:
    *words, incomplete = sys.argv[1:] or [""]
    if words[-1:] == ["--kubeconfig"]:
        print(_FILES)
        return
    words = commands_first(words)
    context = _resolve_context(get_command(app), {}, "kubectl gpu", list(words))
    completer, incomplete = _resolve_incomplete(context, words, incomplete)
    for item in completer.shell_complete(context, incomplete):
        print(f"{item.value}\t{item.help}" if item.help else item.value)
    print(_NO_FILES)
