"""A pipeline of diffusers with random weights, for pictures.py."""

import diffusers
import torch
import transformers

torch.manual_seed(0)
blocks = {"block_out_channels": (32, 32), "layers_per_block": 1}
down, up = ("DownBlock2D", "CrossAttnDownBlock2D"), ("CrossAttnUpBlock2D", "UpBlock2D")
unet = diffusers.UNet2DConditionModel(16, down_block_types=down, up_block_types=up, cross_attention_dim=32, **blocks)
vae = diffusers.AutoencoderKL(3, 3, ("DownEncoderBlock2D",) * 2, ("UpDecoderBlock2D",) * 2, **blocks)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes))
words = ["<|startoftext|>", "<|endoftext|>", *"abct", "a</w>", "t</w>"]
tokenizer = transformers.CLIPTokenizer({word: i for i, word in enumerate(words)}, [], model_max_length=16)
scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
pipe = diffusers.StableDiffusionPipeline(vae.eval(), text.eval(), tokenizer, unet.eval(), scheduler, None, None)
