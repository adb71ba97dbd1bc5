"""Self-signed serving certificates, and when to make a new one."""

import ipaddress
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Credentials:
    """In PEM."""

    certificate: bytes
    key: bytes
    trusted: bytes
    """What clients should trust: this certificate, and the one before it, which a replica may still serve."""


def new_key() -> tuple[ec.EllipticCurvePrivateKey, bytes]:
    """A key, and its PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    return key, key.private_bytes(_PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())


def issue(hosts: Sequence[str], now: datetime) -> Credentials:
    """There is no authority, so no key exists that could vouch for any other name."""
    (key, key_pem) = new_key()
    serial = x509.random_serial_number()
    # Clients look a certificate up by its name, so two that are trusted together must differ in it.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"gpu-dra-driver {serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(_names(hosts), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    return Credentials(certificate, key_pem, trusted=certificate)


def renewed(stored: Credentials, hosts: Sequence[str], now: datetime) -> Credentials:
    """`stored` itself while it is sound, is for `hosts`, and has a third of its lifetime left."""
    try:
        certificate = x509.load_pem_x509_certificate(stored.certificate)
    except ValueError:
        return issue(hosts, now)
    with suppress(ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        if (
            serialization.load_pem_private_key(stored.key, None).public_key() == certificate.public_key()
            and certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value == _names(hosts)
            and certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc - LIFETIME / 3
            and stored.certificate in stored.trusted
        ):
            return stored
    new = issue(hosts, now)
    return Credentials(new.certificate, new.key, trusted=new.certificate + certificate.public_bytes(_PEM))


def _names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    def name_of(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    return x509.SubjectAlternativeName([name_of(host) for host in sorted(set(hosts))])


if __name__ == "__main__":
    # For a process that is too lean to load this module.
    made = issue(sys.argv[1:], datetime.now(UTC))
    sys.stdout.buffer.write(made.certificate + made.key)
