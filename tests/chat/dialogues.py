"""Synthetic dialogues in which every supplied string is a marker that says what it is.

`Say`, `Why`, `act` and `Arg` are the assistant's; `Off` is the assistant's but flagged; the rest is given to it.
"""


def user(number):
    return {"role": "user", "content": f"Ask{number} here?"}


def answer(number, **keys):
    return {"role": "assistant", "content": f"Say{number} now.", **keys}


def call(*numbers, **keys):
    functions = [{"name": f"act{number}", "arguments": {"key": f"Arg{number}"}} for number in numbers]
    calls = [{"id": f"call0000{n}", "type": "function", "function": f} for n, f in zip(numbers, functions, strict=True)]
    return {"role": "assistant", "content": "", "tool_calls": calls, **keys}


def result(number):
    return {"role": "tool", "content": f"Got{number} it", "name": f"act{number}", "tool_call_id": f"call0000{number}"}


def tools(*numbers):
    schema = {"type": "object", "properties": {"key": {"type": "string", "description": "Any."}}, "required": ["key"]}
    functions = [
        {"name": f"act{number}", "description": f"Use{number} it.", "parameters": schema} for number in numbers
    ]
    return [{"type": "function", "function": function} for function in functions]


SYSTEM = {"role": "system", "content": "Rule1 holds."}
DIALOGUES = {
    "one exchange": {"messages": [user(1), answer(1)]},
    "several turns": {"messages": [user(1), answer(1), user(2), answer(2), user(3), answer(3)]},
    "system prompt": {"messages": [SYSTEM, user(1), answer(1), user(2), answer(2)]},
    "greeting": {"messages": [SYSTEM, answer(1), user(1), answer(2)]},
    "flag": {"messages": [user(1), answer(1, content="Off1 now.", weight=0), user(2), answer(2)]},
    "unused tools": {"messages": [user(1), answer(1)], "tools": tools(1)},
    "call": {"messages": [user(1), call(1)], "tools": tools(1)},
    "call and result": {"messages": [user(1), call(1), result(1), answer(1), user(2), answer(2)], "tools": tools(1)},
    "call with text": {"messages": [user(1), call(1, content="Say1 now."), result(1), answer(2)], "tools": tools(1)},
    "two calls": {"messages": [user(1), call(1, 2), result(1), result(2), answer(1)], "tools": tools(1, 2)},
    "reasoning": {
        "messages": [user(1), answer(1, reasoning_content="Why1 so."), user(2), answer(2, reasoning_content="Why2 so.")]
    },
    "reasoned call": {"messages": [user(1), call(1, reasoning_content="Why1 so.")], "tools": tools(1)},
    "inline reasoning": {"messages": [user(1), answer(1, content="<think>\nWhy1 so.\n</think>\n\nSay1 now.")]},
}
