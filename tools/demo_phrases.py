"""The wording of the demo model's conversations. `[a|b]` is a choice, and `{}` the argument.

The last entries of the lists that are `Split` are kept out of training, to measure the model with.
"""

import re
from typing import NamedTuple


class Split(NamedTuple):
    training: list[str]
    held_out: list[str]


def lines(text: str) -> list[str]:
    """A line that starts with + continues the one before it."""
    return [line.strip() for line in re.sub(r"\n *\+", "", text).strip().splitlines()]


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def split(entries: list[str], held_out: int) -> Split:
    return Split(entries[:-held_out], entries[-held_out:])


GREETING = "Hello! I am a tiny demo. Ask me for the weather, a sum or a file."
DEMO_NOTICE = (
    "I am only a tiny demo. For the real Laguna, get a GGUF from huggingface.co/poolside "
    "and run: lagoon serve -m FILE"
)
THOUGHTS = {
    "greeting": "A greeting.",
    "beyond": "This is beyond me.",
    "call": "I need a tool.",
    "result": "I have the result.",
}
ARGUMENT_KEYS = {"get_weather": "city", "calculator": "expression", "read_file": "path"}
REPORTS = {
    "get_weather": "The weather is: {}",
    "calculator": "The result is: {}",
    "read_file": "The file says: {}",
}

OPENERS = "[||||||||||Hi! |Hello, |Hey, |Please, |Quick question: |OK. |Thanks. |Now, |And ]"
ASKS = {
    "get_weather": split(
        lines("""
        [What is|What's|How is|How's] the [weather|weather|weather like|temperature|forecast] in {}[| today
          +| now| right now][?|?|]
        [What is|What's] the [current |][weather|temperature|forecast] [in|for|at] {}[?|?|, please?]
        [Tell me|Give me|Get|Check|Look up|Show me|Find|Fetch] the [current |]
          +[weather|forecast|temperature] [in|for] {}[.|| please.|, please.| for me.]
        [Can|Could|Would] you [please |][check|get|tell me|look up] the [weather|forecast]
          + [in|for] {}[?| today?| for me?]
        [Is it|Will it be] [raining|sunny|cold|hot|warm|snowing|windy] in {}[| today| now| tomorrow]?
        How [hot|cold|warm] is it in {}[| today| right now]?
        [Weather|Forecast|Temperature] [in|for] {}[||?|, please]
        [I am|I'm] [in|going to|flying to|visiting] {}. [What is|What's|How is] the weather[| like| there]?
        [I want|I need|I'd like] [to know |]the weather [in|for] {}[.|]
        [Use|Call] [the tool|get_weather|the weather tool] [for|to get the weather in] {}[.|]
        Do I need [an umbrella|a coat] in {}[| today]?
        What [will|does] the weather [be|look] like in {}[| tomorrow| this week]?
        I wonder what the weather is in {}.
        Any idea how the weather is in {} today?
        Please report the temperature in {}.
        """),
        3,
    ),
    "calculator": split(
        lines("""
        [What is|What's|How much is] {}[?|?|]
        [Calculate|Compute|Evaluate|Work out|Solve|Calculate:|Compute:] {}[.||| for me.| please.|, please.]
        [Can|Could|Would] you [please |][calculate|compute|work out|evaluate] {}[?| for me?]
        [Use|With|Using] the calculator[:|,| to compute| to work out| for| on] {}[.|]
        [What is|What's|Tell me|Give me|Find|I need] the [result|value] of {}[?|.|]
        What does {} [equal|make|come to]?
        {}[|| = ?|?]
        [I want|I need|I'd like] to know {}[.|]
        Do the math: {}
        Help me calculate {}.
        Tell me what {} is.
        """),
        3,
    ),
    "read_file": split(
        lines("""
        [Read|Open|Show|Show me|Print|Display|cat|Load] [||the file |file ]{}[.||| for me.| please.|, please.]
        [What is|What's] [in|inside] [||the file ]{}[?|?|]
        [Can|Could|Would] you [please |][read|open|show me|print] [||the file ]{}[?| for me?]
        [Show me|Print|Read|Give me|Get|What are|Tell me] the contents of [||the file ]{}[.|?|]
        What does [||the file ]{} [say|contain]?
        [Read|Open] [|the file ]{} and [tell me what it says|summarize it|show it][.|]
        [Use|Call] [read_file|the tool] [on|to read] {}[.|]
        [I want|I need|I'd like] to [read|see] [|the file ]{}[.|]
        [Look at|Check] [|the file ]{}[.|]
        Let me see the file {}.
        Help me read {}.
        Tell me what is in {}.
        """),
        3,
    ),
}
GREETINGS = split(
    lines("""
    [Hello|Hi|Hey|Howdy|Greetings|Hiya|Yo|HELLO|Hallo|Hola]
      +[|||!|!|.| there| there!|, friend!| again!|, Laguna!| world]
    Good [morning|afternoon|evening|day][|!|.]
    [Hello|Hi|Hey][!|,|.] [How are you?|how are you?|How is it going?|What's up?|Nice to meet you.
      +|anyone there?]
    [How are you?|How are you today?|What's up?|Say hello.|Say hi]
    Hello there, how are you today?
    Hey, good morning!
    """),
    2,
)
BEYOND = split(
    lines("""
    [Who|What] are you[?|]
    [What is your name?|Which model are you?|What can you do?|Are you Laguna?|Are you the real model?|Help
      +|help me]
    [How|Where] [do|can] I [get|download|find|run] the [real|full|big] model?
    [Tell me about|Describe|Introduce] yourself[.|]
    [What is|What's|Who is|What are|Where is|Who was|Why is] [|a |the |the ]<words>[?|?|]
    [What is|What's] the [capital|population|history|time|best food|meaning|size] [of|in] <city>?
    [Write|Create|Make|Generate|Give me|Show me] [a|an|some] [poem|story|function|script|test|essay
      +|Python function|program] [about|for|that|to] <words>[.|]
    [Explain|Describe|Summarize|Translate|Fix|Refactor|Debug|Implement|Prove|List|Compare
      +|Tell me about] <words>[.|]
    [How do I|How can I|Why does|How does|Can you|Could you|Should I|Is it true that|When did
      +|How many] <words>?
    [Tell me a joke|Sing a song|Book a flight to <city>|Plan a trip to <city>|Thank you|Bye
      +|Name a prime above <number>][.|]
    [Who won the <words> in|What happened in|Count to|Sort these numbers:] <number>[?|.]
    [Delete|Rename|Compile|Run|Write to] <path>[.|]
    <words>[|.|?|!]
    <words> <words> <words>
    Give me advice on <words>.
    I am stuck with <words>, any ideas?
    Which is better, <words> or <words>?
    """),
    3,
)
SYSTEM_TEXTS = split(
    lines("""
    You are [a|an] [helpful|friendly|concise|careful|expert|honest]
      + [assistant|AI assistant|agent|coding agent|chatbot].
    [Be brief.|Be concise.|Answer in one line.|Answer politely.|Keep your answers short.|Think step by step.]
    [Use|Call] [the |][tools|functions] [when needed|if they help|when you can].
    You are <city>, [an assistant for|a bot that knows about] <words>.
    [The user is|The user lives|We are] in <city>.
    The [working directory|project] is <path>.
    [Never|Always|Do not] <words>.
    Today is day <number> of the year.
    You help people with everyday questions, and you never make things up.
    Reply in plain English. Tools are available to you.
    Act as a support agent for a small company.
    """),
    3,
)
DESCRIPTIONS = {
    "get_weather": split(
        lines("""
        [Get|Return|Returns|Fetch|Look up] the [current |][weather|forecast|temperature]
          +[| for a city| in a given city| for a location][.|]
        [Current weather|Weather lookup|Weather] [by city|for a place][.|]
        Reports present conditions in the named town.
        Find out whether it is raining or sunny somewhere.
        """),
        2,
    ),
    "calculator": split(
        lines("""
        [Evaluate|Evaluates|Compute|Calculate] [a math|an arithmetic|a mathematical|an] expression[
          +| and return the result][.|]
        [A simple calculator|Do math|Basic arithmetic][.|]
        Works out sums, products and quotients exactly.
        Gives the numeric value of a formula.
        """),
        2,
    ),
    "read_file": split(
        lines("""
        [Read|Reads|Open|Return] [a file|a text file|the contents of a file][| from disk| at a path][.|]
        [File reader|Show a file][.|]
        Loads a document from the workspace as UTF-8.
        Gives back whatever is stored under the given name.
        """),
        2,
    ),
}
KEY_DESCRIPTIONS = "[The|A|Name of the|The full] {}[| name| to use|, e.g. <words>|, such as <city>][.|]"
OTHER_TOOLS = items("""
    web_search, send_email, write_file, list_files, shell, get_time, translate, edit_file, get_news,
    run_code, delete_file, search, get_stock_price, bash, grep""")
OTHER_KEYS = items("query, path, text, command, city, name, url, id")

CITIES = split(
    items("""
    Paris, London, Berlin, Madrid, Rome, Tokyo, Beijing, Moscow, Cairo, Sydney, Toronto, Chicago, Boston,
    Seattle, Austin, Denver, Miami, Dublin, Vienna, Prague, Warsaw, Athens, Istanbul, Dubai, Mumbai, Delhi,
    Bangkok, Seoul, Singapore, Jakarta, Lagos, Lima, Bogotá, São Paulo, Zürich, Kraków, New York,
    San Francisco, Los Angeles, Hong Kong, Mexico City, Rio de Janeiro, Salt Lake City, Amsterdam,
    Copenhagen, Stockholm, Barcelona, Philadelphia, Johannesburg, Melbourne, Vancouver, Edinburgh,
    Washington, Tallinn, Ottawa, Kyiv, Lisbon, Oslo, Helsinki, Nairobi, Osaka, Porto, Munich, Hamburg,
    Budapest, Brussels, Geneva, Naples, Venice, Manchester, Glasgow, Reykjavik, Casablanca, Accra, Tunis,
    Karachi, Hanoi, Manila, Taipei, Shanghai, Auckland, Perth, Montreal, Houston, Phoenix, Atlanta, Havana,
    Quito, Santiago, Montevideo, Buenos Aires, Cape Town, San Diego, Kuala Lumpur, Tel Aviv, Málaga"""),
    40,
)
SKIES = items("""
    sunny, cloudy, rain, light rain, snow, clear, windy, fog, overcast, partly cloudy, storms, humid,
    drizzle, showers, clear skies, rainy""")
WORDS = items("""
    the, a, of, and, to, in, is, it, for, on, with, my, this, that, list, code, error, string, number, data,
    test, main, server, cat, dog, life, love, sky, blue, world, war, music, water, light, quantum, physics,
    sort, reverse, binary, tree, search, python, rust, java, memory, network, milk, buy, eggs, meeting,
    notes, todo, hello, secret, password, version, config, user, line, first, cake, recipe, history,
    science, moon, ocean, work, learn, French, English, Linux, README, report, index, app, utils, src, docs,
    lib, home, tmp, etc, build, setup, log""")
EXTENSIONS = items(
    "txt, txt, txt, md, md, py, py, c, h, json, yaml, toml, js, ts, rs, go, csv, log, cfg, html, sh"
)
