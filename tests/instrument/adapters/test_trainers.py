"""Unmodified scripts of Transformers and Lightning, on the stand-in GPU."""

import pytest

from tests.instrument.sink import by_phase
from tests.standin.training import AT_REST, line_of, record_training

pytestmark = pytest.mark.needs("torch")


def totals(run):
    rows = run.work.query("phase == 'train'")
    return rows.groupby(["unit", "total"])["amount"].sum().to_dict()


@pytest.mark.needs("transformers", "accelerate")
def test_the_trainer_of_transformers_with_accumulation_evaluation_and_a_resumed_run(driver, path):
    driver.gpu(**AT_REST)
    code = """
        import time, torch
        from transformers import Trainer, TrainingArguments
        from tests.standin import gpu

        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                while True:
                    time.sleep(0.004)  # loads
                    yield {"x": torch.ones(8), "labels": torch.ones(1)}

        class Net(gpu.Model):
            def forward(self, x, labels):
                return {"loss": (super().forward(x) - labels).square().mean()}

        def train(steps, bars, **resume):
            arguments = TrainingArguments(
                "out", max_steps=steps, per_device_train_batch_size=4, gradient_accumulation_steps=2, save_steps=10,
                per_device_eval_batch_size=8, eval_strategy="steps", eval_steps=10, use_cpu=True, report_to="none",
                disable_tqdm=not bars,
            )
            held_out = [{"x": torch.ones(8), "labels": torch.ones(1)}] * 20
            Trainer(Net(0.003), arguments, train_dataset=Stream(), eval_dataset=held_out).train(**resume)

        train(20, bars=True)
        for fold in range(1):
            train(30, bars=False, resume_from_checkpoint=True)
    """
    run, _ = record_training(path, code)
    assert set(run.work["source"]) == {"transformers"}
    assert by_phase(run) == {"train": {"steps": 30, "samples": 240}, "evaluate": {"steps": 9, "samples": 60}}
    assert totals(run) == {("steps", 20): 20, ("steps", 10): 10, ("samples", 160): 160, ("samples", 80): 80}
    assert run.work.query("unit == 'steps'").groupby("total")["whole_run"].max().to_dict() == {20: 1, 10: 0}
    assert run.info["schedule"] == {
        "first_step": 20,
        "last_step": 30,
        "evaluate_every": 10,
        "evaluation_steps": 2.5,
        "save_every": 10,
        "checkpoint_bytes": 12 * 9,
    }
    assert run.work.query("phase == 'train' and unit == 'steps'")["waiting"].sum() > 0.9
    loading = run.stacks.query("activity == 'data'").groupby("where")["seconds"].sum()
    assert loading.idxmax() == line_of(path, "loads")
    importing = run.stacks.query("inside == 'import'").groupby("where")["seconds"].sum()
    assert set(importing.nlargest(2).index) == {"train.py:1", "train.py:2"}


@pytest.mark.needs("lightning")
def test_lightning_with_two_optimizers_validation_and_a_resumed_run(driver, path):
    driver.gpu(**AT_REST)
    code = """
        import lightning, torch, gpuwidget as gw
        from torch.utils.data import DataLoader
        from tests.standin import gpu

        class Gan(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.automatic_optimization = False
                self.parts = torch.nn.ModuleList([gpu.Model(0.003), gpu.Model(0.003)])

            def training_step(self, batch):
                for part, optimizer in zip(self.parts, self.optimizers()):
                    self.manual_backward(part(batch).mean())
                    optimizer.step()

            def validation_step(self, batch):
                self.parts[0](batch).mean().item()
                print("validated")

            def configure_optimizers(self):
                return [torch.optim.SGD(part.parameters(), 0.01) for part in self.parts]

        def fit(epochs, **resume):
            trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", logger=False)
            trainer.fit(Gan(), DataLoader(torch.ones(40, 8), 4), DataLoader(torch.ones(24, 8), 8), **resume)
            return trainer.checkpoint_callback.best_model_path

        fit(3, ckpt_path=fit(2))

        # Lightning rebuilds a loader to give it a sampler for each rank.
        from lightning.pytorch.utilities.data import _update_dataloader
        tracked = gw.track(DataLoader(range(6), 2))
        rebuilt = _update_dataloader(tracked, torch.utils.data.SubsetRandomSampler([4]))
        assert (isinstance(rebuilt, DataLoader), rebuilt.batch_size, len(rebuilt)) == (True, 2, 1)
    """
    run, done = record_training(path, code)
    assert set(run.work["source"]) == {"lightning"}
    validated = done.stdout.count("validated")
    assert by_phase(run)["evaluate"] == {"steps": validated, "samples": 8 * validated}
    assert totals(run) == {("steps", 20): 20, ("steps", 10): 10, ("samples", 80): 80, ("samples", 40): 40}
    assert run.work.query("phase == 'train'")["whole_run"].eq(1).all()
    plan = {"first_step": 20, "last_step": 30, "evaluate_every": 10, "evaluation_steps": 3, "save_every": 10}
    assert run.info["schedule"].items() >= plan.items()
