"""Trains with evaluation and checkpoints. The first run stops early, and the second resumes it."""

import sys
import time
from typing import Any

import torch
from pace import Pace
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

resume = sys.argv[1:] == ["resume"]
pace = Pace(0.8)


class Cluster(TrainerCallback):
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        pace.wait()
        if state.global_step == 4 and not resume:
            control.should_save = control.should_training_stop = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # A pause this long stays in tqdm's smoothed rate for enough steps to look like a slowdown.
        time.sleep(60 if state.global_step == args.save_steps else 1)


torch.manual_seed(0)
texts = [{"input_ids": ids, "labels": ids} for ids in torch.arange(256 * 8).reshape(256, 8) % 31]
Trainer(
    model=GPT2LMHeadModel(
        GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    ),
    args=TrainingArguments(
        output_dir="out",
        max_steps=57,
        learning_rate=3e-3,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=30,
        save_steps=30,
        use_cpu=True,
        report_to="none",
    ),
    train_dataset=texts,
    eval_dataset=texts[:80],
    callbacks=[Cluster()],
).train(resume_from_checkpoint=resume)
