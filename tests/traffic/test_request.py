"""tests/e2e/test_spellings.py holds `classify` to the real apiserver's audit log."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kube_discovery_proxy.traffic.request import Document, classify


@pytest.mark.parametrize(
    ("target", "document"),
    [
        ("/apis?timeout=32s", Document()),
        ("/%61pis/", Document()),
        ("/api", Document("")),
        ("/api/v1/", Document("", "v1")),
        ("/apis/apps", Document("apps")),
        ("/apis%2Fapps%2Fv1//", Document("apps", "v1")),
        ("/apis/apps/v1/deployments", None),
        ("/openapi/v3/apis/apps/v1", None),
    ],
)
def test_discovery_paths(target, document):
    assert classify("GET", target).document == document


@pytest.mark.parametrize(
    ("target", "long_running"),
    [
        ("/api/v1/pods?watch", True),
        ("/api/v1/watch/pods", True),
        ("/api/v1/namespaces/a/pods/b/log", True),
        ("/api/v1/pods?watch=0&watch=1", False),
        ("/api/v1/namespaces/a/pods/b?watch=1", False),
    ],
)
def test_what_is_long_running(target, long_running):
    assert classify("GET", target).long_running is long_running


@given(st.sampled_from(["/api/", "/apis/"]), st.text("/%2Fa?&=.é\0"))
def test_every_api_path_is_either_discovery_or_a_resource(prefix, rest):
    info = classify("GET", prefix + rest)
    assert (info.document is None) != (info.api is None)
