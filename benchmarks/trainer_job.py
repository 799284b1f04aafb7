"""A Hugging Face Trainer job. While a file named `faulty` exists, rank 1 runs a slow function."""

import os
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


def rebuild_index():
    return {word: len(word) for word in map(str, range(60_000))}


class Watch(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 5:
            Path("running").touch()
        if os.environ["RANK"] == "1" and Path("faulty").exists():
            rebuild_index()


tokens = torch.randint(256, (50_000, 32))
model = GPT2LMHeadModel(GPT2Config(vocab_size=256, n_positions=32, n_embd=64, n_layer=2, n_head=2))
arguments = TrainingArguments(
    "out", use_cpu=True, ddp_backend="gloo", report_to=[], disable_tqdm=True, save_strategy="no"
)
data = [{"input_ids": each, "labels": each} for each in tokens]
Trainer(model, arguments, train_dataset=data, callbacks=[Watch()]).train()
