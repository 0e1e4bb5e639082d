"""A small pipeline of diffusers draws the same pictures. Its autoencoder overflows, and is mended."""

import coremltools as ct
import diffusers
import torch
import transformers

import milrun

torch.manual_seed(0)
blocks = {"block_out_channels": (32, 32), "layers_per_block": 1}
unet = diffusers.UNet2DConditionModel(16, 4, 4, down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"), up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"), cross_attention_dim=32, **blocks)
vae = diffusers.AutoencoderKL(down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **blocks)
text = transformers.CLIPTextModel(transformers.CLIPTextConfig(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4))
tokenizer = transformers.CLIPTokenizer({word: i for i, word in enumerate(["<|startoftext|>", "<|endoftext|>", *"abct", "a</w>", "t</w>"])}, [], model_max_length=16)
pipe = diffusers.StableDiffusionPipeline(vae.eval(), text.eval(), tokenizer, unet.eval(), diffusers.DDIMScheduler(steps_offset=1, clip_sample=False), None, None, requires_safety_checker=False)
draw = lambda prompt: pipe(prompt, num_inference_steps=10).images
parts, options = {"text": text, "unet": unet, "decoder": vae.decoder}, {"require": {"psnr": 35}, "minimum_deployment_target": ct.target.iOS18}
print(result := milrun.convert_app(draw, parts, ["a cat", "a bat"], **options))
vae.decoder.conv_in.weight.data *= 1e4
models = {parts[name]: model for name, model in result.models.items()}
models[vae.decoder] = ct.convert(torch.export.export(vae.decoder, (torch.randn(1, 4, 16, 16),)).run_decompositions({}), minimum_deployment_target=ct.target.iOS18)
print(wrong := milrun.app_parity(draw, models, ["a cat"], require={"psnr": 35}))
print(mended := milrun.convert_app(draw, {"decoder": vae.decoder}, ["a cat", "a bat"], **options))
assert result and wrong.kind == "overflow" and "vae.decoder" in wrong.summary and mended
