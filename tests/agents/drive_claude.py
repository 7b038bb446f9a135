"""Usage: drive_claude.py PROGRAM MODE PROMPT...

Gives Claude Code each prompt in turn, in one session of claude-agent-sdk, and prints each result as a line of
JSON. It runs in the SDK's own environment. PROGRAM is what the SDK starts, and MODE a permission mode.
"""

import asyncio
import json
import sys

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage


async def converse(program, mode, *prompts):
    options = ClaudeAgentOptions(
        cli_path=program,
        permission_mode=mode,
        system_prompt={"type": "preset", "preset": "claude_code"},
        setting_sources=["user"],
    )
    async with ClaudeSDKClient(options) as client:
        for prompt in prompts:
            await client.query(prompt)
            async for message in client.receive_response():
                if isinstance(message, ResultMessage):
                    [usage] = message.model_usage.values()
                    print(json.dumps({"text": message.result, "context": usage["contextWindow"]}))


asyncio.run(converse(*sys.argv[1:]))
