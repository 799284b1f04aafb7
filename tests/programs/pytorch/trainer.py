"""An ordinary Hugging Face Trainer script. With an argument, rank 1's dataset slows down."""

import os
import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

slow = False


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return 640

    def __getitem__(self, index):
        time.sleep(0.02 * slow)
        tokens = (torch.arange(32) * index) % 256
        return {"input_ids": tokens, "labels": tokens}


class Fault(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        global slow
        slow = bool(sys.argv[1:]) and os.environ["RANK"] == "1" and 20 <= state.global_step < 40


config = GPT2Config(vocab_size=256, n_positions=32, n_embd=64, n_layer=2, n_head=2)
arguments = TrainingArguments(
    "out",
    max_steps=60,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    logging_steps=5,
    save_steps=10,
    eval_strategy="steps",
    eval_steps=15,
    use_cpu=True,
    ddp_backend="gloo",
    report_to=[],
    disable_tqdm=True,
)
held_out = torch.utils.data.Subset(Tokens(), range(32))
model = GPT2LMHeadModel(config)
Trainer(
    model, arguments, train_dataset=Tokens(), eval_dataset=held_out, callbacks=[Fault()]
).train()
