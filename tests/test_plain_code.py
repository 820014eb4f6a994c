import pytest

from tools.plain_code import problems


@pytest.mark.parametrize(
    ("squeezed", "plain"),
    [
        ("names[kind[::2]]", "names[kind.group_kind]"),
        ("f(*api[:2])", "f(lines[:2])"),
        ("f(*[a] * (a not in b))", "indent = ' ' * depth"),
        ("text = 'a' * is_twin", "text = 'a' if is_twin else ''"),
        ("a |= (b := f())", "if b := f():\n    g(b)"),
        ("a, b = f(), g()", "a, self.b = self.b, None"),
    ],
)
def test_squeezed_code_is_found_and_plain_code_is_not(squeezed, plain):
    assert (len(list(problems(squeezed))), list(problems(plain))) == (1, [])
