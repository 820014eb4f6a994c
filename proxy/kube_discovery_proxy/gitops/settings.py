"""What argocd-cm says of how an Argo CD renders and tracks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Settings:
    kustomize_renders_charts: bool = False
    # With one, this Argo CD tracks only the objects that are annotated with it.
    installation_id: str = ""

    @classmethod
    def of(cls, data: Mapping[str, str]) -> Self:
        options = [text for key, text in data.items() if key.startswith("kustomize.buildOptions")]
        renders_charts = any("--enable-helm" in text for text in options)
        return cls(renders_charts, data.get("installationID", ""))
