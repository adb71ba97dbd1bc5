from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.system.serving.certificates import LIFETIME, Credentials, issue, renewed

NOW, HOSTS = datetime(2030, 1, 1, tzinfo=UTC), ["webhook.ns.svc"]
GOOD, OTHER = issue(HOSTS, NOW), issue(HOSTS, NOW)


@given(st.lists(st.integers(0, 120), max_size=12))
def test_it_never_expires_and_the_one_before_stays_trusted(pauses):
    stored, now = GOOD, NOW
    for days in pauses:
        now += timedelta(days=days)
        assert x509.load_pem_x509_certificate(stored.certificate).not_valid_after_utc > now
        before, stored = stored, renewed(stored, HOSTS, now)
        assert before.certificate in stored.trusted
        assert len(x509.load_pem_x509_certificates(stored.trusted)) <= 2


def test_it_is_kept_for_two_thirds_of_its_life():
    assert renewed(GOOD, HOSTS, NOW + LIFETIME * 0.66) == GOOD
    assert renewed(GOOD, HOSTS, NOW + LIFETIME * 0.67) != GOOD


@pytest.mark.parametrize(
    "stored",
    [
        Credentials(b"", b"", b""),
        replace(GOOD, certificate=b"junk"),
        replace(GOOD, key=b"junk"),
        replace(GOOD, key=OTHER.key),
        replace(GOOD, trusted=OTHER.trusted),
        issue(["elsewhere.svc"], NOW),
        issue(HOSTS, NOW + timedelta(days=1)),
    ],
)
def test_what_is_unsound_is_replaced_once(stored):
    mended = renewed(stored, HOSTS, NOW)
    assert mended.certificate != stored.certificate
    assert renewed(mended, HOSTS, NOW) == mended
