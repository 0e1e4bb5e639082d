"""Whisper gives the same transcripts on Core ML. Usage: transcripts.py WAV_FILE..."""

import sys

import coremltools as ct
import transformers
from scipy import io, signal

import milrun

processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

def transcribe(path: str) -> list[str]:
    rate, samples = io.wavfile.read(path)
    sound = processor(signal.resample_poly(samples / 32768, 16000, rate), sampling_rate=16000, return_tensors="pt")
    return processor.batch_decode(whisper.generate(sound.input_features, language="en"), skip_special_tokens=True)

parts = {"encoder": whisper.model.encoder, "decoder": whisper.model.decoder}
print(result := milrun.convert_app(transcribe, parts, sys.argv[1:], require={"wer": 0}, minimum_deployment_target=ct.target.iOS18))
positions = whisper.model.decoder.embed_positions.weight.data
positions.copy_(positions.roll(1, 0))  # Now the decoder's positions are off by one.
print(wrong := milrun.app_parity(transcribe, {parts[n]: model for n, model in result.models.items()}, sys.argv[1:2], require={"wer": 0}))
assert result and wrong.kind == "logic" and "decoder" in wrong.summary
