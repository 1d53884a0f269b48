import numpy as np
import onnxruntime
import pytest

import fastc3po


def test_the_model_acts_as_the_policy_on_raw_observations(train):
    run = train(policy_lr=0.1)
    run.export("policy.onnx")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), fastc3po.load(run.path)
    for count in (1, 200):
        obs = np.random.default_rng(0).normal(0, 4, (count, 60)).astype(np.float32)
        (action,) = session.run(["action"], {"obs": obs})
        np.testing.assert_allclose(action, policy(obs), atol=1e-5)
    assert action.std() > 0.1


def test_export_does_not_overwrite_the_run(train):
    run = train()
    with pytest.raises(fastc3po.InputError, match="part of the run"):
        run.export(run.path / "checkpoint.safetensors")
