"""The server's side of TLS. A key touches no disk."""

import os
import ssl
import subprocess
import sys

from dra_driver.model.common.errors import DriverError


def server_context(pem: bytes) -> ssl.SSLContext:
    """`pem` is a certificate and its key. Raises ssl.SSLError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # OpenSSL reads only files.
    with open(os.memfd_create("credentials"), "wb", buffering=0) as file:
        file.write(pem)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    return context


def self_signed_context(host: str) -> ssl.SSLContext:
    """Another process makes the certificate, since the library for that would stay in this one's memory."""
    command = [sys.executable, "-m", "dra_driver.system.serving.certificates", host]
    # Its errors stay out of this process's log, which it may outlive.
    made = subprocess.run(command, capture_output=True, check=False)
    if made.returncode:
        raise DriverError(f"cannot make a certificate for {host}: {made.stderr.decode(errors='replace')}")
    return server_context(made.stdout)
