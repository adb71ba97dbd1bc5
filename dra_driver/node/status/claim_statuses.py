"""Telling each prepared claim what was set up for it."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from dra_driver.kube.api import Api, ApiError
from dra_driver.kube.claim_status import find_stored_claim
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.common.timestamps import timestamp
from dra_driver.node.config.settings import Settings
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.planning.status.claim_status import device_entries


class ClaimSetup(NamedTuple):
    namespace: str
    name: str
    by_label: dict[str, Object]


class ClaimStatuses:
    def __init__(self, settings: Settings, api: Api) -> None:
        self._driver = settings.driver
        self._pools = pool_names(settings.node, settings.driver)
        self._api = api
        self._told: dict[str, ClaimSetup] = {}

    def update(self, setups: Mapping[str, ClaimSetup]) -> None:
        """`setups` are by claim UID. Makes no request for a claim that has been told, and raises the last failure."""
        ended = {uid: told._replace(by_label={}) for uid, told in self._told.items() if uid not in setups}
        failure = None
        for uid, setup in (ended | dict(setups)).items():
            try:
                if self._told.get(uid) != setup and self._tell(uid, setup):
                    self._told[uid] = setup
            except DriverError as error:
                if isinstance(error, ApiError) and error.is_passing:
                    raise
                failure = error
                if uid in ended:
                    self._told[uid] = setup
        self._told = {uid: told for uid, told in self._told.items() if told.by_label}
        if failure:
            raise failure

    def _tell(self, uid: str, setup: ClaimSetup) -> bool:
        """False if someone else wrote the claim meanwhile."""
        stored = find_stored_claim(self._api, setup.namespace, setup.name)
        if not stored:
            return True
        claim = stored.as_json()
        if claim["metadata"]["uid"] != uid:
            return True
        now = timestamp(self._api.clock.now())
        entries = device_entries(claim, self._driver, self._pools, setup.by_label, now)
        if entries == claim["status"]["devices"]:
            return True
        try:
            stored.write_devices(entries)
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            return False
        return True
