import json

from hypothesis import given
from hypothesis import strategies as st

from kube_discovery_proxy.gitops.secret_stream import ObjectFilter

texts = st.text('"\\{}[]a\n', max_size=6)
values = st.recursive(
    texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=6
)


@given(st.lists(st.dictionaries(texts, values), max_size=4), texts, st.integers(1, 40))
def test_each_item_is_changed_however_the_stream_is_cut(items, text, size):
    data = json.dumps({"kind": text, "items": items}).encode() + b"\n"
    stream = ObjectFilter(2, lambda item: b"[%b]" % item)
    pieces = [stream.feed(data[at : at + size]) for at in range(0, len(data), size)]
    assert stream.rest() == b""
    assert json.loads(b"".join(pieces)) == {"kind": text, "items": [[item] for item in items]}
