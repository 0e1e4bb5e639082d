"""A language model with its cache as state gives PyTorch's tokens. Usage: chat.py MODEL_ID PACKAGE"""

import subprocess
import sys

import torch
import transformers

import milrun

name, package, command = *sys.argv[1:], [sys.executable, "-m", "milrun"]
subprocess.run([*command, "convert", name, "--output", package], check=True)
subprocess.run([*command, "generate", package, "--tokenizer", name, "--prompt", "Why is the sky blue?"], check=True)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name).float()
for prompt in ("Why is the sky blue?", "Write a poem about trains.", "How do I sort a list in Python?"):
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    ours = milrun.generate(package, ids := tokenizer(prompt).input_ids, 48)
    scores = model(torch.tensor([ids + ours[:-1]])).logits[0, -48:].detach()
    behind = scores.amax(1) - scores[range(48), ours]  # Above 0 where PyTorch would take another token.
    print(f"{int((behind == 0).sum())} of 48 tokens are PyTorch's; the others are at most {behind.max():.3f} behind")
    assert behind.max() < 0.2 and milrun.load(package).states
