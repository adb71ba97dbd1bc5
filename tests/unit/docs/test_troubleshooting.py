"""The troubleshooting page has each error that a running driver can give, and none that it cannot."""

import ast
import re

from tests.support import REPOSITORY

PACKAGES = ("node", "gpu", "kube", "planning", "controller")
PAGE = (REPOSITORY / "docs/tasks/troubleshooting.md").read_text()
QUOTES = [quote for row in re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE) for quote in re.findall("`([^`]+)`", row)]


def nodes(packages):
    files = (path for package in packages for path in (REPOSITORY / "dra_driver" / package).rglob("*.py"))
    return [node for path in files for node in ast.walk(ast.parse(path.read_text()))]


def texts(among):
    return [node.value for node in among if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def test_each_error_warning_and_event_is_listed():
    kinds = (
        r"(?!Value|Invalid|Connection)\w+Error|log\.(warning|error)|"
        r".*(\.report|_report|\.say|attempts\.make|\.catching)"
    )
    calls = (node for node in nodes(PACKAGES) if isinstance(node, ast.Call) and node.args)
    messages = [
        "…".join(texts(ast.walk(call.args[0]))) for call in calls if re.fullmatch(kinds, ast.unparse(call.func))
    ]
    assert len(messages) > 80
    frames = {"", "cannot … claim", " failed: "}  # around other messages
    assert {message for message in messages if not any(map(message.__contains__, QUOTES))} == frames


def test_each_entry_is_a_message():
    source = "\n".join(texts(nodes((*PACKAGES, "model", "cli", "system", "views/why"))))
    assert [quote for quote in QUOTES if quote not in source] == []
