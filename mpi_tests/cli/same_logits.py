"""Checks that transformers loads a sharded export, and computes the very logits of the original model.

usage: same_logits.py ORIGINAL_FOLDER EXPORTED_FOLDER
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM


def logits_of(folder):
    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"], f"{folder} lacks {loading['missing_keys']}"
    tokens = torch.randint(model.config.vocab_size, (2, 32), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return model.eval()(tokens).logits


def main():
    original, exported = map(Path, sys.argv[1:])
    shards = list(exported.glob("*.safetensors"))
    assert len(shards) > 1, f"{exported} is not sharded"
    expected, actual = logits_of(original), logits_of(exported)
    assert torch.equal(actual, expected), f"the logits differ by up to {(actual - expected).abs().max()}"
    print(f"{len(shards)} shards give the same {actual.numel()} logits as the original")


if __name__ == "__main__":
    main()
