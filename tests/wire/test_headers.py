from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from kube_discovery_proxy.wire.headers import Headers

NAMES = st.sampled_from(["Accept", "accept", "Warning", "X-A"])
VALUES = st.sampled_from(["", "a", "é", "\udcff"])
ITEMS = st.lists(st.tuples(NAMES, VALUES), max_size=5)
CHANGES = st.lists(st.tuples(st.sampled_from(["set", "add", "pop", "copy"]), NAMES, VALUES))


@given(ITEMS, CHANGES)
def test_they_behave_as_a_multidict_does(items, changes):
    ours = Headers.of(items)
    theirs = CIMultiDict(items)
    for change, name, value in changes:
        if change == "set":
            ours[name] = theirs[name] = value
        elif change == "add":
            ours.add(name, value), theirs.add(name, value)
        elif change == "pop":
            popped = ours.pop(name.lower().encode()).decode(errors="surrogateescape")
            assert popped == theirs.popall(name, [""])[0]
        else:
            ours.copy().add(name, value)
    for name in ("ACCEPT", "warning", "X-A"):
        assert ours.get_all(name) == ours.for_aiohttp().getall(name, []) == theirs.getall(name, [])
        assert (ours.get(name), name in ours) == (theirs.get(name, ""), name in theirs)
    assert ours.is_ascii() == "".join(theirs.values()).isascii()
    sizes = (len((n + v).encode(errors="surrogateescape")) + 32 for n, v in theirs.items())
    assert ours.size() == sum(sizes)
