"""Tokenizer folders for the models whose own files are not at hand. Both sides of a comparison load the same one."""

import base64
import functools
import importlib.util
import json
import os
from pathlib import Path
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

HERE = Path(__file__).resolve().parent
_KIMI_TOKENS = """[BOS] [EOS] [UNK] [PAD] <|im_end|> <|im_user|> <|im_assistant|> <|im_system|> <|im_middle|> <think>"""
_MISTRAL_TOKENS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]
[TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK] [MODEL_SETTINGS] [/MODEL_SETTINGS]"""


@functools.cache
def write(family: str, architecture: str, tokenizers: Path) -> Path:
    """Write a family's folder beside the real tokenizers, and return it."""
    if family.startswith("mistral"):
        files = _mistral(int(family.removeprefix("mistral_v")))
    elif family.startswith("kimi"):
        files = _kimi(tokenizers / "gptoss")
    else:
        files = _deepseek(tokenizers / "deepseek_v3")
        files["config.json"] = json.dumps({"architectures": [architecture], "model_type": family})
    path = tokenizers.parent / "conformance" / family
    path.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (path / name).write_text(text, encoding="utf-8")
    return path


def provide_harmony_vocabulary(gpt_oss: Path) -> None:
    """Spare Harmony its download. It checks the file's hash."""
    folder = gpt_oss.parent.parent / "conformance"
    (folder / "o200k_base.tiktoken").write_text(_tiktoken_file(gpt_oss), encoding="utf-8")
    os.environ["TIKTOKEN_ENCODINGS_BASE"] = str(folder)


def _tiktoken_file(source: Path) -> str:
    """Spell a byte-level vocabulary in tiktoken's way. For gpt-oss this gives o200k_base, to the byte."""
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}  # type: ignore[no-untyped-call]
    tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    ranked = sorted(tokenizer["model"]["vocab"].items(), key=lambda item: item[1])
    return "".join(f"{base64.b64encode(bytes(map(byte_of.__getitem__, t))).decode()} {rank}\n" for t, rank in ranked)


def _deepseek(source: Path) -> dict[str, str]:
    """Return V3's tokenizer with its template set aside, and with tokens for the later models' markup."""
    tokenizer = (source / "tokenizer.json").read_text(encoding="utf-8")
    added = {793: "\uff5cDSML\uff5c", 794: "<\uff5clatest_reminder\uff5c>", 798: "<think>", 799: "</think>"}
    for number, token in added.items():
        tokenizer = tokenizer.replace(f"<\uff5cplace▁holder▁no▁{number}\uff5c>", token)
    config = json.loads((source / "tokenizer_config.json").read_text(encoding="utf-8"))
    template = config.pop("chat_template")
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": json.dumps(config), "v3.jinja": template}


def _kimi(source: Path) -> dict[str, str]:
    """Return another model's vocabulary under Kimi's pattern, class and kind of template."""
    ranks = _tiktoken_file(source)
    added = enumerate(_KIMI_TOKENS.split(), ranks.count("\n"))
    config = {
        "tokenizer_class": "TikTokenTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
        "added_tokens_decoder": {str(id_): {"content": token, "special": True} for id_, token in added},
        "chat_template": (HERE / "templates" / "shows_parts.jinja").read_text(encoding="utf-8"),
    } | {f"{name}_token": f"[{name.upper()}]" for name in ("bos", "eos", "unk", "pad")}
    code = (HERE / "kimi_tokenizer.py").read_text(encoding="utf-8")
    return {"tiktoken.model": ranks, "tokenizer_config.json": json.dumps(config), "tokenization_kimi.py": code}


def _mistral(version: int) -> dict[str, str]:
    """Return the tekken.json that mistral-common ships, which has version 3, marked as the given version."""
    package = importlib.util.find_spec("mistral_common")
    if package is None or package.origin is None:
        raise SystemExit("mistral-common is not installed; start this with conformance/run")
    tekken: dict[str, Any] = json.loads((Path(package.origin).parent / "data" / "tekken_240718.json").read_bytes())
    tekken["config"]["version"] = f"v{version}"
    if version > 7:
        names = enumerate(_MISTRAL_TOKENS.split())
        tekken["special_tokens"] = [{"rank": rank, "token_str": name, "is_control": True} for rank, name in names]
    if version >= 15:
        effort = {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}
        tekken["model_settings_builder"] = {"reasoning_effort": effort}
    # vLLM takes it only beside weights of this name.
    return {"tekken.json": json.dumps(tekken), "consolidated.safetensors": ""}
