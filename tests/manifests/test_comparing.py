import pytest

from kube_discovery_proxy.manifests.comparing import edits_between
from kube_discovery_proxy.manifests.draft import applied
from kube_discovery_proxy.manifests.edits import Move


@pytest.mark.parametrize(
    ("old", "new", "moves"),
    [
        ({"a": 1}, {"a": 1}, 0),
        ({"a": 1, "b": 2}, {"a": 2}, 0),
        ({"a": 1}, {"b": True}, 0),
        ({"keySize": 2048, "x": [1]}, {"key": {"size": 2048, "new": {}}, "y": [1]}, 2),
        ({"l": [{"a": 1}, {"a": 1}]}, {"l": [{"b": 1}, {"b": 1}]}, 2),
        ({"keyAlgorithm": "rsa"}, {"algorithm": "RSA"}, 1),
        ({"l": [1]}, {"l": [1, 2]}, 0),
    ],
)
def test_the_edits_lead_to_the_new_value_and_move_what_is_renamed(old, new, moves):
    edits = edits_between(old, new)
    assert applied(old, edits) == new
    assert sum(isinstance(edit, Move) for edit in edits) == moves
