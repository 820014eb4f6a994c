"""The APIs in question: those whose use can change the outcome."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from kube_discovery_proxy.apis import lifecycle, vendors
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.policy.verdicts import PolicyView

_API = re.compile(
    r"(?<![\w.-])([a-z][a-z0-9.-]*+)\\?/(v\d{1,3}(?:(?:alpha|beta)\d{1,3})?)\b(?:/([A-Z]\w*))?"
)
# An apiVersion that is not spelled out, or a test for an API that is not.
_COMPUTES = re.compile(
    r"""(?im)(?:^|[{,])[ "']{0,2}apiVersion["']? *: *["']?[\w./-]*(?:\{[{%]|\$[{(]|<%|\*)"""
    r"""|APIVersions\.Has\s+[^"`\s]"""
)


@dataclass(frozen=True)
class Question:
    view: PolicyView
    # As with `--fail-on deprecated`.
    counts_deprecated: bool = False

    def is_about(self, kind: Kind) -> bool:
        is_flagged = self.counts_deprecated and uses.is_flagged(self.view, kind)
        return is_flagged or uses.is_removed(self.view, kind)

    def may_matter(self, text: str | None) -> bool:
        """Tell whether a text that was not understood could change the outcome. None is unknown."""
        if text is None:
            return True
        text = text.replace("\0", "")  # as in UTF-16 that lacks its mark
        groups = self.view.policy.upgrade.groups
        named = (kind for api in _named_in(text) for kind in _kinds_of(api))
        is_named = any(kind.group in groups or self.is_about(kind) for kind in named)
        return is_named or ("apiversion" in text.lower() and bool(_COMPUTES.search(text)))

    @cached_property
    def offer(self) -> Offer:
        """What a chart is offered afterwards, where no cluster can be asked."""
        upgrade = self.view.policy.upgrade
        given = (d.crd.kind(version) for d in upgrade.targets for version in d.crd.served)
        replacements = (
            use.replacement for kind in self._dropped if (use := uses.finding(self.view, kind))
        )
        release = self.view.target or lifecycle.NEWEST
        return Offer.default(release).adding([*given, *filter(None, replacements)])

    def offers(self, texts: Iterable[str]) -> tuple[Offer, Offer]:
        """Make the offers before and after, for a chart that is made of these texts.

        With no cluster, all that the chart names and the question removes counts as served today.
        """
        named = {api for text in texts for api in _named_in_a_chart(text)}
        going = set(filter(self._goes, named))
        groups = {
            kind.group for kind in (*going, *self._dropped) if lifecycle.is_custom(kind.group)
        }
        after = self.offer.adding(api for api in named - going if api.group in groups)
        before = after.adding([*going, *self._dropped])
        if target := self.view.target:
            previous = Offer.default(target._replace(minor=target.minor - 1))
            vendors_own = {api for api in before.apis if api not in Offer.default(target).apis}
            before = previous._replace(apis=previous.apis | vendors_own)
        return before, after

    @cached_property
    def _dropped(self) -> list[Kind]:
        """The kinds that the vendor's release is known to drop."""
        upgrade = self.view.policy.upgrade
        in_table = (lifecycle.parse_kind(row.api) for row in upgrade.rows)
        given = (d.crd.kind(version) for d in upgrade.definitions for version in d.crd.served)
        return [kind for kind in (*in_table, *given) if uses.is_removed(self.view, kind)]

    def _goes(self, api: Kind) -> bool:
        """Whether a version, or a kind of it, goes. One that was dropped long ago has no heir."""
        if api in lifecycle.BY_KIND and not lifecycle.TABLE[lifecycle.BY_KIND[api]].replacement:
            return lifecycle.removed_in(lifecycle.BY_KIND[api]) == self.view.target
        targets = self.view.policy.upgrade.targets
        own = [d.crd.kind(api.version) for d in targets if d.crd.spec.group == api.group]
        kinds = [api] if api.kind else own or _kinds_of(api)
        return all(uses.is_removed(self.view, kind) for kind in kinds)


def _named_in(text: str) -> frozenset[Kind]:
    """Find each `group/version` in a text, with the kind that may follow it."""
    return frozenset(Kind(*parts) for parts in _API.findall(text))


_named_in_a_chart = lru_cache(64)(_named_in)


@lru_cache(1024)
def _kinds_of(api: Kind) -> list[Kind]:
    known = (*lifecycle.BY_KIND, *(lifecycle.parse_kind(row.api) for row in vendors.TABLE))
    same = [kind for kind in known if kind.group_version == api.group_version]
    return [api] if api.kind else same or [api._replace(kind="*")]
