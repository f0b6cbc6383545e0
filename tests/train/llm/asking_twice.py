"""An agent program that asks its model two things apart, and answers with both replies."""

import json
import os
import urllib.request


def ask(text):
    body = {"model": "any", "temperature": 0, "messages": [{"role": "user", "content": text}]}
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    ) as got:
        return json.load(got)["choices"][0]["message"]["content"] or "-"


print(ask("XX") + ask("YZY"))
