"""The server's side of TLS. A key touches no disk."""

import os
import ssl
import subprocess
import sys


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
    command = [sys.executable, "-m", "dra_driver.system.certificates", host]
    return server_context(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
