"""What an operator should know of a cluster.

There are four kinds of notice, and all go one way. Each stands on a `Board`, which logs it as it
begins and as it ends. The report and the metrics show what `Notices.standing` gives.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec
from cachetools import TTLCache
from structlog.typing import FilteringBoundLogger

from kube_discovery_proxy.apis.names import Api, Kind, api_version
from kube_discovery_proxy.gitops.guard.deletes import RefusedDelete
from kube_discovery_proxy.policy import hiding_less
from kube_discovery_proxy.policy.hiding_less import Notice, NoticeCause
from kube_discovery_proxy.policy.stuck import Stuck
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic.failing_list import FailingList

T = TypeVar("T", bound=msgspec.Struct)

# A list that has not failed for this long is no longer made. Argo CD repeats each one sooner.
FAILING_SECONDS = 600


class Standing(NamedTuple):
    """The notices that hold at one moment."""

    hiding_less: Sequence[Notice] = ()
    stuck: Sequence[Stuck] = ()
    failing: Sequence[FailingList] = ()
    held: Sequence[RefusedDelete] = ()


class Board(Generic[T]):
    """The notices of one kind that hold now. Two with the same key are the same notice."""

    def __init__(
        self,
        key: Callable[[T], Hashable],
        on_begin: Callable[[T], object] = lambda notice: None,
        on_end: Callable[[T], object] = lambda notice: None,
    ) -> None:
        self._key = key
        self._on_begin = on_begin
        self._on_end = on_end
        self._current: dict[Hashable, T] = {}

    @property
    def current(self) -> list[T]:
        return list(self._current.values())

    def put(self, notice: T) -> None:
        key = self._key(notice)
        if key not in self._current:
            self._on_begin(notice)
        self._current[key] = notice

    def drop(self, notice: T) -> None:
        if self._current.pop(self._key(notice), None):
            self._on_end(notice)

    def replace(self, notices: Iterable[T]) -> None:
        new = {self._key(notice): notice for notice in notices}
        for notice in new.values():
            self.put(notice)
        for key in self._current.keys() - new.keys():
            self.drop(self._current[key])
        self._current = new


class Notices:
    def __init__(self, log: FilteringBoundLogger) -> None:
        fields = msgspec.to_builtins
        self._log = log
        self._hiding_less = Board[Notice](
            lambda notice: (notice.cause, notice.api),
            lambda notice: log.warning("hiding_less", **fields(notice)),
            lambda notice: log.info("hiding_less_ended", cause=notice.cause.value, api=notice.api),
        )
        self.stuck = Board[Stuck](
            lambda stuck: stuck, lambda stuck: log.error("application_stuck", **fields(stuck))
        )
        # One for each API and fallback, in however many namespaces it fails.
        self._failing = Board[FailingList](
            lambda failing: (failing.api, failing.fallback),
            lambda failing: log.error("list_failing", **fields(failing)),
            self._list_no_longer_fails,
        )
        # The guard logs each try of such a delete, and not only the first.
        self.held = Board[RefusedDelete](lambda held: (held.api, held.object))
        # By API and namespace.
        self._failures: TTLCache[tuple[Api, str], FailingList] = TTLCache(4096, FAILING_SECONDS)
        # The reasons to hide less that no view knows of, and that hold until they are removed.
        self._lasting: list[Notice] = []
        self._twins: dict[Kind, str] = {}
        self._last_offered: PolicyView | None = None
        self._kept: set[tuple[str, str]] = set()

    def standing(self) -> Standing:
        self._failing.replace(self._failures.values())
        return Standing(
            self._hiding_less.current, self.stuck.current, self._failing.current, self.held.current
        )

    def add(self, notice: Notice) -> None:
        if notice not in self._lasting:
            self._lasting.append(notice)
            self._hiding_less.put(notice)

    def remove(self, notice: Notice) -> None:
        if notice in self._lasting:
            self._lasting.remove(notice)
            self._hiding_less.drop(notice)

    def replace(self, cause: NoticeCause, notices: Iterable[Notice]) -> None:
        """Replace all the notices that have this cause."""
        new = list(notices)
        self._lasting = [notice for notice in self._lasting if notice.cause is not cause] + new
        others = (notice for notice in self._hiding_less.current if notice.cause is not cause)
        self._hiding_less.replace([*others, *new])

    def offered(self, view: PolicyView) -> None:
        """Note that discovery was answered by this view. Its reader keeps watching its twins."""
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
        self._hiding_less.replace([*self._lasting, *hiding_less.explain(view, self._twins)])

    def list_fails(self, collection: tuple[Api, str], notice: FailingList) -> None:
        self._failures[collection] = notice
        self._failing.replace(self._failures.values())

    def list_works(self, collection: tuple[Api, str]) -> None:
        if self._failures.pop(collection, None):
            self._failing.replace(self._failures.values())

    def _list_no_longer_fails(self, ended: FailingList) -> None:
        if all(failing.api != ended.api for failing in self._failures.values()):
            self._log.info("list_failing_ended", api=ended.api)
