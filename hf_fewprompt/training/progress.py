"""A progress bar on stderr. Trainer's own callbacks print their logs to stdout, which is for results."""

from tqdm.auto import tqdm
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainerState


class _Bar(TrainerCallback):
    def __init__(self, title: str) -> None:
        self.title = title

    def on_train_begin(self, args: object, state: TrainerState, control: object, **kwargs: object) -> None:
        hidden = not state.is_world_process_zero
        self.bar = tqdm(total=state.max_steps, desc=self.title, unit="step", leave=False, delay=1, disable=hidden)

    def on_step_end(self, args: object, state: TrainerState, control: object, **kwargs: object) -> None:
        self.bar.update()

    def on_train_end(self, args: object, state: TrainerState, control: object, **kwargs: object) -> None:
        self.bar.close()


def show_progress(trainer: Trainer, title: str) -> None:
    trainer.remove_callback(PrinterCallback)
    trainer.remove_callback(ProgressCallback)
    trainer.add_callback(_Bar(title))
