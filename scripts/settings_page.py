"""Writes docs/settings.md from the settings' own declarations."""

from itertools import groupby
from pathlib import Path

from hamo.analysis.results import show
from hamo.sweep.schema import ARM_SPECS, STUDY_SPECS, Spec

INTRODUCTION = """\
# Settings

[Sweeps](sweeps.md) shows how to set and vary these. `python scripts/settings_page.py` writes this page.
"""


def table(title: str, specs: list[Spec]) -> str:
    rows, texts = [], []
    for spec in specs:
        default, allowed = show(spec.default), spec.allowed
        if "\n" in default or len(default) > 70:
            text = "\n".join(spec.default) if isinstance(spec.default, tuple) else default
            texts.append(f"\nThe default `{spec.name}`:\n\n```text\n{text}\n```\n")
            default = "below"
        else:
            default = f"`{default}`" if default else "none"
        if placeholders := spec.metadata.get("placeholders"):
            allowed += " with " + ", ".join(f"`{{{name}}}`" for name in placeholders)
        rows.append(f"| `{spec.name}` | {default} | {allowed} | {spec.metadata['description']} |\n")
    return f"\n## {title}\n\n| Setting | Default | Takes | Meaning |\n|---|---|---|---|\n{''.join(rows + texts)}"


def page() -> str:
    sections = groupby(ARM_SPECS.values(), lambda spec: spec.name.rpartition(".")[0])
    arms = (table(f"`{section}`" if section else "An arm", list(specs)) for section, specs in sections)
    return INTRODUCTION + table("The whole study", list(STUDY_SPECS.values())) + "".join(arms)


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "settings.md").write_text(page())
