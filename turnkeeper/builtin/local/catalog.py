"""Which of a repository's files make the model."""

import re
from collections.abc import Sequence

# Best trade of size for quality first.
PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16")

_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)", re.IGNORECASE)


class UnusableModel(Exception):
    """The model cannot be served, and trying again will not help."""


def choose_gguf(files: Sequence[str], choice: str) -> list[str]:
    """One GGUF file, or the parts of one in order. Empty if the repository has none."""
    models: dict[str, list[str]] = {}
    for name in sorted(files):
        # An mmproj file is a model's image encoder, not a model.
        if name.lower().endswith(".gguf") and "mmproj" not in name.lower():
            models.setdefault(_SHARD.sub("", name), []).append(name)
    if not models:
        if choice:
            raise UnusableModel(f'it has no GGUF files to choose from. Leave out ":{choice}"')
        return []
    if named := models.get(_SHARD.sub("", choice)):
        return named
    for wanted in [choice] if choice else PREFERRED:
        ending = re.compile(rf"(^|[-_./]){re.escape(wanted)}(\.gguf)?$", re.IGNORECASE)
        if found := [name for name in models if ending.search(name)]:
            return models[min(found, key=len)]
    if len(models) == 1 and not choice:
        return next(iter(models.values()))
    endings = sorted({re.split(r"[-./]", name[: -len(".gguf")])[-1] for name in models})
    lead = f'it has no file for "{choice}"' if choice else "it has several GGUF files"
    raise UnusableModel(f"{lead}. After a colon, name one of: {', '.join(endings)}")


def choose_safetensors(files: Sequence[str]) -> tuple[list[str], list[str]]:
    """The small files that describe a model, and those that hold its weights."""
    weights = [name for name in files if re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", name)]
    if not weights or "config.json" not in files:
        raise UnusableModel("it has neither GGUF nor safetensors weights. Name a GGUF repository")
    wanted = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
    return [name for name in wanted if name in files], sorted(weights)
