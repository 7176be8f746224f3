"""Stands in for the code in Kimi's repositories: tiktoken does the work, and a chat's tools get sorted keys."""

# tiktoken comes with the engine, and is not installed where types are checked.
# mypy: disable-error-code="import-not-found"

import json
from typing import Any, ClassVar

import tiktoken
from tiktoken.load import load_tiktoken_bpe
from transformers import PreTrainedTokenizer

_UPPER, _LOWER = (rf"[{cases}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for cases in (r"\p{Lu}\p{Lt}", r"\p{Ll}"))
_WORD = r"[^\r\n\p{L}\p{N}]?%s(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_WORDS = "|".join(_WORD % letters for letters in (f"{_UPPER}*{_LOWER}+", f"{_UPPER}+{_LOWER}*"))
_PATTERN = r"[\p{Han}]+|" + _WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


class TikTokenTokenizer(PreTrainedTokenizer):
    """Encodes only."""

    vocab_files_names: ClassVar[dict[str, str]] = {"vocab_file": "tiktoken.model"}  # type: ignore[misc]

    def __init__(self, vocab_file: str, added_tokens_decoder: dict[int, Any], **kwargs: Any) -> None:
        self._special = {token.content: id_ for id_, token in added_tokens_decoder.items()}
        ranks = load_tiktoken_bpe(vocab_file)
        self._model = tiktoken.Encoding("kimi", pat_str=_PATTERN, mergeable_ranks=ranks, special_tokens=self._special)
        super().__init__(**kwargs)  # type: ignore[no-untyped-call]

    @property
    def vocab_size(self) -> int:
        return int(self._model.n_vocab)

    def get_vocab(self) -> dict[str, int]:
        return self._special

    def _convert_token_to_id(self, token: str) -> int:
        return int(token) if token.isdecimal() else self._special.get(token, 0)

    def _tokenize(self, text: str, **_: Any) -> list[str]:
        return [str(id_) for id_ in self.encode(text)]

    def encode(self, text: Any, *_: Any, **__: Any) -> list[int]:
        return list(self._model.encode(text, allowed_special="all"))

    def apply_chat_template(self, conversation: Any, tools: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().apply_chat_template(conversation, json.loads(json.dumps(tools, sort_keys=True)), *args, **kwargs)
