"""A program in SGLang's language, for the server whose URL is the argument. Prints its results as JSON."""

import json
import sys
from typing import Any

import sglang as sgl


@sgl.function  # type: ignore[untyped-decorator]
def describe(s: Any, animal: str) -> None:
    s += f"The {animal} is a kind of " + sgl.select("kind", choices=["mammal", "bird"]) + ". "
    forks = s.fork(2)
    for fork, opening in zip(forks, ("It eats", "It lives"), strict=True):
        fork += opening + sgl.gen("fact", max_tokens=4, ignore_eos=True)
    s += f"It eats{forks[0]['fact']}. It lives{forks[1]['fact']}. In short," + sgl.gen("summary", max_tokens=4)


def main() -> None:
    sgl.set_default_backend(sgl.RuntimeEndpoint(sys.argv[1]))
    batch = describe.run_batch([{"animal": "cat"}, {"animal": "crow"}], temperature=0)
    streamed = describe.run(animal="cat", temperature=0, stream=True)
    pieces = list(streamed.text_iter())
    results = {
        "errors": [str(state.error()) for state in (*batch, streamed) if state.error()],
        "kinds": [state["kind"] for state in batch],
        "summaries": [state["summary"] for state in (*batch, streamed)],
        "stream_is_whole": len(pieces) > 1 and "".join(pieces) == streamed.text(),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
