"""`-o html` and the table of clusters, at 3 clusters and at 200. The page is seen in a browser."""

import os
import random
from dataclasses import replace
from pathlib import Path

import pytest

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.apis.upgrade import Upgrade
from kube_discovery_proxy.coverage import Gap, GapCause
from kube_discovery_proxy.findings import fleet, uses
from kube_discovery_proxy.findings.finding import Place
from kube_discovery_proxy.findings.fleet import Judged
from kube_discovery_proxy.findings.remedies import Fix
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.output import page, printing
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.policy import Policy
from kube_discovery_proxy.policy.verdicts import PolicyView
from tests.support.browser import browser as real_browser

VIEW = PolicyView(
    Policy(upgrade=Upgrade(releases={"external-secrets": (0, 17)})),
    {},
    Release(1, 33),
    Release(1, 33),
)
OLD = Kind("external-secrets.io", "v1beta1", "ExternalSecret")
TEAMS = [
    "payments",
    "search",
    "platform",
    "checkout",
    "data",
    "identity",
    *(f"team-{n}" for n in range(14)),
]
PLACES = ["prod-eu", "prod-us", "staging", "dev-eu", "dev-us"]


def answer(size, teams=TEAMS):
    """A fleet in which a few teams block some clusters, and one cluster in thirty is down."""
    rng = random.Random(4)
    clusters = []
    for number in range(size):
        name = f"{PLACES[number % 5]}-{number // 5 + 1}"
        present = rng.sample(teams, min(len(teams), 5))
        blocking = [team for team in present if teams.index(team) < 3 and rng.random() < 0.4]
        places = tuple(
            Place(
                object=f"{team}/db-{n}",
                application=f"Application argocd/{team}-{name}",
                project=team,
                cluster=name,
            )
            for team in blocking
            for n in range(rng.randint(1, 4))
        )
        finding = replace(
            uses.finding(VIEW, OLD),
            places=places,
            remedies=(Fix(None, ("externalsecrets.external-secrets.io",)),),
        )
        result = Result((finding,) if places else (), read={"applications": len(present)})
        is_down = number % 30 == 5
        if is_down:
            why = "It was not judged: it did not answer in 20 s."
            result = Result(
                gaps=(Gap("discovery", GapCause.FAILED, why, "Try again once it does."),)
            )
        release = "" if is_down else f"1.{rng.randint(31, 33)}"
        clusters.append(Judged(name, f"https://{name}.test", result, frozenset(present), release))
    asked = "--upgrade=external-secrets=0.17"
    members = {
        c.name: Invocation(c.name, (asked,), kubectl=f"kubectl --context={c.name}")
        for c in clusters
    }
    whole = Invocation("a fleet", members=members)
    return Answer(fleet.merged(clusters), VIEW, whole, clusters=clusters, is_fleet=True)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with real_browser(tmp_path_factory.mktemp("browser")) as own:
        yield own


def opened(browser, tmp_path, answer, **size):
    (tmp_path / "page.html").write_text(page.of(answer))
    browser.open(tmp_path / "page.html", **size)


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 200])
def test_a_manager_sees_the_counts_at_once_and_a_team_finds_its_steps(browser, tmp_path, size):
    given = answer(size, TEAMS[: size + 1])
    opened(browser, tmp_path, given)
    outcomes = [cluster.result.outcome for cluster in given.clusters]
    ready, unknown, blocked = map(outcomes.count, ("clear", "uncertain", "blocked"))
    # Each state has a sign and a word, so none depends on its colour.
    assert browser.texts(".tile") == [
        f"{ready} ✓ ready",
        f"{unknown} ? unknown",
        f"{blocked} ✕ blocked",
    ]
    assert browser.value("document.querySelector('#blocking').getBoundingClientRect().bottom") < 600
    named = browser.texts("#clusters tbody th") + browser.texts("#ready li")
    assert sorted(named) == sorted(cluster.name for cluster in given.clusters)
    assert (
        browser.value("performance.getEntriesByType('resource').length + document.scripts.length")
        == 0
    )

    team = browser.texts("#blocking tbody th")[0]
    browser.value("document.querySelector('#blocking a').click()")
    (section,) = browser.texts("section:target")
    assert (section.startswith(f"Project {team}"), "kube-discovery-proxy fix" in section) == (
        True,
        True,
    )
    assert not any(f"argocd/{other}-" in section for other in TEAMS if other != team)
    assert browser.printed().startswith(b"%PDF")


@pytest.mark.slow
def test_no_name_is_markup_and_none_widens_the_page(browser, tmp_path):
    hostile = ['<img src=x onerror="alert(1)">', '"><script>alert(1)</script>', "a" * 250]
    opened(browser, tmp_path, answer(8, hostile), width=700)
    assert browser.value("document.querySelectorAll('img, script').length") == 0
    assert set(browser.texts("#blocking tbody th")) == set(hostile)
    assert browser.value("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_the_picture_in_the_docs_is_of_this_page(browser, tmp_path):
    opened(browser, tmp_path, answer(8, TEAMS[:6]), width=1100, height=1250)
    picture = Path(__file__).parents[2] / "docs/fleet.png"
    if os.environ.get("UPDATE_GOLDEN"):
        picture.write_bytes(browser.picture())
    assert browser.texts("h1")[0] in " ".join((picture.parent / "fleet.md").read_text().split())


@pytest.mark.parametrize("output", ["table", "markdown"])
def test_the_table_of_a_large_fleet_has_the_worst_and_counts_the_rest(output, capsys):
    printing.print_in(output, answer(200))
    table = capsys.readouterr().out.partition("Step 2")[0]
    assert len(table.splitlines()) < 45
    assert ("payments" in table, "team-9" in table, "more that are not ready" in table) == (
        True,
        False,
        True,
    )
