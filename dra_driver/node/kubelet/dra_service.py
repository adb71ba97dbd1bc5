"""NodePrepareResources and NodeUnprepareResources. Each claim has a thread, and the answer is never late."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager
from typing import TypeVar

import structlog

from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.node.lifecycle.mode import PluginMode
from dra_driver.node.protocol import dra_pb2
from dra_driver.planning.prepare.cdi import cdi_kind, cdi_name
from dra_driver.system.concurrency.thread_pool import ThreadPool
from dra_driver.system.logs import log
from dra_driver.system.serving import rpc

_Answer = TypeVar("_Answer", dra_pb2.NodePrepareResourceResponse, dra_pb2.NodeUnprepareResourceResponse)

Tracker = Callable[[str], AbstractContextManager[None]]
"""Wraps the work on each claim. It is given the verb."""

# More than a node has pods, so that those which wait for one GPU keep none from another.
DRA_THREADS = 512
_LONGEST_SECONDS = 40  # kubelet waits for 45
_PART_OF_DEADLINE = 0.9
_LATE = (
    "it is not done yet, most likely because NVIDIA's driver, the MPS supervisor, the disk or the API server hangs; "
    "kubelet tries again"
)


class DraService:
    def __init__(self, driver: str, mode: PluginMode, track: Tracker) -> None:
        self._track = track
        self._kind = cdi_kind(driver)
        self._mode = mode
        self._threads = ThreadPool(DRA_THREADS)

    def prepare(
        self, request: dra_pb2.NodePrepareResourcesRequest, context: rpc.Context
    ) -> dra_pb2.NodePrepareResourcesResponse:
        answers = self._each("prepare", request.claims, self._prepare, dra_pb2.NodePrepareResourceResponse, context)
        return dra_pb2.NodePrepareResourcesResponse(claims=answers)

    def unprepare(
        self, request: dra_pb2.NodeUnprepareResourcesRequest, context: rpc.Context
    ) -> dra_pb2.NodeUnprepareResourcesResponse:
        answers = self._each(
            "unprepare", request.claims, self._unprepare, dra_pb2.NodeUnprepareResourceResponse, context
        )
        return dra_pb2.NodeUnprepareResourcesResponse(claims=answers)

    def _prepare(self, wanted: dra_pb2.Claim) -> dra_pb2.NodePrepareResourceResponse:
        claim = self._mode.preparer_for(wanted.uid).prepare(wanted.namespace, wanted.name, wanted.uid)
        answer = dra_pb2.NodePrepareResourceResponse()
        for result in claim.results:
            answer.devices.add(
                request_names=[result.parent_request],
                pool_name=result.pool,
                device_name=result.device,
                cdi_device_ids=[f"{self._kind}={cdi_name(claim.uid, result.label)}"],
                share_id=result.share_id,
            )
        log.info("prepared claim", devices=[result.device for result in claim.results])
        return answer

    def _unprepare(self, wanted: dra_pb2.Claim) -> dra_pb2.NodeUnprepareResourceResponse:
        self._mode.unprepare(wanted.uid)
        log.info("unprepared claim")
        return dra_pb2.NodeUnprepareResourceResponse()

    def _each(
        self,
        verb: str,
        claims: Sequence[dra_pb2.Claim],
        work: Callable[[dra_pb2.Claim], _Answer],
        answer_type: type[_Answer],
        context: rpc.Context,
    ) -> dict[str, _Answer]:
        """Work that is late goes on, under its claim's lock, and kubelet's next call finds it done."""

        def alone(claim: dra_pb2.Claim) -> _Answer:
            with structlog.contextvars.bound_contextvars(claim=f"{claim.namespace}/{claim.name}", uid=claim.uid):
                try:
                    with self._track(verb):
                        return work(claim)
                except Exception as error:
                    return answer_type(error=_explain(verb, error))

        jobs = {claim.uid: self._threads.submit(alone, claim) for claim in claims}
        seconds = min(_LONGEST_SECONDS, _PART_OF_DEADLINE * (context.time_remaining() or _LONGEST_SECONDS))
        done, late = wait(jobs.values(), seconds)
        for uid, job in jobs.items():
            if job in late:
                job.cancel()  # unless it has begun
                log.warning(f"cannot {verb} claim", uid=uid, reason=_LATE)
        return {uid: job.result() if job in done else answer_type(error=_LATE) for uid, job in jobs.items()}


def _explain(verb: str, error: Exception) -> str:
    """Also logs it."""
    if isinstance(error, DriverError):
        message = str(error)
    elif isinstance(error, OSError):
        message = f"the plugin cannot use the node's files: {error}; free or repair that disk, and kubelet tries again"
    else:
        log.exception(f"cannot {verb} claim")
        return one_line(f"{type(error).__name__}: {error}; the plugin's log on this node has the details")
    log.warning(f"cannot {verb} claim", reason=message)
    return one_line(message)
