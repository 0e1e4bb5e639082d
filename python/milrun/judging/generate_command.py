"""`milrun generate`."""

from __future__ import annotations

import argparse
import itertools
import sys

import numpy as np

from milrun.base.commands import at_least, run_command
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.judging.language import tokens_after
from milrun.running.model import load


def _parse(words: list[str]) -> argparse.Namespace:
    description = "Streams a language model's answer to a prompt, by greedy decoding."
    parser = argparse.ArgumentParser("milrun generate", description=description)
    flag = parser.add_argument
    flag("model", metavar="MODEL")
    flag("--tokenizer", required=True, metavar="ID", help="an id on the Hugging Face Hub, or a folder")
    flag("--prompt", required=True, metavar="TEXT")
    flag("--max-new-tokens", type=at_least(1, int), default=256, metavar="N", help="default: 256")
    flag("--plain", action="store_true", help="go on from the text as it is, with no chat template")
    flag("--threads", type=at_least(1, int), metavar="N", help="default: every core")
    return parser.parse_args(words)


def _generate(flags: argparse.Namespace) -> int:
    model = load(flags.model, threads=flags.threads)
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(flags.tokenizer, trust_remote_code=False)
    except Exception as error:
        raise Error(f"the tokenizer {flags.tokenizer} cannot be opened: {refusal(error)}") from error
    if tokenizer.chat_template and not flags.plain:
        chat = [{"role": "user", "content": flags.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    else:
        prompt = tokenizer(flags.prompt)["input_ids"]
    streamer, count = transformers.TextStreamer(tokenizer, skip_special_tokens=True), 0
    for token in itertools.islice(tokens_after(model, prompt), flags.max_new_tokens):
        streamer.put(np.array([token]))
        count += 1
        if token == tokenizer.eos_token_id:
            count = flags.max_new_tokens
            break
    if count == 0:
        raise Error(f"the prompt has {len(prompt)} tokens, more than the model's context")
    streamer.end()
    if count < flags.max_new_tokens:
        print("The model's context is full.", file=sys.stderr)
    return 0


def main(words: list[str]) -> int:
    flags = _parse(words)
    return run_command("generate", lambda: _generate(flags), "interrupted")
