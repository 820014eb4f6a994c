"""Write a vendor's rows of the table of removals, from the CRDs of each of its minor releases.

    python tools/vendor_table.py Flux https://github.com/fluxcd/flux2 crds/2.0 crds/2.1 ...

Each folder is named after its release, and has all of that release's CRDs. The vendor's rows for
the groups in those folders are replaced, and all other rows stay.
"""

import json
from pathlib import Path

import click

from kube_discovery_proxy.apis import crds, vendors
from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.vendors import VendorRemoval
from kube_discovery_proxy.rendering import crd_files
from kube_discovery_proxy.schemas import differences

TABLE = Path(vendors.__file__).with_name("vendors.tsv")


@click.command(help=__doc__)
@click.option("--table", type=Path, default=TABLE)
@click.argument("vendor")
@click.argument("source")
@click.argument("folders", nargs=-1, required=True, type=Path)
def main(table, vendor, source, folders):
    releases = {
        folder.name: {each.crd.name: each for each in crd_files.read([str(folder)])}
        for folder in sorted(folders, key=lambda folder: vendors.release_number(folder.name))
    }
    old = vendors.read_table(table.read_text())
    # A kind that has another name in another group is known only from the vendor's notes.
    by_hand = {row.api: row.replacement for row in old if row.replacement.count("/") == 2}
    new = [
        row._replace(
            vendor=vendor, source=source, replacement=row.replacement or by_hand.get(row.api, "")
        )
        for name in sorted({name for release in releases.values() for name in release})
        for row in rows_of(name, releases)
    ]
    groups = {each.crd.spec.group for release in releases.values() for each in release.values()}
    kept = [row for row in old if row.vendor != vendor or parse_kind(row.api).group not in groups]
    rows = sorted(kept + new, key=lambda row: row.key)
    lines = ("\t".join(cell or "-" for cell in row) for row in (VendorRemoval._fields, *rows))
    table.write_text("\n".join(lines) + "\n")


def rows_of(name, releases):
    """Make a row for each version of one CRD that the last release does not serve."""
    history = {number: release[name] for number, release in releases.items() if name in release}
    numbers = list(releases)
    for version in sorted({v for each in history.values() for v in each.schemas}, key=crds.rank):
        serving = [number for number, each in history.items() if version in each.crd.served]
        # A channel may list a version that only another channel has served.
        last = (serving or [n for n, each in history.items() if version in each.schemas][:1])[-1]
        if serving and last == numbers[-1]:
            continue
        removed_in = numbers[numbers.index(last) + 1] if serving else last
        before = history[last]
        after = history.get(removed_in)
        kind = before.crd.kind(version)
        new = None
        since = ""
        found = ""
        if after and after.newest_first:
            both = [v for v in after.newest_first if v in before.crd.served]
            new = after.crd.kind((both or after.newest_first)[0])
            if crds.rank(new.version) < crds.rank(version):
                continue  # it is still to come
            since = next((n for n in serving if new.version in history[n].crd.served), "")
            links = [e for e in history.values() if {version, new.version} <= e.schemas.keys()]
            if links and not links[-1].crd.has_webhook:
                found = differences.between(before.schemas[version], after.schemas[new.version])
                for earlier in (history[n].schemas[version] for n in reversed(serving)):
                    found = once_allowed(earlier, after.schemas[new.version]) | found
                found = json.dumps(found, separators=(",", ":"), sort_keys=True)
        elif same := [e for e in releases[removed_in].values() if e.crd.kind("")[2] == kind.kind]:
            new = same[0].crd.kind(same[0].newest_first[0])
        replacement = new.api_version if new else ""
        plural = before.crd.spec.names.plural
        yield VendorRemoval(
            "", str(kind), plural, removed_in, replacement, since, numbers[-1], "", found
        )


def once_allowed(old, new):
    """Find the fields and the values that an earlier release took, and the new version does not."""
    found = {}
    for field, (before, after) in differences.between(old, new).items():
        if before is not None and after is None:
            found[field] = before, after
        elif before is not None and "enum" in after:
            found[field] = tuple(
                {k: v for k, v in s.items() if k == "enum"} for s in (before, after)
            )
    return found


if __name__ == "__main__":
    main()
