"""Seeded conversations that show the demo model what to do, as Chat Completions requests."""

import json
import random
import re
import string
import zlib
from collections.abc import Callable
from typing import Any

import demo_phrases as phrases
from demo_phrases import Split

Message = dict[str, Any]
ONSETS = [*"bcdfghjklmnpqrstvwxyzbcdlmnprst", "", "", "br", "ch", "st", "th", "sh", "tr", "ll", "gr", "ph"]
VOWELS = [*"aeiouaeiouaeiouaeioy", "ou", "ai", "ie", "ea", "oo", "au", "io"]
CODAS = [*"nrlsmtkgdx", *[""] * 12, "ng", "nt", "ck", "ss", "rg"]


class Author:
    """With `held_out`, cities, numbers, paths, descriptions and system texts are new to the model.

    With `new_wording`, so are the users' sentences. A `brief` author skips the system text and tool list.
    """

    def __init__(self, seed: int, held_out: bool = False, new_wording: bool = False) -> None:
        self.chance = random.Random(seed)
        self.held_out, self.new_wording, self.brief = held_out, new_wording, False

    def maybe(self, probability: float) -> bool:
        return self.chance.random() < probability

    def pick(self, options: Split, held_out: bool) -> str:
        """A pattern with more choices in it is picked more often."""
        patterns = options.held_out if held_out else options.training
        return self.chance.choices(patterns, [3 + pattern.count("|") for pattern in patterns])[0]

    def expand(self, pattern: str) -> str:
        slots = {"words": self.words, "city": self.city, "number": self.number, "path": self.path}
        text = re.sub(r"\[([^]]*)]", lambda choice: self.chance.choice(choice[1].split("|")), pattern)
        return re.sub(r"<(\w+)>", lambda slot: slots[slot[1]](), text)

    def on_our_side(self, make: Callable[[], str]) -> str:
        """One value in eight, by its hash, belongs to the held-out set."""
        while (zlib.crc32((value := make()).encode()) % 8 == 0) != self.held_out:
            pass
        return value

    def invented_word(self) -> str:
        choose = self.chance.choice
        if self.maybe(0.15):
            return "".join(self.chance.choices(string.ascii_lowercase, k=self.chance.randint(2, 7)))
        if self.maybe(0.3):  # parts of real words, which the vocabulary has longer tokens for
            sources = phrases.WORDS + phrases.SKIES + re.findall(r"[a-z]+", " ".join(phrases.BEYOND.training))
            return (
                "".join(choose(sources).lower().replace(" ", "")[choose([0, 0, 1, 2]) :][:5] for _ in "ab")
                or "x"
            )
        word = "".join(
            choose(ONSETS) + choose(VOWELS) + choose(CODAS) for _ in range(choose([1, 2, 2, 2, 3]))
        )
        return word.replace(choose("aeiou"), choose("áéíóúüöãå"), 1) if self.maybe(0.06) else word

    def word(self) -> str:
        return self.chance.choice(phrases.WORDS) if self.maybe(0.6) else self.invented_word()

    def words(self) -> str:
        return " ".join(self.word() for _ in range(self.chance.randint(1, 4)))

    def city(self) -> str:
        if self.held_out or self.maybe(0.12):
            return self.pick(phrases.CITIES, self.held_out)
        parts = [self.invented_word().capitalize() for _ in range(self.chance.choice([1] * 8 + [2, 2, 2, 3]))]
        name = self.chance.choice([" "] * 8 + ["-", " de "]).join(parts)
        if name in phrases.CITIES.held_out:
            return self.city()
        return name.lower() if self.maybe(0.05) else name

    def number(self) -> str:
        whole = str(self.chance.randrange(10 ** self.chance.choice([1, 2, 2, 2, 3, 3, 4, 5])))
        return f"{whole}.{self.chance.randrange(100)}" if self.maybe(0.08) else whole

    def expression(self) -> str:
        gap, text = " " if self.maybe(0.7) else "", self.number()
        for step in range(self.chance.choice([1, 1, 1, 1, 2, 2, 3])):
            operator = self.chance.choice("++--***//" + ("^%x" if self.maybe(0.15) else ""))
            text = gap.join([f"({text})" if step == 1 and self.maybe(0.5) else text, operator, self.number()])
        return f"{self.number()}{gap}*{gap}({text})" if self.maybe(0.05) else text

    def path(self) -> str:
        folders = [self.word() + "/" for _ in range(self.chance.choice([0, 0, 0, 1, 1, 2, 3]))]
        name = self.word() + (self.chance.choice("_-") + self.word() if self.maybe(0.2) else "")
        name += str(self.chance.randrange(100)) if self.maybe(0.1) else ""
        extension = "" if folders and self.maybe(0.1) else "." + self.chance.choice(phrases.EXTENSIONS)
        return self.expand("[||||||/|/|./|~/]") + "".join(folders) + name + extension

    def argument(self, tool: str) -> str:
        if tool == "get_weather":
            return self.city()
        return self.on_our_side(self.expression if tool == "calculator" else self.path)

    def result(self, tool: str) -> str:
        if tool == "calculator":
            return self.expand("[|||||-]<number>[||<number>]")
        if tool == "read_file":
            line = self.expand(
                "[<words>|<words> <words>|<words> = <number>|# <city>|<words> <number>|<city> <words>][||.|!]"
            )
            return line.capitalize() if self.maybe(0.3) else line
        degrees = self.chance.randint(-15, 105 if self.maybe(0.3) else 45)
        sky = self.chance.choice(phrases.SKIES) if self.maybe(0.7) else self.word()
        if self.maybe(0.1):
            return json.dumps(
                {self.expand("[temp|temperature|temp_c]"): degrees, self.expand("[sky|condition]"): sky}
            )
        if self.maybe(0.15):
            return f"{sky.capitalize()}, {degrees}" + self.expand("[ C|°C| F| degrees]")
        return str(degrees) + self.expand("[ C| C| C|C|°C| F|°F| degrees][, |, |, | and | ]") + sky

    def tool(self, name: str) -> Message:
        key = phrases.ARGUMENT_KEYS.get(name) or self.chance.choice(phrases.OTHER_KEYS)
        function: Message = {"name": name}
        if self.held_out or self.maybe(0.8):
            known = name in phrases.DESCRIPTIONS and (self.held_out or self.maybe(0.6))
            function["description"] = self.expand(
                self.pick(phrases.DESCRIPTIONS[name], self.held_out)
                if known
                else "<city> <words>[| <words>][.|]"
            )
        field = {"type": "string"}
        if self.maybe(0.3):
            field["description"] = self.expand(phrases.KEY_DESCRIPTIONS).format(key)
        function["parameters"] = {"type": "object", "properties": {key: field}}
        function["parameters"] |= {"required": [key]} if self.maybe(0.7) else {}
        function["parameters"] |= {"additionalProperties": False} if self.maybe(0.1) else {}
        if self.maybe(0.08):
            function = dict(self.chance.sample(list(function.items()), len(function)))
        return {"type": "function", "function": function}

    def offered_tools(self) -> list[str]:
        names = self.chance.sample(list(phrases.ARGUMENT_KEYS), self.chance.choice([0, 1, 1, 1, 2, 2, 3, 3]))
        names += self.chance.sample(phrases.OTHER_TOOLS, self.chance.choice([0] * 7 + [1, 1, 2]))
        return self.chance.sample(names, len(names))

    def system(self) -> list[Message]:
        if self.brief:
            return [{"role": "system", "content": ""}]
        if self.maybe(0.4):
            return []
        count = self.chance.randint(5, 14) if self.maybe(0.06) else self.chance.choice([0, 1, 1, 1, 2, 3])
        text = " ".join(self.expand(self.pick(phrases.SYSTEM_TEXTS, self.held_out)) for _ in range(count))
        return [{"role": "system", "content": text}]

    def user(self, patterns: Split, argument: str = "") -> Message:
        opener = "" if patterns is phrases.GREETINGS else self.expand(phrases.OPENERS)
        text = self.expand(self.pick(patterns, self.new_wording))
        if self.maybe(0.12) or opener.endswith((", ", "d ")):
            text = text[0].lower() + text[1:]
        if argument and self.maybe(0.06):
            argument = self.chance.choice(['"{}"', "'{}'", "`{}`"]).format(argument)
        return {"role": "user", "content": opener + text.replace("{}", argument)}

    def exchange(self, offered: list[str]) -> list[Message]:
        """A user's message, and all that follows until the next."""

        def reply(thought: str, content: str, **more: Any) -> Message:
            return {
                "role": "assistant",
                "reasoning_content": phrases.THOUGHTS[thought],
                "content": content,
                **more,
            }

        usable = [name for name in offered if name in phrases.ARGUMENT_KEYS]
        lacking = [name for name in phrases.ARGUMENT_KEYS if name not in usable]
        if usable and self.maybe(0.85 if self.brief else 0.55):
            name = self.chance.choice(usable)
        elif offered and lacking and self.maybe(0.55):  # the hardest lesson: a tool that was not offered
            name = self.chance.choice(lacking)
        else:
            name = self.chance.choice(
                ["greeting", "greeting", "beyond", "beyond", "beyond", *phrases.ARGUMENT_KEYS]
            )
        if name == "greeting":
            return [self.user(phrases.GREETINGS), reply("greeting", phrases.GREETING)]
        if name == "beyond":
            return [self.user(phrases.BEYOND), reply("beyond", phrases.DEMO_NOTICE)]
        argument, result = self.argument(name), self.result(name)
        question = self.user(phrases.ASKS[name], argument)
        if name not in usable:
            return [question, reply("beyond", phrases.DEMO_NOTICE)]
        call = {
            "type": "function",
            "function": {"name": name, "arguments": {phrases.ARGUMENT_KEYS[name]: argument}},
        }
        more_lines = self.expand("[\n|\n<words>|\n<words>\n<words>\n]") if self.maybe(0.15) else ""
        return [
            question,
            reply("call", "", tool_calls=[call]),
            {"role": "tool", "content": result + more_lines},
            reply("result", phrases.REPORTS[name].format(result)),
        ]

    def conversation(self, exchanges: int) -> Message:
        offered, messages = list(phrases.ARGUMENT_KEYS) if self.brief else self.offered_tools(), self.system()
        for _ in range(exchanges):
            messages += self.exchange(offered)
        tools = [] if self.brief else [self.tool(name) for name in offered]
        return {"messages": messages, "tools": tools, "enable_thinking": self.maybe(0.55)}
