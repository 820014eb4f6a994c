import pytest

from kube_discovery_proxy.apis import warning
from kube_discovery_proxy.apis.lifecycle import Lifecycle
from kube_discovery_proxy.apis.names import Api, Kind

WIDGETS = Api("ex.io", "v1beta1", "widgets")
PODS = Api("", "v1", "pods")


@pytest.mark.parametrize(
    ("text", "api", "read", "expected"),
    [
        (
            "ex.io/v1beta1 Widget is deprecated in v1.21+, unavailable in v1.25+; "
            "use ex.io/v1 Widget",
            WIDGETS,
            False,
            Lifecycle("Widget", (1, 21), (1, 25), Kind("ex.io", "v1", "Widget")),
        ),
        ("v1 Pod is deprecated in v1.99+", PODS, False, Lifecycle("Pod", (1, 99))),
        ("v1 Pod is deprecated in v...+", PODS, False, Lifecycle("Pod")),
        ("other.io/v1 Widget is deprecated", WIDGETS, False, None),
        ("Go away", WIDGETS, True, Lifecycle()),
        ("Go away", WIDGETS, False, None),
        ("Go away", PODS, True, None),
        ("spec.nodeSelector[beta.kubernetes.io/os]: deprecated since v1.14", PODS, False, None),
    ],
)
def test_only_warnings_about_the_api_count(text, api, read, expected):
    assert warning.deprecation([f'299 - "{text}"'], api, read=read) == expected


def test_a_header_keeps_its_text_inside_the_quotes():
    assert warning.header('a"\\\r\n') == r'299 - "a\"\\\\r\\n"'
