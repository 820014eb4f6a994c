import pytest

from kube_discovery_proxy.manifests import splice
from kube_discovery_proxy.manifests.edits import RefusedError, Set
from kube_discovery_proxy.manifests.objects import Text


@pytest.mark.parametrize("written", ["a: 3\nb: 1", "a: 2", "a: [", "a: 2\nb: 1\n---\nc: 1"])
def test_an_edit_that_does_not_read_back_as_it_was_meant_is_refused(monkeypatch, written):
    text = Text("a: 1\nb: 1")
    edits = {0: [Set(("a",), 2)]}
    assert splice.checked(text.text, text.roots, edits) == "a: 2\nb: 1"
    monkeypatch.setattr(splice._Writer, "write", lambda self: written)
    with pytest.raises(RefusedError, match="would not read back"):
        splice.checked(text.text, text.roots, edits)
