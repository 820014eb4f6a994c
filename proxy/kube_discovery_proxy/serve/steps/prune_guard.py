"""The step that holds a delete by which an upgrade would cost a live object.

It asks the apiserver at each such delete, and lets none pass that it could not judge.
"""

import asyncio
import time

import msgspec

from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.gitops.guard.deletes import (
    Allow,
    CannotTell,
    Decision,
    Deleter,
    GuardRule,
    Refuse,
    RefusedDelete,
    Target,
)
from kube_discovery_proxy.kube.client import AsCaller
from kube_discovery_proxy.serve.cluster.holds import Wanted
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.steps import guard_crds, guard_facts
from kube_discovery_proxy.serve.steps.filtering import identity_of
from kube_discovery_proxy.serve.steps.guard_prunes import Prunes
from kube_discovery_proxy.serve.steps.identity import Identity
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic.request import RequestInfo

# For all the reads of one delete, and its wait for a turn.
PATIENCE_SECONDS = 40
# With more, the reads for a large prune overflow the apiserver's queue for this user.
CONCURRENT_CHECKS = 16

_TRY_AGAIN = (
    "Nothing was deleted, and it is safe to try again. If this lasts, repair what the error names, "
    "or delete the object with kubectl or in Argo CD's UI."
)


class PruneGuard:
    def __init__(self, cluster: Cluster, identity: Identity) -> None:
        self._cluster = cluster
        self._identity = identity
        self._prunes = Prunes(cluster)
        self._object_turns = asyncio.Semaphore(CONCURRENT_CHECKS)
        # A CRD may wait for the prunes of its objects, and so must not take their turns.
        self._crd_turns = asyncio.Semaphore(CONCURRENT_CHECKS)

    def concerns(self, info: RequestInfo, request: Request) -> bool:
        return info.verb == "delete" and self._guarded(info, request) is not None

    async def check(self, info: RequestInfo, request: Request) -> None:
        """Raise a 403 for a delete that would lose an object, and a 503 if that is not known.

        It is never a 404, which a caller takes for a finished delete.
        """
        guarded = self._guarded(info, request)
        if guarded is None:
            return
        deleter, target = guarded
        decision, wanted = await self._decide_in_time(deleter, target, request)
        holds = self._cluster.holds
        match decision:
            case Allow():
                holds.end(target)
            case Refuse():
                refused = _refused(target, decision)
                self._announce(refused)
                holds.add(target, refused, wanted)
                raise StatusError(403, f"refused by pruneGuard: {_text(refused)}")
            case CannotTell():
                refused = _undecided(target, decision, wanted)
                self._announce(refused)
                if self._identity.is_accepted(request.headers):  # A stranger blocks no report.
                    holds.add(target, refused, wanted)
                raise StatusError(503, f"held by pruneGuard: {_text(refused)}", retry=True)

    def _announce(self, refused: RefusedDelete) -> None:
        log = self._cluster.log
        self._cluster.metrics.refused_deletes.labels(refused.rule).inc()
        if refused.rule is GuardRule.CANNOT_TELL:
            log.error("delete_undecided", **msgspec.to_builtins(refused))
        else:
            log.error("delete_refused", **msgspec.to_builtins(refused))

    def _guarded(self, info: RequestInfo, request: Request) -> tuple[Deleter, Target] | None:
        """Say who deletes what, if the guard has a rule for that."""
        if info.verb != "delete" or not (info.api and info.api.group) or info.subresource:
            return None
        deleter = Deleter.of(request.headers.get("User-Agent"))
        if deleter is None or not self._cluster.view.policy.prune_guard:
            return None
        target = Target(info.api, info.namespace, info.name)
        return (deleter, target) if deleter is Deleter.ARGO_CD or target.is_crd else None

    async def _decide_in_time(
        self, deleter: Deleter, target: Target, request: Request
    ) -> tuple[Decision, Wanted | None]:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await self._decide(deleter, target, request)
        except guard_facts.READ_ERRORS as error:
            return CannotTell(f"how it was written ({error})"), None
        except TimeoutError:
            return CannotTell(f"anything of it in {PATIENCE_SECONDS} s"), None

    async def _decide(
        self, deleter: Deleter, target: Target, request: Request
    ) -> tuple[Decision, Wanted | None]:
        asked_at = time.monotonic()
        caller = AsCaller(self._cluster.upstream, identity_of(request.headers), request.as_proxy)
        if target.is_crd:
            async with self._crd_turns:
                return await guard_crds.decide(
                    self._cluster, caller, deleter, target.name, asked_at
                )
        async with self._object_turns:
            written = await guard_facts.read_metadata(caller, target)
        if written is None:
            return Allow(), None
        return await self._prunes.decide(target, written, asked_at)


def _refused(target: Target, refusal: Refuse) -> RefusedDelete:
    return RefusedDelete(
        rule=GuardRule.CRD if target.is_crd else GuardRule.PRUNE,
        api=clip(str(target.api)),
        object=clip(target.title),
        application=refusal.application,
        message=refusal.message,
        next_step=refusal.next_step,
    )


def _undecided(target: Target, unknown: CannotTell, wanted: Wanted | None) -> RefusedDelete:
    what = f"{clip(f'{target.api.resource}.{target.api.group}')} {clip(target.title)}"
    question = clip(unknown.question, 600)
    return RefusedDelete(
        rule=GuardRule.CANNOT_TELL,
        api=clip(str(target.api)),
        object=clip(target.title),
        application=f"Application {wanted.namespace}/{wanted.name}" if wanted else "",
        message=f"The delete of {what} could not be judged: the guard cannot tell {question}.",
        next_step=_TRY_AGAIN,
    )


def _text(refused: RefusedDelete) -> str:
    return f"{refused.message} {refused.next_step}"
