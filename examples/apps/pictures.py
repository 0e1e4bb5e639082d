"""A pipeline of diffusers draws the same pictures on Core ML. An autoencoder that overflows is named, and repaired."""

import coremltools as ct
import torch
from small_pipeline import pipe

import milrun


def draw(prompt: str) -> object:
    return pipe(prompt, num_inference_steps=10).images


decoder, prompts, wanted = pipe.vae.decoder, ["a cat", "a bat"], {"psnr": 35.0}
parts = {"text": pipe.text_encoder, "unet": pipe.unet, "decoder": decoder}
print(result := milrun.convert_app(draw, parts, prompts, require=wanted))

decoder.conv_in.weight.data *= 1e4
models = {parts[name]: result.models[name] for name in parts}
models[decoder] = ct.convert(torch.export.export(decoder, (torch.randn(1, 4, 16, 16),)).run_decompositions({}))
print(wrong := milrun.app_parity(draw, models, prompts, require=wanted))
print(repaired := milrun.convert_app(draw, {"decoder": decoder}, prompts, require=wanted))
assert result and wrong.kind == "overflow" and "vae.decoder" in wrong.summary and repaired
