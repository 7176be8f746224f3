"""Compares the ids of `warmpath tokenize` with a reference's. Start it with conformance/run."""

import argparse
import itertools
import json
import random
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import families
import texts
from chats import Chats, Json

ROOT = Path(__file__).resolve().parent.parent
DIFFERENCES = ROOT / ".cache" / "conformance" / "differences.jsonl"
TEMPLATES = ROOT / "conformance" / "templates"

TEXTS_AT_LEAST = 2000
# A template may refuse many chats, but a reference that refuses nearly all is broken.
DRAWS_PER_CASE = 20
# Each refusal by warmpath costs a restart.
MOST_REFUSALS = 5
# Reasoning parsers that are for models without a template, or that change more than the prompt's switches.
NEED_THEIR_MODEL = {"deepseek-v41", "ergo", "inkling", "kimi_k3", "qwen4", "response_template"}
# vLLM renders these with code that warmpath does not follow.
NOT_ON_VLLM = (families.DEEPSEEK_V32, families.DEEPSEEK_V4)


class Reference(Protocol):
    def ids(self, route: str, line: str) -> list[int] | None: ...


@dataclass
class Suite:
    """Bodies for one route, to be sent to a worker with the given flags."""

    name: str
    route: str
    bodies: Iterable[Json]
    at_least: int
    endless: bool = True
    flags: dict[str, Any] = field(default_factory=dict)


def suites(family: str, options: argparse.Namespace) -> Iterator[Suite]:
    samples = texts.texts(options.seed)
    chats = Chats(options.seed, samples, quirks=not options.transformers_only)
    yield Suite("texts", "completions", ({"prompt": text} for text in samples), TEXTS_AT_LEAST, endless=False)
    if options.vllm:
        yield from vllm_suites(family, chats, options.chats)
        return
    if options.deepseek_v4:
        yield from deepseek_v4_suites(chats, options.chats)
        return
    yield Suite("chats", "chat", iter(chats.chat, None), options.chats)
    if options.transformers_only:
        return

    prompts = [samples[100], samples[101:104], [1, 2, 3], [[4, 5], [6]]]
    yield Suite("batches", "completions", [{"prompt": prompt} for prompt in prompts], len(prompts))
    yield Suite("embeddings", "embeddings", [{"input": prompt} for prompt in prompts], len(prompts))
    yield Suite("messages", "messages", iter(chats.messages, None), options.chats)
    yield Suite("responses", "responses", iter(chats.response, None), options.chats)
    if family in (families.DEEPSEEK_V32, families.DEEPSEEK_V4):
        yield from deepseek_suites(family, chats, options.chats)
    if family in ("gemma3", "qwen3"):
        multimodal = {"enable_multimodal": True}
        yield Suite("chats, multimodal", "chat", iter(chats.chat, None), options.chats, flags=multimodal)
    if family == "smollm2":
        yield from thinking_suites(chats)
    if family in ("qwen3", "gptoss"):
        defaults = {"default_chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "high"}}
        yield Suite("chats, default kwargs", "chat", iter(chats.chat, None), options.chats, flags=defaults)
    parser = {"qwen3": "qwen3", "deepseek_v3": "deepseek-v3", "mistral_v15": "mistral"}.get(family)
    if parser:
        flags = {"reasoning_parser": parser}
        yield Suite("messages, reasoning parser", "messages", iter(chats.messages, None), options.chats, flags=flags)


def vllm_suites(family: str, chats: Chats, count: int) -> Iterator[Suite]:
    settings: dict[str, dict[str, Any]] = {"": {}}
    if family == "qwen3":
        settings[", default kwargs"] = {"default_chat_template_kwargs": {"enable_thinking": False}}
    if family == "smollm2":
        settings |= {f", {path.stem}": {"chat_template": str(path)} for path in sorted(TEMPLATES.glob("shows_*"))}
    for name, flags in settings.items():
        for route, draw in (("chat", chats.vllm_chat), ("messages", chats.messages), ("responses", chats.response)):
            yield Suite(route + name, route, iter(draw, None), count, flags=flags)


def thinking_suites(chats: Chats) -> Iterator[Suite]:
    """Show what each of SGLang's reasoning parsers makes of thinking, under a template that names no switch."""
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    for parser in sorted(ReasoningParser.DetectorMap.keys() - NEED_THEIR_MODEL):
        flags = {"reasoning_parser": parser, "chat_template": str(TEMPLATES / "shows_text.jinja")}
        yield Suite(f"thinking, {parser}", "messages", iter(chats.thinking_messages, None), 10, flags=flags)


def deepseek_suites(family: str, chats: Chats, count: int) -> Iterator[Suite]:
    is_v4 = family == families.DEEPSEEK_V4
    chat = chats.recipe_chat if is_v4 else chats.agent_chat
    yield Suite("agent chats", "chat", iter(chat, None), count)
    template = str(families.folder(family) / "v3.jinja")
    settings: dict[str, dict[str, Any]] = {
        "default thinking": {"default_chat_template_kwargs": {"thinking": True}},
        "parser, template": {"tool_call_parser": family.replace("_", ""), "chat_template": template},
    }
    for name, setting in settings.items():
        flags = setting | {"reasoning_parser": "deepseek-v4" if is_v4 else "deepseek-v3"}
        for route, draw in (("chat", chat), ("messages", chats.messages), ("responses", chats.response)):
            yield Suite(f"{route}, {name}", route, iter(draw, None), count, flags=flags)


def deepseek_v4_suites(chats: Chats, count: int) -> Iterator[Suite]:
    template = str(families.folder(families.DEEPSEEK_V4) / "v3.jinja")
    settings: dict[str, dict[str, Any]] = {
        "agent chats": {},
        "chat, default thinking": {"default_chat_template_kwargs": {"thinking": True}},
        "chat, parser, template": {"tool_call_parser": "deepseekv4", "chat_template": template},
    }
    for name, flags in settings.items():
        yield Suite(name, "chat", iter(chats.v4_chat, None), count, flags=flags)


def load_reference(family: str, flags: dict[str, Any], options: argparse.Namespace) -> Reference:
    if options.vllm:
        from vllm_reference import VLLMReference

        return VLLMReference(family, **flags)
    if options.transformers_only:
        from transformers_reference import TransformersReference

        return TransformersReference(family)
    from sglang_reference import SGLangReference

    return SGLangReference(family, **flags)


def accepted(suite: Suite, reference: Reference, rng: random.Random) -> list[tuple[str, list[int]]]:
    """Return the lines that the reference takes, with its ids."""
    cases = []
    for body in itertools.islice(suite.bodies, suite.at_least * DRAWS_PER_CASE):
        line = json.dumps({"model": "model"} | body, ensure_ascii=rng.random() < 0.5)
        ids = reference.ids(suite.route, line)
        if ids is not None:
            cases.append((line, ids))
        if suite.endless and len(cases) == suite.at_least:
            break
    return cases


def tokenize(command: list[str], lines: list[str]) -> list[list[int] | str]:
    """Return warmpath's ids for each line, or its error. After a few errors the list ends early."""
    results: list[list[int] | str] = []
    for _ in range(MOST_REFUSALS):
        given = "".join(line + "\n" for line in lines[len(results) :])
        done = subprocess.run(command, input=given.encode(), capture_output=True, check=False)
        results += [json.loads(line) for line in done.stdout.splitlines()]
        if done.returncode == 0 or len(results) == len(lines):
            break
        results.append(done.stderr.decode().strip())
    return results


def check(family: str, suite: Suite, reference: Reference, options: argparse.Namespace) -> bool:
    cases = accepted(suite, reference, random.Random(options.seed))
    command = [options.warmpath, "tokenize", "--tokenizer-path", str(families.folder(family)), "--route", suite.route]
    if options.deepseek_v4:
        from sglang_reference import VERSION

        command += ["--sglang-version", VERSION]
    command += ["--backend", "vllm" if options.vllm else "sglang", *families.as_arguments(suite.flags)]

    equal = 0
    with DIFFERENCES.open("a", encoding="utf-8") as log:
        for (line, want), got in zip(cases, tokenize(command, [line for line, _ in cases]), strict=False):
            equal += got == want
            if got != want:
                difference = {"family": family, "suite": suite.name, "body": line, "want": want, "got": got}
                print(json.dumps(difference), file=log)

    verdict = "ok"
    if equal < len(cases):
        verdict = "DIFFERENT"
    elif len(cases) < suite.at_least:
        verdict = f"TOO FEW: the reference took under {suite.at_least}"
    print(f"{family:12} {suite.name:27} {equal:5} of {len(cases):5} equal  {verdict}", flush=True)
    return verdict == "ok"


def main() -> int:
    parser = argparse.ArgumentParser(prog="conformance/run", description=__doc__)
    parser.add_argument("--warmpath", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--transformers-only", action="store_true", help="compare with transformers, without SGLang")
    parser.add_argument("--deepseek-v4", action="store_true", help="compare only V4's chats, with an older SGLang")
    parser.add_argument("--vllm", action="store_true", help="compare with vLLM, without SGLang")
    every_family = (*families.FAMILIES, *families.STAND_INS)
    parser.add_argument("--family", nargs="+", choices=every_family)
    parser.add_argument("--chats", type=int, default=300, help="accepted chats for each family and API (default 300)")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.chats < 1:
        parser.error("--chats must be at least 1")
    if options.deepseek_v4:
        if options.family or options.transformers_only:
            parser.error("--deepseek-v4 runs alone; leave out --family and --transformers-only")
        options.family = [families.DEEPSEEK_V4]
    comparable = [family for family in every_family if not (options.vllm and family in NOT_ON_VLLM)]
    if options.transformers_only:
        comparable = list(families.FAMILIES)
    options.family = options.family or comparable
    if not set(options.family) <= set(comparable):
        parser.error(f"with that reference, --family takes {', '.join(comparable)}")

    DIFFERENCES.parent.mkdir(parents=True, exist_ok=True)
    DIFFERENCES.write_text("", encoding="utf-8")
    passed = True
    for family in options.family:
        for flags, group in itertools.groupby(suites(family, options), key=lambda suite: suite.flags):
            reference = load_reference(family, flags, options)
            for suite in group:
                passed &= check(family, suite, reference, options)
    print("No differences." if passed else f"Failed. The bodies that differ are in {DIFFERENCES.relative_to(ROOT)}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
