"""How far the token estimate lies above real tokenizers. Below 1.00, a budget could be passed.

Needs `tokenizers<1`, and downloads three small tokenizer files from huggingface.co.
"""

import argparse
import base64
import inspect
import json
import random
import string
import textwrap
import uuid
from pathlib import Path

from tokenizers import Tokenizer

from statemachine_agent.core.limits.estimate import _estimate_text as estimate

TOKENIZERS = {
    "SmolLM2": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "GPT-2": "openai-community/gpt2",
    "XLM-R": "FacebookAI/xlm-roberta-base",
}


def samples() -> dict[str, str]:
    dice = random.Random(0)
    rows = [{"id": str(uuid.UUID(int=dice.getrandbits(128))), "total": n / 7} for n in range(40)]
    words = [
        "".join(dice.choices(string.ascii_lowercase, k=dice.randint(2, 9))) for _ in range(400)
    ]
    return {
        "English": (Path(__file__).parents[1] / "LICENSE").read_text().lower(),
        "Python": inspect.getsource(textwrap) + inspect.getsource(argparse)[:20_000],
        "JSON": json.dumps(rows),
        "digits": " ".join(str(dice.getrandbits(40)) for _ in range(200)),
        "Chinese": "代理在每一轮调用模型之前先检查剩余的预算、时间和回合数。" * 20,
        "Russian": "Перед каждым вызовом модели проверяется остаток бюджета. " * 20,
        "Finnish": "ennen jokaista mallikutsua tarkistetaan jäljellä oleva budjetti ja aika. " * 20,
        "emoji": "".join(chr(dice.randrange(0x1F300, 0x1F5FF)) for _ in range(300)),
        "base64": base64.b64encode(dice.randbytes(1500)).decode(),
        "hex": dice.randbytes(1000).hex(),
        "random letters": "".join(dice.choices(string.ascii_lowercase, k=2000)),
        "random words": " ".join(words),
    }


def main() -> None:
    tokenizers = {name: Tokenizer.from_pretrained(path) for name, path in TOKENIZERS.items()}
    print(f"{'estimate / real':<16}", *(f"{name:>8}" for name in tokenizers))
    for kind, text in samples().items():
        real = (len(each.encode(text, add_special_tokens=False)) for each in tokenizers.values())
        print(f"{kind:<16}", *(f"{estimate(text) / count:>8.2f}" for count in real))


if __name__ == "__main__":
    main()
