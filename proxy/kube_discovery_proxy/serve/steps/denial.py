"""The step that refuses a call by the policy's `deny`."""

from contextlib import suppress
from dataclasses import dataclass

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.steps.filtering import client_of, identity_of
from kube_discovery_proxy.serve.steps.identity import Identity
from kube_discovery_proxy.serve.steps.recorder import Recorder
from kube_discovery_proxy.traffic import flagging
from kube_discovery_proxy.traffic.request import RequestInfo
from kube_discovery_proxy.wire.headers import Headers


@dataclass(frozen=True)
class Denial:
    cluster: Cluster
    identity: Identity
    recorder: Recorder

    def concerns(self, view: PolicyView, info: RequestInfo) -> bool:
        """Whether the policy denies this API to some caller."""
        return bool(view.policy.denies and info.api and flagging.denies(view, info.api))

    async def check(self, view: PolicyView, info: RequestInfo, headers: Headers) -> None:
        """Raise a 403 for a denied call. Never a 404, which would pass for a finished delete."""
        view = view.for_client(client_of(headers))
        if not (info.api and self.concerns(view, info)):
            return
        if denier := await self._confirmed(view, info.api):
            known = await self._is_known(headers)
            flag = self.recorder.flagged(
                info, headers, 403, denied=True, view=denier, counted=known
            )
            await self.cluster.record.news_saved()
            message = f"refused by `deny: {view.policy.deny}`: {flag and flag.message}"
            raise StatusError(403, message)

    async def _confirmed(self, view: PolicyView, api: Api) -> PolicyView | None:
        """Find the view that denies this API. If that rests on discovery, it is read again."""
        if view.verdict(api).by_rule:
            return view
        fresh = await self.cluster.reread(api.group)
        if fresh and view.answers_helm:
            fresh = fresh.for_helm
        return fresh if fresh and flagging.denies(fresh, api) else None

    async def _is_known(self, headers: Headers) -> bool:
        """Whether the apiserver lets this caller in. A stranger must not block the upgrade."""
        if not self.identity.is_accepted(headers):
            with suppress(UpstreamError):
                upstream = self.cluster.upstream
                answer = await upstream.read("/api", identity_of(headers), as_proxy=False)
                self.identity.observe(headers, answer.status)
        return self.identity.is_accepted(headers)
