"""What an operator should know of a cluster. Each notice is logged once, when it begins."""

from collections.abc import Iterable

import msgspec
from cachetools import TTLCache
from structlog.typing import FilteringBoundLogger

from kube_discovery_proxy.apis.names import Api, Kind, api_version
from kube_discovery_proxy.policy import hiding_less
from kube_discovery_proxy.policy.hiding_less import Notice, NoticeCause
from kube_discovery_proxy.policy.stuck import Stuck
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic.failing_list import FailingList

# A list that has not failed for this long is no longer made. Argo CD repeats each one sooner.
FAILING_SECONDS = 600


class Notices:
    def __init__(self, log: FilteringBoundLogger) -> None:
        self.current: list[Notice] = []
        self.stuck: list[Stuck] = []
        self._log = log
        # By API and namespace.
        self._failing: TTLCache[tuple[Api, str], FailingList] = TTLCache(4096, FAILING_SECONDS)
        # Those that no view knows of, and that hold until they are removed.
        self._lasting: list[Notice] = []
        self._twins: dict[Kind, str] = {}
        self._last_offered: PolicyView | None = None
        self._kept: set[tuple[str, str]] = set()

    def add(self, notice: Notice) -> None:
        if notice not in self._lasting:
            self._lasting.append(notice)
            self._say([*self.current, notice])

    def remove(self, notice: Notice) -> None:
        if notice in self._lasting:
            self._lasting.remove(notice)
            self._say([other for other in self.current if other != notice])

    def replace(self, cause: NoticeCause, notices: Iterable[Notice]) -> None:
        """Replace all the notices that have this cause."""
        new = list(notices)
        self._lasting = [each for each in self._lasting if each.cause is not cause] + new
        self._say([each for each in self.current if each.cause is not cause] + new)

    def offered(self, view: PolicyView) -> None:
        """Discovery has been answered by this view. Whoever read it keeps watching its twins."""
        if view is not self._last_offered:
            self._last_offered = view
            self._twins |= hiding_less.swept_twins(view)
            if view.needs.pending:  # the scan may still be hanging, and so have said nothing
                self.update(view)

    def update(self, view: PolicyView) -> None:
        for key, application in sorted((view.in_use or {}).items()):
            if key not in self._kept:
                self._kept.add(key)
                self._log.info("version_kept", api=clip(api_version(*key)), application=application)
        self._say([*self._lasting, *hiding_less.explain(view, self._twins)])

    def set_stuck(self, applications: list[Stuck]) -> None:
        before, self.stuck = set(self.stuck), applications
        for each in applications:
            if each not in before:
                self._log.error("application_stuck", **msgspec.to_builtins(each))

    @property
    def failing(self) -> list[FailingList]:
        """One for each API and fallback, in however many namespaces it fails."""
        return list({(each.api, each.fallback): each for each in self._failing.values()}.values())

    def list_fails(self, collection: tuple[Api, str], notice: FailingList) -> None:
        if (notice.api, notice.fallback) not in [(n.api, n.fallback) for n in self.failing]:
            self._log.error("list_failing", **msgspec.to_builtins(notice))
        self._failing[collection] = notice

    def list_works(self, collection: tuple[Api, str]) -> None:
        ended = self._failing.pop(collection, None)
        if ended and ended.api not in [each.api for each in self.failing]:
            self._log.info("list_failing_ended", api=ended.api)

    def _say(self, notices: list[Notice]) -> None:
        before, now = ({(n.cause, n.api): n for n in each} for each in (self.current, notices))
        self.current = notices
        for key, notice in now.items():
            if key not in before:
                self._log.warning("hiding_less", **msgspec.to_builtins(notice))
        for cause, api in before.keys() - now.keys():
            self._log.info("hiding_less_ended", cause=cause.value, api=api)
