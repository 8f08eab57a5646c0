"""The Lightning integration. Jobs of several ranks run lightning_job.py, and a single device trains in this process."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import lightning
import lightning_job as job
import pytest
import torch
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning_job import BATCHES, EPOCHS, STEPS, Model
from torch.utils.data import DataLoader

import meshckpt
from launchers import free_port, torchrun
from meshckpt.integrations.lightning import FabricCheckpoints, ModelCheckpoint, load_from_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")


def trainer_with(*callbacks, **options):
    options = {"max_epochs": EPOCHS, "enable_checkpointing": bool(callbacks), **job.QUIET, **options}
    return lightning.Trainer(callbacks=list(callbacks), devices=1, **options)


def fit(model, *callbacks, ckpt_path=None, **options):
    trainer_with(*callbacks, **options).fit(model, ckpt_path=ckpt_path)
    return model.losses


def one_fabric():
    return lightning.Fabric(accelerator="cpu", devices=1)


def names(folder):
    return sorted(it.name for it in folder.glob("*.ckpt"))


def steps(folder):
    return sorted((folder / "meshckpt").glob("step_????????"))


def global_step(path):
    return meshckpt.open(path)["global_step"]


def damage(checkpoint, entry):
    """Flips a bit of one stored tensor."""
    data = meshckpt.open(checkpoint)[entry][...].tobytes()
    (file,) = (it for it in checkpoint.iterdir() if data in it.read_bytes())
    contents = bytearray(file.read_bytes())
    contents[contents.index(data)] ^= 1
    file.chmod(0o644)
    file.write_bytes(contents)


def after(step, losses):
    return {it: loss for it, loss in losses.items() if it > step}


class Signals(lightning.Callback):
    def __init__(self, batch, number=signal.SIGTERM):
        self.batch, self.number = batch, number

    def on_train_batch_start(self, trainer, *_):
        if trainer.fit_loop.total_batch_idx + 1 == self.batch:
            os.kill(os.getpid(), self.number)


@pytest.fixture(scope="module")
def undisturbed():
    """The losses by step of Lightning without meshckpt, and the validation loss at the end of each epoch."""
    validation = {}

    class Noted(Model):
        def on_train_epoch_end(self):
            validation[self.global_step] = self.trainer.callback_metrics["val_loss"].item()

    return fit(Noted()), validation


# Several ranks


def launch(launcher, ranks, root, *scenes):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    start = torchrun(ranks) if launcher == "torchrun" else [sys.executable]
    command = ["timeout", "--kill-after=10", "600", *start, job.__file__, root, str(ranks), *scenes]
    done = subprocess.run(
        command, env=os.environ | meeting, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if scenes[-1].endswith(":kill"):
        assert done.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL) or "SIGKILL" in done.stdout, done.stdout
    elif scenes[-1].endswith(":fail"):
        assert done.returncode not in (0, 124), done.stdout
        assert "one rank fails" in done.stdout
    elif not scenes[-1].endswith(":stop"):
        assert done.returncode == 0, done.stdout


def notes(folder, name):
    return [json.loads(it) for it in (folder / name).read_text().splitlines()]


def check_resumed(root, scene, undisturbed):
    api, strategy, ending = scene.split(":")
    folder, (expected, validation) = root / f"{api}-{strategy}", undisturbed
    losses = notes(folder, "losses")
    trained = [step for step, _ in losses]
    if ending in ("preempt", "stop"):
        assert notes(folder, "preempted") in ([11], [12])
        assert trained == list(range(1, STEPS + 1))
    else:  # the end came while step 15 was being written
        assert trained in ([*range(1, 16), *range(resumed + 1, STEPS + 1)] for resumed in (12, 15))
    assert [loss for _, loss in losses] == pytest.approx([expected[it] for it in trained], rel=1e-4)

    if api == "fabric":
        assert notes(folder, "rest") == [STEPS]
        assert len(steps(folder)) == 2
        return
    best = sorted(validation, key=validation.get)[:2]
    assert notes(folder, "best") == [[f"best-step={best[0]}.ckpt", pytest.approx(validation[best[0]], rel=1e-4)]]
    expected_names = {*(f"best-step={it}.ckpt" for it in best), f"recent-step={STEPS}.ckpt", "last.ckpt", "final.ckpt"}
    assert set(names(folder)) == expected_names
    assert global_step(folder / "last.ckpt") == STEPS
    assert all(meshckpt.verify(folder / it) for it in expected_names)
    (result,) = trainer_with().validate(load_from_checkpoint(Model, folder / "final.ckpt"), verbose=False)
    assert result["val_loss"] == pytest.approx(validation[STEPS], rel=1e-4)


def interrupt_and_resume(root, first, second, scenes, undisturbed):
    launch(*first, root, *scenes)
    launch(*second, root, *(f"{it.rpartition(':')[0]}:finish" for it in scenes))
    for scene in scenes:
        check_resumed(root, scene, undisturbed)


def test_jobs_that_were_preempted_or_killed_resume_on_other_ranks(tmp_path, undisturbed):
    scenes = ["fabric:ddp:preempt", "fabric:fsdp:preempt", "trainer:ddp:preempt", "trainer:fsdp:kill"]
    launch("torchrun", 2, tmp_path, "trainer:tp:preempt", "trainer:tp:finish", *scenes)
    shutil.copytree(tmp_path / "trainer-fsdp", tmp_path / "copy", symlinks=True)
    launch("lightning", 1, tmp_path, *(f"{it.rpartition(':')[0]}:finish" for it in scenes))
    for scene in ["trainer:tp:preempt", *scenes]:
        check_resumed(tmp_path, scene, undisturbed)

    on_one_device = fit(Model(), ModelCheckpoint(tmp_path / "copy"), ckpt_path="last")
    assert on_one_device in (pytest.approx(after(it, undisturbed[0]), rel=1e-4) for it in (12, 15))


@pytest.mark.parametrize(
    ("first", "second", "scenes"),
    [
        (("torchrun", 2), ("lightning", 3), ["fabric:ddp:preempt", "fabric:fsdp:preempt", "trainer:fsdp:kill"]),
        (("lightning", 3), ("torchrun", 2), ["trainer:fsdp:preempt", "trainer:zero:preempt", "trainer:ddp:kill"]),
        (("lightning", 2), ("torchrun", 1), ["trainer:tp:preempt", "fabric:tp:preempt", "fabric:fsdp:kill"]),
        (("torchrun", 1), ("lightning", 2), ["trainer:tp:preempt", "fabric:zero:preempt", "fabric:ddp:kill"]),
        (("lightning", 2), ("torchrun", 1), ["trainer:ddp:fail"]),
        (("torchrun", 2), ("lightning", 1), ["trainer:fsdp:stop"]),
    ],
    ids=["2-to-3", "3-to-2", "2-to-1", "1-to-2", "one-rank-fails", "torchrun-gets-sigterm"],
)
def test_each_strategy_resumes_under_the_other_launcher_in_full(tmp_path, undisturbed, first, second, scenes):
    interrupt_and_resume(tmp_path, first, second, scenes, undisturbed)


def test_several_ranks_fall_back_and_change_their_strategy_in_full(tmp_path, undisturbed):
    launch("torchrun", 2, tmp_path, "trainer:ddp:preempt", "trainer:fsdp:preempt")
    for old, new in [("ddp", "tp"), ("fsdp", "zero")]:
        folder = (tmp_path / f"trainer-{old}").rename(tmp_path / f"trainer-{new}")
        damage(folder / "last.ckpt", "optimizer_states/0/state/state_dict/net.0.weight/exp_avg")
        (folder / "losses").unlink()
    launch("torchrun", 2, tmp_path, "trainer:tp:finish", "trainer:zero:finish")
    for folder in tmp_path.iterdir():
        assert dict(notes(folder, "losses")) == pytest.approx(after(9, undisturbed[0]), rel=1e-4)
        assert len(list(folder.glob("meshckpt/*.damaged-*"))) == 1


def test_spawned_ranks_are_refused_in_full(tmp_path, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    with pytest.raises(torch.multiprocessing.ProcessRaisedException, match="use strategy='ddp'"):
        fit(Model(), ModelCheckpoint(tmp_path), strategy="ddp_spawn")


# The Trainer on one device


@pytest.mark.parametrize(
    "options",
    [
        {"monitor": "val_loss", "save_top_k": 2, "save_last": True},
        {"monitor": "val_loss", "mode": "max", "save_top_k": 2, "save_last": "link", "filename": "same"},
        {"every_n_train_steps": 5, "save_top_k": -1, "filename": "{epoch}/{step}"},
        {"filename": "best", "save_weights_only": True},
    ],
    ids=["top-k", "versions", "folders", "replaced"],
)
def test_names_and_contents_are_those_of_lightnings_own_callback(tmp_path, options):
    theirs = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path / "theirs", **options)
    ours = ModelCheckpoint(tmp_path / "ours", **options)
    for callback in (theirs, ours):
        fit(Model(), callback, max_epochs=4)
    found = [sorted(it.relative_to(top) for it in top.rglob("*.ckpt")) for top in sorted(tmp_path.iterdir())]
    assert found[0] == found[1] != []
    assert Path(ours.best_model_path).name == Path(theirs.best_model_path).name
    for name in found[0]:
        expected = Model.load_from_checkpoint(tmp_path / "theirs" / name).state_dict()
        loaded = load_from_checkpoint(Model, tmp_path / "ours" / name).state_dict()
        torch.testing.assert_close(loaded, expected, rtol=0, atol=0)


def test_training_goes_on_during_a_save_and_last_costs_no_second_one(tmp_path):
    class Heavy(Model):
        def on_train_batch_end(self, *_):
            was_there.append(Path(callback.best_model_path).exists())

    was_there, durable, model = [], [], Heavy()
    model.register_buffer("ballast", torch.rand(4 << 20))
    options = {"on_durable": lambda _, path: durable.append(path)}
    callback = ModelCheckpoint(tmp_path, every_n_train_steps=1, save_last=True, options=options)
    fit(model, callback, max_steps=5)
    assert not all(was_there)
    assert len(durable) == 5
    assert steps(tmp_path) == durable[-2:]
    assert (tmp_path / "last.ckpt").resolve() == Path(callback.best_model_path).resolve() == durable[-1]
    assert {it.suffix for it in durable[-1].iterdir()} == {".h5"}


class Random(Model):
    """Its dropout, and the order of its data, come from the global generator."""

    def __init__(self):
        super().__init__(dropout=0.3)

    def train_dataloader(self):
        return DataLoader(job.dataset(), job.BATCH, shuffle=True)


class WithWorker(Model):
    def train_dataloader(self):
        return job.loader(num_workers=1, multiprocessing_context="fork")


@pytest.mark.parametrize(
    ("kind", "signalled", "options"),
    [
        (Random, [2, 7, 10, 13, 16], {}),
        (Random, [2, 7, 10, 16], {"max_epochs": -1, "max_steps": STEPS}),
        (Random, [1, 7, 14], {"accumulate_grad_batches": 3, "limit_val_batches": 0}),
        (Random, [1, 3, 8], {"val_check_interval": 2}),
        (WithWorker, [7, 10], {}),
    ],
    ids=["epochs", "steps", "accumulation", "validation", "worker"],
)
def test_a_preempted_run_has_the_very_losses_of_an_undisturbed_one(tmp_path, kind, signalled, options):
    losses, handler = {}, signal.getsignal(signal.SIGTERM)
    for batch in signalled:
        model = kind()
        if losses:
            torch.manual_seed(1)
        with pytest.raises(SIGTERMException):
            fit(model, Signals(batch), ModelCheckpoint(tmp_path, save_top_k=0), ckpt_path="last", **options)
        assert model.losses.keys().isdisjoint(losses)
        losses |= model.losses
    losses |= fit(kind(), ModelCheckpoint(tmp_path, save_top_k=0), ckpt_path="last", **options)
    assert losses == fit(kind(), **options)
    assert signal.getsignal(signal.SIGTERM) == handler


def test_a_loader_with_a_state_gets_it_back_and_skips_nothing_more(tmp_path):
    class Endless:
        position = 0

        def __iter__(self):
            return self

        def __len__(self):
            return BATCHES

        def __next__(self):
            self.position += 1
            return job.dataset()[self.position : self.position + 4]

        def state_dict(self):
            return {"position": self.position}

        def load_state_dict(self, state):
            self.position = state["position"]

    class Streaming(Model):
        def train_dataloader(self):
            return Endless()

    with pytest.raises(SIGTERMException):
        fit(Streaming(), Signals(10), ModelCheckpoint(tmp_path))
    assert fit(Streaming(), ModelCheckpoint(tmp_path), ckpt_path="last") == after(11, fit(Streaming()))


def test_a_logger_hears_of_checkpoints_that_are_there(tmp_path):
    class Listening(lightning.pytorch.loggers.CSVLogger):
        def after_save_checkpoint(self, callback):
            heard.append(names(Path(callback.dirpath)))

    heard = []
    fit(Model(), ModelCheckpoint(filename="{step}"), logger=Listening(tmp_path))
    assert heard == [["step=8.ckpt"], ["step=16.ckpt"], ["step=24.ckpt"]]


def test_a_preemption_that_meets_a_save_of_weights_saves_all(tmp_path, undisturbed):
    def callbacks():
        weights = ModelCheckpoint(tmp_path / "weights", every_n_train_steps=1, save_weights_only=True)
        return weights, ModelCheckpoint(tmp_path / "all", save_last=True)

    with pytest.raises(SIGTERMException):
        fit(Model(), Signals(3, signal.SIGUSR1), *callbacks())
    assert fit(Model(), *callbacks(), ckpt_path=tmp_path / "all/last.ckpt") == after(3, undisturbed[0])
    assert "last-v1.ckpt" not in names(tmp_path / "all")


@pytest.mark.parametrize("when", [{"every_n_train_steps": 4}, {}, {"save_on_train_epoch_end": False}])
def test_a_path_resumes_from_any_point_of_an_epoch(tmp_path, undisturbed, when):
    fit(Model(), ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when), max_epochs=2)
    for name in names(tmp_path)[:3]:
        resumed = fit(Model(), ModelCheckpoint(tmp_path / "next", save_top_k=0), ckpt_path=tmp_path / name)
        assert resumed == after(global_step(tmp_path / name), undisturbed[0])


@pytest.mark.parametrize(
    ("spoil", "ckpt_path"),
    [
        (lambda it: damage(it, "optimizer_states/0/state/state_dict/net.0.weight/exp_avg"), "last"),
        (lambda it: os.truncate(it / "state.h5", 100), "last.ckpt"),
        (lambda it: (it / "state.h5").unlink(), "last"),
        (lambda it: it.rename(f"{it}.partial-0123456789abcdef"), "last"),
    ],
    ids=["optimizer", "metadata", "file", "unfinished"],
)
def test_last_falls_back_and_takes_back_the_names_of_then(tmp_path, undisturbed, spoil, ckpt_path):
    def callback():
        return ModelCheckpoint(tmp_path, "{step}", save_last=True)

    fit(Model(), callback(), max_epochs=2)
    assert names(tmp_path) == ["last.ckpt", "step=16.ckpt"]
    spoil((tmp_path / "last.ckpt").resolve())
    ckpt_path = ckpt_path if ckpt_path == "last" else tmp_path / ckpt_path
    assert fit(Model(), callback(), ckpt_path=ckpt_path, max_epochs=1) == {}
    assert names(tmp_path) == ["last.ckpt", "step=8.ckpt"]
    assert global_step(tmp_path / "last.ckpt") == BATCHES
    assert fit(Model(), callback(), ckpt_path="last") == after(BATCHES, undisturbed[0])
    assert names(tmp_path) == ["last.ckpt", "step=24.ckpt"]


def test_damage_without_a_way_back_is_an_error_and_changes_nothing(tmp_path):
    fit(Model(), ModelCheckpoint(tmp_path, "{step}"), max_epochs=2)
    before = steps(tmp_path)
    damage(before[-1], "state_dict/net.0.weight")
    with pytest.raises(meshckpt.Error, match=r"net\.0\.weight"):
        fit(Model(), ModelCheckpoint(tmp_path), ckpt_path=tmp_path / "step=16.ckpt")
    damage(before[0], "state_dict/net.0.weight")
    with pytest.raises(meshckpt.Error, match="no checkpoint is good"):
        fit(Model(), ModelCheckpoint(tmp_path), ckpt_path="last")
    assert steps(tmp_path) == before


def test_a_failed_save_ends_the_run_and_costs_no_older_checkpoint(tmp_path):
    class Spoiled(Model):
        def on_save_checkpoint(self, checkpoint):
            if self.current_epoch == 1:
                checkpoint["extra"] = {"file": sys.stdout}

    with pytest.raises(meshckpt.Error, match="extra/file"):
        fit(Spoiled(), ModelCheckpoint(tmp_path, "{step}", save_last=True))
    assert names(tmp_path) == ["last.ckpt", "step=8.ckpt"]
    assert global_step(tmp_path / "last.ckpt") == BATCHES


def test_a_name_that_cannot_be_made_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(meshckpt.Error, match="name the checkpoint"):
        fit(Model(), ModelCheckpoint(tmp_path, "file/{step}"))


def test_a_link_of_the_users_keeps_its_step_and_a_deleted_one_frees_it(tmp_path):
    fit(Model(), ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1), max_epochs=1)
    freed = (tmp_path / "step=4.ckpt").resolve()
    (tmp_path / "step=4.ckpt").unlink()
    (tmp_path / "step=2.ckpt").rename(tmp_path / "mine")
    fit(Model(), ModelCheckpoint(tmp_path, "new"))
    assert global_step(tmp_path / "mine") == 2
    assert not freed.exists()


def test_a_run_comes_over_from_lightnings_own_checkpoints(tmp_path, undisturbed):
    fit(Model(), lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, save_last=True), max_epochs=1)
    resumed = fit(Model(), ModelCheckpoint(tmp_path, save_last=True), ckpt_path="last")
    assert resumed == after(BATCHES, undisturbed[0])
    assert names(tmp_path) == ["epoch=2-step=24.ckpt", "last.ckpt"]
    assert global_step(tmp_path / "last.ckpt") == STEPS


def test_hooks_and_callbacks_get_back_what_they_saved(tmp_path):
    class Average(lightning.pytorch.callbacks.WeightAveraging):
        def __init__(self):
            super().__init__(avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.9))

    class Extra(Model):
        def __init__(self, activation=torch.nn.Tanh):
            super().__init__()
            self.save_hyperparameters()
            self.register_buffer("ballast", torch.arange(300_000.0))

        def on_save_checkpoint(self, checkpoint):
            checkpoint["extra"] = {3: torch.ones(2), "path": tmp_path}

        def on_load_checkpoint(self, checkpoint):
            self.extra = checkpoint["extra"]

    whole, resumed = Extra(), Extra()
    fit(whole, Average())
    with pytest.warns(RuntimeWarning, match="hyperparameters: activation"):
        fit(Extra(), Average(), ModelCheckpoint(tmp_path), max_epochs=1)
    fit(resumed, Average(), ModelCheckpoint(tmp_path, save_top_k=0), ckpt_path="last")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert (resumed.extra[3].tolist(), resumed.extra["path"]) == ([1, 1], tmp_path)


@pytest.mark.parametrize("kept", ["net.0", "net"], ids=["dropped", "renamed"])
def test_the_optimizer_resumes_whatever_hooks_do_to_the_weights(tmp_path, undisturbed, kept):
    class Hooked(Model):
        def on_save_checkpoint(self, checkpoint):
            weights = checkpoint["state_dict"]
            checkpoint["state_dict"] = {f"old.{key}": weights.pop(key) for key in list(weights) if key.startswith(kept)}
            checkpoint["others"] = weights

        def on_load_checkpoint(self, checkpoint):
            renamed = {key.removeprefix("old."): it for key, it in checkpoint["state_dict"].items()}
            checkpoint["state_dict"] = renamed | checkpoint["others"]

    fit(Hooked(), ModelCheckpoint(tmp_path), max_epochs=1)
    assert fit(Hooked(), ModelCheckpoint(tmp_path), ckpt_path="last") == after(BATCHES, undisturbed[0])


def test_an_exception_on_one_device_saves_if_asked(tmp_path):
    class Failing(Model):
        def on_train_batch_start(self, batch, batch_idx):
            if batch_idx == 3:
                raise ValueError("the user's")

    with pytest.raises(ValueError, match="the user's"):
        fit(Failing(), ModelCheckpoint(tmp_path, "{step}", save_on_exception=True))
    assert global_step(tmp_path / "step=3.ckpt") == 3


def test_the_tuner_gets_its_model_back(tmp_path):
    model = Model()
    model.lr = 0.05
    trainer = trainer_with(ModelCheckpoint(tmp_path), default_root_dir=tmp_path)
    lightning.pytorch.tuner.Tuner(trainer).lr_find(model, num_training=5, update_attr=False)
    torch.testing.assert_close(model.state_dict(), Model().state_dict(), rtol=0, atol=0)
    trainer.fit(model)
    assert names(tmp_path) == ["epoch=2-step=24.ckpt"]


def test_what_cannot_be_served_is_refused_before_training(tmp_path):
    class OwnFormat(lightning.pytorch.strategies.SingleDeviceStrategy):
        def save_checkpoint(self, *_):
            pass

    with pytest.raises(meshckpt.Error, match="keep_last_n cannot be given"):
        ModelCheckpoint(options={"keep_last_n": 3})
    fit(Model(), ModelCheckpoint(tmp_path, "weights", save_weights_only=True), max_steps=1)
    for message, callback, options in [
        ("work under OwnFormat", ModelCheckpoint(tmp_path), {"strategy": OwnFormat()}),
        ("a URL", ModelCheckpoint("memory://run"), {}),
        ("only weights", ModelCheckpoint(tmp_path), {"ckpt_path": tmp_path / "weights.ckpt"}),
        ("all that training needs", ModelCheckpoint(tmp_path), {"ckpt_path": "last"}),
    ]:
        with pytest.raises(meshckpt.Error, match=message):
            fit(model := Model(), callback, **options)
        assert model.losses == {}


# Fabric on one device


def fabric_state(fabric):
    model, optimizer = fabric.setup(net := job.network(), job.optimizers(net)[0])
    return {"model": model, "optimizer": optimizer, "step": 0, "best": None, "own": meshckpt.PerRank([])}


def train_a_step(state):
    state["model"](torch.ones(5)).sum().backward()
    state["optimizer"].step()
    state["step"] += 1
    state["best"], state["own"].value = torch.tensor(state["step"] / 2), [state["step"]]


def test_fabric_saves_and_loads_as_it_does_itself(tmp_path):
    fabric = one_fabric()
    saved, loaded = fabric_state(fabric), fabric_state(fabric)
    train_a_step(saved)
    fabric.save(tmp_path / "old.ckpt", {"step": 7})
    with FabricCheckpoints(fabric, tmp_path):
        fabric.save(tmp_path / "all.ckpt", saved | {"note": "text"})
        fabric.save(tmp_path / "part.ckpt", {"model": saved["model"]}, filter={"model": lambda key, _: "bias" in key})
        assert fabric.load(tmp_path / "old.ckpt") == {"step": 7}
        assert list(fabric.load(tmp_path / "part.ckpt")["model"]) == ["0.bias", "3.bias"]
        with pytest.raises(meshckpt.Error, match=r"model/0\.weight"):
            fabric.load(tmp_path / "part.ckpt", {"model": loaded["model"]})
        fabric.load(tmp_path / "part.ckpt", loaded, strict=False)
        assert loaded["step"] == 0
        assert torch.equal(loaded["model"].module[0].bias, saved["model"].module[0].bias)
        assert fabric.load(tmp_path / "all.ckpt", loaded) == {"note": "text"}
    assert (loaded["step"], loaded["best"], loaded["own"].value) == (1, 0.5, [1])
    torch.testing.assert_close(loaded["model"].state_dict(), saved["model"].state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(*(it["optimizer"].state_dict()["state"] for it in (loaded, saved)), rtol=0, atol=0)
    assert "save" not in vars(fabric)


def test_fabric_resumes_past_parts_of_the_state_and_past_damage(tmp_path):
    fabric = one_fabric()
    with FabricCheckpoints(fabric, tmp_path) as checkpoints:
        state = fabric_state(fabric)
        assert not checkpoints.resume(state)
        for _ in range(3):
            train_a_step(state)
            fabric.save(tmp_path / "last.ckpt", state)
            fabric.save(tmp_path / "weights.ckpt", {"model": state["model"]})
    damage(tmp_path / "last.ckpt", "model/0.weight")
    with FabricCheckpoints(fabric, tmp_path) as checkpoints:
        state = fabric_state(fabric)
        assert checkpoints.resume(state)
    assert state["step"] == meshckpt.open(tmp_path / "last.ckpt")["step"] == 2
