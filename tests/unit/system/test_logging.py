import json
import subprocess
import sys

FORGERY = "a\nforged\r\x1b[2J\u2028forged"
PROGRAM = f"""
import logging, sys, threading, structlog
from dra_driver.system.logs import configure_logging

configure_logging(sys.argv[1])
text = {FORGERY!r}
structlog.get_logger().info(text, value=text, values=[text])
logging.getLogger("library").warning("it says %s", text)
def fail():
    raise ValueError(text)
threading.Thread(target=fail).start()
"""


def logged(log_format):
    command = [sys.executable, "-c", PROGRAM, log_format]
    return subprocess.run(command, capture_output=True, check=True).stderr.decode().splitlines()


def test_each_entry_is_one_line_of_json():
    own, library, thread = map(json.loads, logged("json"))
    assert (own["value"], library["event"]) == (FORGERY, f"it says {FORGERY}")
    assert FORGERY in thread["exception"]


def test_on_a_console_only_entries_start_a_line():
    lines = logged("console")
    assert all(line.isprintable() for line in lines)
    assert len([line for line in lines if line and not line.startswith("  | ")]) == 3
