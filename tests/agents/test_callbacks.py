import numpy as np
import pytest
from stable_baselines3.common import callbacks
from stable_baselines3.common.monitor import Monitor
from support import Moments, lump, own, varying
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from plasticine_srl_envs.agents import MBPO, KeepBest, Outcome, TD3Agent, TrajectoryOptimizer
from plasticine_srl_envs.storage import tensors

AGENTS = {MBPO: {}, TrajectoryOptimizer: {}, TD3Agent: {"random_steps": 12}}
each_agent = pytest.mark.parametrize("kind", AGENTS)


def build(kind, task=None, **options):
    return kind(Moments(own(task or lump())), **{"seed": 0} | AGENTS[kind] | options)


class Notes(callbacks.BaseCallback):
    def __init__(self):
        super().__init__()
        self.events, self.rewards, self.ends = [], [], []

    def _on_training_start(self):
        self.events.append("start")

    def _on_step(self):
        self.rewards.append(self.locals["rewards"][0])
        self.ends += [self.locals["infos"][0]] * int(self.locals["dones"][0])
        return True

    def _on_rollout_end(self):
        self.events.append(self.num_timesteps)

    def _on_training_end(self):
        self.events.append("end")


@each_agent
def test_a_callback_sees_each_step_with_the_envs_reward_and_changes_nothing(kind, capsys):
    agent = build(kind).learn(2, notes := Notes(), progress_bar=True)
    assert notes.events == ["start", 8, 16, "end"]
    assert notes.model is agent
    assert np.reshape(notes.rewards, (2, 8)).sum(1) == pytest.approx(agent.returns, abs=1e-5)
    assert [info["episode"]["r"] for info in notes.ends] == pytest.approx(agent.returns, abs=1e-5)
    assert all("is_success" in info for info in notes.ends)
    assert "2/2" in capsys.readouterr().err
    assert tensors.weights_digest(agent.model) == tensors.weights_digest(build(kind).learn(2).model)


@each_agent
def test_a_callback_stops_it_at_the_end_of_the_episode(kind):
    calls = []
    assert len(build(kind).learn(5, lambda *_: calls.append(0) or len(calls) < 10).returns) == 2
    assert len(calls) == 10
    assert len(build(kind).learn(5, [callbacks.StopTrainingOnMaxEpisodes(1)]).returns) == 1


@pytest.mark.parametrize("kind", [MBPO, TD3Agent])
def test_stable_baselines3s_own_callbacks_keep_the_best_and_the_logs_reach_tensorboard(kind, tmp_path):
    env = Monitor(Moments(own(lump())))
    evaluation = callbacks.EvalCallback(env, None, None, 1, 8, best_model_save_path=tmp_path, verbose=0)
    saving = callbacks.CheckpointCallback(12, tmp_path)
    agent = build(kind, tensorboard_log=tmp_path).learn(3, [evaluation, saving])
    best = kind.load(tmp_path / "best_model", env)
    assert best.evaluate().returns[0] == pytest.approx(evaluation.best_mean_reward, abs=1e-5)
    assert len(kind.load(tmp_path / "rl_model_12_steps.zip", env).learn(1).returns) == 2
    log = EventAccumulator(str(tmp_path / f"{agent.title}_1")).Reload()
    logged = log.Scalars("rollout/ep_rew_mean")
    assert [each.step for each in logged] == [8, 16, 24]
    assert [each.value for each in logged] == pytest.approx(agent.returns)
    assert {"rollout/success_rate", "rollout/progress", "eval/mean_reward"} <= set(log.Tags()["scalars"])


def test_keep_best_keeps_the_best_also_across_a_break(tmp_path, monkeypatch):
    def validate(agent):
        return Outcome(np.array([[0, 1, 5, 2, 4, 6][len(agent.returns)]]), {})

    monkeypatch.setattr(MBPO, "validate", validate)
    agent, kept = build(MBPO), []
    for episodes in (3, 1, 1):
        agent.learn(episodes, KeepBest(tmp_path / "best", every=1))
        kept.append(len(MBPO.load(tmp_path / "best").returns))
    assert kept == [2, 2, 5]


def test_keep_best_replaces_no_other_file(tmp_path):
    build(MBPO, seed=1).save(tmp_path / "other")
    (tmp_path / "notes").write_text("mine")
    for name in ("other", "notes"):
        with pytest.raises(FileExistsError, match="not of this training"):
            build(MBPO).learn(1, KeepBest(tmp_path / name, every=1))
    assert (tmp_path / "notes").read_text() == "mine"


def test_validation_episodes_are_always_the_same_and_none_is_a_test_episode():
    agent = build(MBPO, varying())
    returns = agent.validate().returns
    assert np.array_equal(returns, agent.validate().returns)
    assert len({*returns, *agent.evaluate().returns}) == 150
