#!/usr/bin/env python3
"""Score a running `lagoon serve --demo` on conversations that training never saw.

An exchange passes only if every reply in it is exactly the expected one: reasoning, text, call and finish
reason.
"""

import argparse
import json
from collections import defaultdict
from typing import Any

import openai

from demo_conversations import Author, Message
from demo_phrases import GREETING


def is_expected(choice: Any, expected: Message, thinking: bool) -> bool:
    calls = [(c["function"]["name"], c["function"]["arguments"]) for c in expected.get("tool_calls", [])]
    reasoning = getattr(choice.message, "reasoning_content", None)
    return bool(
        choice.finish_reason == ("tool_calls" if calls else "stop")
        and choice.message.content == expected["content"]
        and reasoning == (expected["reasoning_content"] if thinking else None)
        and [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls or []]
        == calls
    )


def last_exchange_passes(
    client: openai.OpenAI, request: Message, start: int, sampling: dict[str, Any]
) -> bool:
    messages, thinking = request["messages"], request["enable_thinking"]
    for index in range(start + 1, len(messages), 2):
        reply = client.chat.completions.create(
            model="demo",
            messages=messages[:index],
            tools=request["tools"],
            max_tokens=600,
            extra_body={"enable_thinking": thinking, **sampling},
        )
        if not is_expected(reply.choices[0], messages[index], thinking):
            return False
    return True


def evaluate(
    client: openai.OpenAI, count: int, sampled: bool, new_wording: bool = False
) -> dict[str, list[bool]]:
    """The outcomes, by kind of exchange. A third of them follow an earlier exchange."""
    author, outcomes = Author(seed=7, held_out=True, new_wording=new_wording), defaultdict(list)
    for number in range(count):
        request = author.conversation(2 if number % 3 == 0 else 1)
        start = max(index for index, message in enumerate(request["messages"]) if message["role"] == "user")
        first = request["messages"][start + 1]
        kind = "greeting" if first["content"] == GREETING else "demo notice"
        kind = first["tool_calls"][0]["function"]["name"] if "tool_calls" in first else kind
        sampling = {"seed": number} if sampled else {"temperature": 0}
        outcomes[kind].append(last_exchange_passes(client, request, start, sampling))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8080/v1")
    parser.add_argument("--count", type=int, default=1000)
    args = parser.parse_args()
    client = openai.OpenAI(
        base_url=args.url, api_key="none", http_client=openai.DefaultHttpxClient(trust_env=False)
    )
    settings = {
        "temperature 0": (False, False),
        "default sampling": (True, False),
        "new wording": (False, True),
    }
    for name, (sampled, new_wording) in settings.items():
        outcomes = dict(sorted(evaluate(client, args.count, sampled, new_wording).items()))
        outcomes["all"] = [passed for kind in outcomes.values() for passed in kind]
        print(f"{name}:", ", ".join(f"{kind} {sum(runs)}/{len(runs)}" for kind, runs in outcomes.items()))


if __name__ == "__main__":
    main()
