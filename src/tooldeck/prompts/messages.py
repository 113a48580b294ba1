"""Why a template cannot run, in its language: whoever fills in its form may read no other."""

_ENGLISH = {
    "task lacks values": "The task needs a value for: {missing}.",
    "template lacks values": 'The template "{name}" needs a value for: {missing}.',
    "needs a server": 'The template "{name}" needs the server "{server}": {why}',
    "out of scope": "it is outside the scope. Add it to only (--only).",
    "not configured": "the config has no enabled server of that name. Add it.",
    "variable unset": "{problem}",
    "server down": "{problem}",
    "unreadable": "{problem}",
}
_CHINESE = {
    "template lacks values": "模板“{name}”缺少这些值：{missing}。",
    "needs a server": "模板“{name}”需要服务器“{server}”：{why}",
    "out of scope": "它不在允许的范围内。请把它加入 only（--only）。",
    "not configured": "配置中没有启用这个服务器。请先添加。",
    "variable unset": "尚未设置 {variable}。请在环境变量或 .env 中设置。",
    "server down": "它目前不可用。原始错误：{problem}",
    "unreadable": "模板文件有错误，请先修正。原始错误：{problem}",
}


def message(fault: str, language: str, **details: str) -> str:
    """In English, unless the language is Chinese."""
    messages = _ENGLISH | _CHINESE if language.partition("-")[0] == "zh" else _ENGLISH
    return messages[fault].format(**details)
