"""A check of syntax alone, which PyYAML's binding of libyaml has but does not document."""

import yaml


def check_syntax(text: str) -> None:
    """Raise `yaml.YAMLError` at a mistake. It makes no Python object for any value."""
    yaml.CSafeLoader(text).raw_parse()
