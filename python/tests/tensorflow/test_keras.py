"""The files that Keras writes. It comes with TensorFlow."""

import zipfile

import h5py
import keras
import numpy as np
import pytest

import meshckpt


@pytest.fixture(scope="module")
def model():
    layers = [keras.layers.Dense(32), keras.layers.BatchNormalization(), keras.layers.Dense(8, dtype="bfloat16")]
    model = keras.Sequential([keras.Input((16,)), *layers])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    random = np.random.default_rng(0)
    for variable in model.weights + model.optimizer.variables[2:]:
        variable.assign(random.normal(size=variable.shape))
    return model


def assert_holds(path, model):
    owners = dict(zip(["layers/dense", "layers/batch_normalization", "layers/dense_1"], model.layers, strict=True))
    expected = {
        f"{group}/vars/{position}": variable.numpy()
        for group, owner in {**owners, "optimizer": model.optimizer}.items()
        for position, variable in enumerate(owner.variables)
    }
    stored = meshckpt.open(path)
    assert sorted(stored) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(stored[name][...], array, strict=True)


@pytest.mark.parametrize("is_zip64", [False, True])
def test_an_archive_is_read(model, tmp_path, monkeypatch, is_zip64):
    if is_zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 20_000)
    model.save(tmp_path / "m.keras")
    assert (b"PK\x06\x06" in (tmp_path / "m.keras").read_bytes()) == is_zip64
    assert_holds(tmp_path / "m.keras", model)


def test_an_unzipped_model_is_read(model, tmp_path):
    model.save(tmp_path / "m", zipped=False)
    assert_holds(tmp_path / "m", model)


def test_shards_are_read_and_a_missing_variable_is_an_error(model, tmp_path):
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=2100 / 2**30)
    assert_holds(tmp_path / "m.weights.json", model)
    assert_holds(tmp_path, model)
    with h5py.File(tmp_path / "m_00001.weights.h5", "a") as shard:
        del shard["layers/dense_1/vars/1"]
    with pytest.raises(meshckpt.Error, match="bytes of variables"):
        meshckpt.open(tmp_path)
