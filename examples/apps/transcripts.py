"""Whisper gives the same transcripts on Core ML. Usage: transcripts.py WAV_FILE... (mono, 16 bits)"""

import sys

import transformers
from scipy import io, signal

import milrun

processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
sounds = [signal.resample_poly(samples / 32768, 16000, rate) for rate, samples in map(io.wavfile.read, sys.argv[1:])]
clips = [processor(each, sampling_rate=16000, return_tensors="pt").input_features for each in sounds]


def transcribe(clip: object) -> list[str]:
    return processor.batch_decode(whisper.generate(clip, language="en"), skip_special_tokens=True)


parts = {"encoder": whisper.model.encoder, "decoder": whisper.model.decoder}
print(result := milrun.convert_app(transcribe, parts, clips, require={"wer": 0}))
models, positions = {parts[name]: result.models[name] for name in parts}, parts["decoder"].embed_positions.weight.data
positions.copy_(positions.roll(1, 0))  # Now the decoder's positions are off by one.
print(wrong := milrun.app_parity(transcribe, models, clips[:1], require={"wer": 0}))
assert result and wrong.kind == "logic" and "decoder" in wrong.summary
