"""A check of syntax alone, which PyYAML's binding of libyaml has but does not document."""

import yaml


def check_syntax(data: bytes) -> None:
    """Raise `yaml.YAMLError` at a mistake. It makes no Python object for any value."""
    yaml.CSafeLoader(data).raw_parse()
