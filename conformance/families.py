"""The tokenizer families under test, loaded the way an SGLang worker loads them."""

import json
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

import stand_ins

FAMILIES = ("deepseek_v3", "qwen3", "llama3", "gptoss", "gemma3", "smollm2")
# Only an engine renders these. Their files are stand-ins: see stand_ins.py.
DEEPSEEK_V32, DEEPSEEK_V4, KIMI = "deepseek_v32", "deepseek_v4", "kimi_k2"
MISTRALS = tuple(f"mistral_v{version}" for version in (3, 7, 11, 13, 15))
STAND_INS = (DEEPSEEK_V32, DEEPSEEK_V4, KIMI, *MISTRALS)
_ARCHITECTURES = {DEEPSEEK_V32: "DeepseekV32ForCausalLM", DEEPSEEK_V4: "DeepseekV4ForCausalLM"}

TOKENIZERS = Path(__file__).resolve().parent.parent / ".cache" / "tokenizers"

# For these, a worker obeys add_bos_token, which transformers 5 on its own ignores.
_CLASSES_WITH_BOS_FLAG = {
    "CodeLlamaTokenizer",
    "CodeLlamaTokenizerFast",
    "CohereTokenizerFast",
    "GemmaTokenizer",
    "GemmaTokenizerFast",
    "LlamaTokenizer",
    "LlamaTokenizerFast",
}


def folder(family: str) -> Path:
    """Return the folder that holds a family's tokenizer files."""
    if family in STAND_INS:
        return stand_ins.write(family, architecture(family), TOKENIZERS)
    path = TOKENIZERS / family
    if not path.is_dir():
        raise SystemExit(f"{path} is missing; run conformance/setup")
    return path


def as_arguments(flags: dict[str, Any]) -> list[str]:
    """Spell a worker's settings for a command line."""
    spelled = {name: value if isinstance(value, str) else json.dumps(value) for name, value in flags.items()}
    return [f"--{name.replace('_', '-')}={value}" for name, value in spelled.items()]


def architecture(family: str) -> str:
    """Return the model class that a family's worker reports, where that decides how it renders."""
    return _ARCHITECTURES.get(family, "ModelForCausalLM")


def load(family: str) -> Any:
    """Return a family's transformers tokenizer, as a worker would hold it."""
    return load_folder(folder(family))


def load_folder(path: Path) -> Any:
    """Load any tokenizer folder, with the repairs that a worker makes."""
    config = json.loads((path / "tokenizer_config.json").read_text(encoding="utf-8"))
    declared = config.get("tokenizer_class", "")
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(path)
    # Where transformers falls back to its generic class, a worker takes the declared one.
    generic = type(tokenizer)
    if generic.__name__ == "TokenizersBackend":
        chosen = getattr(transformers, declared, generic)
        if chosen is not generic and issubclass(chosen, generic):
            tokenizer = chosen.from_pretrained(path)

    # A tokenizer class builds its own pipeline. The file wins if it splits another way.
    saved = Tokenizer.from_file(str(path / "tokenizer.json"))
    built = tokenizer.backend_tokenizer
    kinds = {type(saved.pre_tokenizer), type(built.pre_tokenizer)}
    if len(kinds) == 2 and type(None) not in kinds:
        built.normalizer = saved.normalizer
        built.pre_tokenizer = saved.pre_tokenizer
        built.decoder = saved.decoder

    if declared in _CLASSES_WITH_BOS_FLAG:
        add_bos = config.get("add_bos_token") is not False
        if (tokenizer.add_bos_token, tokenizer.add_eos_token) != (add_bos, False):
            tokenizer.add_bos_token = add_bos
            tokenizer.add_eos_token = False
    return tokenizer
